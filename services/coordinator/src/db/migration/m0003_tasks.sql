-- The tasks of large rewrites. The conventions are those of the first migration.

CREATE TABLE IF NOT EXISTS process_split (
    process_id bigint NOT NULL PRIMARY KEY,
    table_id bigint NOT NULL,
    table_key varchar(32) NOT NULL,
    attempt integer NOT NULL,
    snapshot_id bigint NOT NULL,
    first_number integer NOT NULL,
    claims integer NOT NULL,
    committed_at bigint NOT NULL
) {options};
CREATE INDEX process_split_by_table ON process_split (table_id);
CREATE INDEX process_split_by_key ON process_split (table_key);

CREATE TABLE IF NOT EXISTS process_task (
    process_id bigint NOT NULL,
    number integer NOT NULL,
    table_id bigint NOT NULL,
    foreground_node varchar(128),
    state varchar(16) NOT NULL,
    commits_last boolean NOT NULL,
    label varchar(256) NOT NULL,
    input_files bigint NOT NULL,
    input_bytes bigint NOT NULL,
    ready_at bigint NOT NULL,
    claim integer NOT NULL,
    attempts integer NOT NULL,
    retries integer NOT NULL,
    worker_id varchar(128),
    lease_until bigint NOT NULL,
    advanced_at bigint NOT NULL,
    done bigint NOT NULL,
    total bigint NOT NULL,
    started_at bigint,
    ended_at bigint,
    message {text} NOT NULL,
    PRIMARY KEY (process_id, number)
) {options};
CREATE INDEX process_task_by_state ON process_task (state, number, process_id);
CREATE INDEX process_task_by_claim ON process_task (process_id, claim);

CREATE TABLE IF NOT EXISTS process_payload (
    process_id bigint NOT NULL,
    number integer NOT NULL,
    contents {bytes} NOT NULL,
    PRIMARY KEY (process_id, number)
) {options};
