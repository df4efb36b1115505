-- Words in braces stand for each dialect's own spelling; see `mod.rs`.
-- An index's WHERE only saves work, and only PostgreSQL is given it.
-- Columns that end in _at or _until hold milliseconds since the epoch, by the database's clock.

CREATE TABLE IF NOT EXISTS table_identifier (
    table_id {serial key},
    catalog_name varchar(64) NOT NULL,
    db_name varchar(128) NOT NULL,
    table_name varchar(256) NOT NULL,
    format varchar(32) NOT NULL DEFAULT 'ICEBERG',
    UNIQUE (catalog_name, db_name, table_name)
) {options};

CREATE TABLE IF NOT EXISTS table_process (
    process_id bigint NOT NULL PRIMARY KEY,
    table_id bigint NOT NULL,
    external_process_identifier varchar(256),
    status varchar(64) NOT NULL,
    process_type varchar(64) NOT NULL,
    process_stage varchar(64) NOT NULL DEFAULT 'default',
    execution_engine varchar(64) NOT NULL DEFAULT 'local',
    retry_number integer NOT NULL DEFAULT 0,
    create_time {timestamp} NOT NULL DEFAULT {now},
    finish_time {timestamp} NULL,
    fail_message {text},
    process_parameters {text},
    summary {text},
    ready_at bigint NOT NULL DEFAULT 0,
    scheduled boolean NOT NULL DEFAULT FALSE,
    request_id varchar(128),
    foreground_node varchar(128),
    table_key varchar(32) NOT NULL DEFAULT '',
    requester varchar(128),
    traceparent varchar(64),
    -- Plain SQL writes here too, and a row that cannot be read would block its queue.
    CONSTRAINT table_process_is_readable CHECK (retry_number BETWEEN 0 AND 1000000 AND {readable process})
) {options};
CREATE INDEX table_process_by_table ON table_process (table_id, create_time, process_id) {distinct keys};
CREATE INDEX table_process_by_time ON table_process (create_time, process_id) {distinct keys};
CREATE INDEX table_process_by_type ON table_process (process_type, create_time, process_id) {distinct keys};
CREATE INDEX table_process_by_status ON table_process (status, create_time, process_id) {distinct keys};
CREATE INDEX table_process_queue ON table_process (status, table_id, scheduled, ready_at, process_id) {distinct keys}
    WHERE status <> 'SUCCESS';
CREATE UNIQUE INDEX table_process_by_request ON table_process (request_id) WHERE request_id IS NOT NULL;

CREATE TABLE IF NOT EXISTS process_attempt (
    process_id bigint NOT NULL,
    attempt integer NOT NULL,
    worker_id varchar(128) NOT NULL,
    started_at bigint NOT NULL,
    ended_at bigint,
    outcome varchar(32),
    message {text},
    PRIMARY KEY (process_id, attempt)
) {options};

CREATE TABLE IF NOT EXISTS table_lock (
    table_id bigint NOT NULL PRIMARY KEY,
    lane varchar(65) {byte order} NOT NULL,
    ready_at bigint,
    process_id bigint,
    attempt integer NOT NULL DEFAULT 0,
    worker_id varchar(128),
    lease_until bigint,
    advanced_at bigint NOT NULL DEFAULT 0,
    stage varchar(64) NOT NULL DEFAULT '',
    done bigint NOT NULL DEFAULT 0,
    total bigint NOT NULL DEFAULT 0
) {options};
CREATE INDEX table_lock_by_lane ON table_lock (lane, ready_at);
CREATE INDEX table_lock_by_worker ON table_lock (worker_id) WHERE worker_id IS NOT NULL;
CREATE INDEX table_lock_by_lease ON table_lock (lease_until) WHERE lease_until IS NOT NULL;

CREATE TABLE IF NOT EXISTS journal_batch (
    batch_id {serial key},
    process_id bigint NOT NULL,
    attempt integer NOT NULL,
    sequence integer NOT NULL,
    table_id bigint NOT NULL,
    table_key varchar(32) NOT NULL,
    state varchar(16) NOT NULL,
    trash_until bigint,
    purge_at bigint,
    contents {bytes} NOT NULL,
    UNIQUE (process_id, attempt, sequence)
) {options};
CREATE INDEX journal_batch_by_table ON journal_batch (table_key, state, batch_id);
CREATE INDEX journal_batch_by_trash ON journal_batch (table_key, trash_until);
CREATE INDEX journal_batch_by_purge ON journal_batch (purge_at);

CREATE TABLE IF NOT EXISTS process_batch (
    process_id bigint NOT NULL,
    batch_id bigint NOT NULL,
    PRIMARY KEY (process_id, batch_id)
) {options};
CREATE INDEX process_batch_by_batch ON process_batch (batch_id);

CREATE TABLE IF NOT EXISTS lake_catalog (
    name varchar(64) NOT NULL PRIMARY KEY,
    kind varchar(32) NOT NULL,
    uri {text} NOT NULL,
    warehouse {text} NOT NULL,
    properties {text} NOT NULL,
    next_sync_at bigint NOT NULL,
    synced_at bigint,
    confirmed boolean NOT NULL,
    sync_error {text},
    declared boolean NOT NULL DEFAULT FALSE
) {options};

CREATE TABLE IF NOT EXISTS lake_policy (
    catalog_name varchar(64) NOT NULL,
    table_name varchar(256) NOT NULL,
    db_name varchar(128) NOT NULL,
    settings {text} NOT NULL,
    declared boolean NOT NULL,
    PRIMARY KEY (catalog_name, table_name, db_name)
) {options};

CREATE TABLE IF NOT EXISTS table_state (
    table_id bigint NOT NULL PRIMARY KEY,
    path {text},
    uuid varchar(64) NOT NULL,
    location {text} NOT NULL,
    format_version integer NOT NULL,
    snapshot_count bigint NOT NULL,
    settings {text} NOT NULL,
    problem {text} NOT NULL,
    missing boolean NOT NULL,
    seen_at bigint NOT NULL,
    version varchar(32) NOT NULL DEFAULT '',
    table_key varchar(32) NOT NULL DEFAULT '',
    former_key varchar(32) NOT NULL DEFAULT '',
    head varchar(32) NOT NULL DEFAULT '',
    settings_fingerprint varchar(32) NOT NULL DEFAULT '',
    schedule_problem {text}
) {options};
CREATE INDEX table_state_by_key ON table_state (table_key);
CREATE INDEX table_state_by_former_key ON table_state (former_key);

CREATE TABLE IF NOT EXISTS table_place (
    table_id bigint NOT NULL,
    place varchar(600) {byte order} NOT NULL,
    PRIMARY KEY (table_id, place)
) {options};
CREATE INDEX table_place_by_place ON table_place (place);

CREATE TABLE IF NOT EXISTS table_schedule (
    table_id bigint NOT NULL,
    process_type varchar(64) NOT NULL,
    interval_ms bigint NOT NULL,
    cron {text},
    run_window {text},
    time_zone varchar(64) NOT NULL DEFAULT 'UTC',
    next_run_at bigint NOT NULL,
    failures integer NOT NULL DEFAULT 0,
    rest_key varchar(64) NOT NULL DEFAULT '',
    rest_until bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (table_id, process_type)
) {options};
CREATE INDEX table_schedule_due ON table_schedule (next_run_at);
CREATE INDEX table_schedule_by_failures ON table_schedule (failures);

CREATE TABLE IF NOT EXISTS table_prospect (
    table_id bigint NOT NULL,
    process_type varchar(64) NOT NULL,
    process_id bigint NOT NULL,
    needs_review boolean NOT NULL,
    bytes bigint NOT NULL,
    noted_at bigint NOT NULL,
    PRIMARY KEY (table_id, process_type)
) {options};
CREATE INDEX table_prospect_by_size ON table_prospect (bytes);
CREATE INDEX table_prospect_by_review ON table_prospect (needs_review, bytes);
CREATE INDEX table_prospect_by_time ON table_prospect (noted_at);

CREATE TABLE IF NOT EXISTS freed_by_hour (
    hour_at bigint NOT NULL PRIMARY KEY,
    files bigint NOT NULL,
    bytes bigint NOT NULL
) {options};

CREATE TABLE IF NOT EXISTS errand (
    errand_id bigint NOT NULL PRIMARY KEY,
    kind varchar(32) NOT NULL,
    catalog_name varchar(64) NOT NULL,
    db_name {text} NOT NULL,
    table_name {text} NOT NULL,
    settings {text} NOT NULL,
    foreground_node varchar(128),
    created_at bigint NOT NULL,
    attempt integer NOT NULL,
    worker_id varchar(128),
    lease_until bigint NOT NULL,
    advanced_at bigint NOT NULL,
    finished_at bigint,
    result {bytes}
) {options};
CREATE INDEX errand_open ON errand (finished_at);

CREATE TABLE IF NOT EXISTS cluster_node (
    node_id varchar(128) NOT NULL PRIMARY KEY,
    address varchar(256) NOT NULL,
    started_at bigint NOT NULL,
    steady_at bigint NOT NULL,
    lease_until bigint NOT NULL
) {options};

CREATE TABLE IF NOT EXISTS cluster_bucket (
    bucket integer NOT NULL PRIMARY KEY,
    node_id varchar(128),
    epoch bigint NOT NULL,
    lease_until bigint NOT NULL
) {options};

CREATE TABLE IF NOT EXISTS cluster_machine (
    machine_id integer NOT NULL PRIMARY KEY,
    node_id varchar(128) NOT NULL,
    reserved_until bigint NOT NULL
) {options};

CREATE TABLE IF NOT EXISTS cluster_worker (
    worker_id varchar(128) NOT NULL PRIMARY KEY,
    concurrency integer NOT NULL,
    started_at bigint NOT NULL,
    heartbeat_at bigint NOT NULL
) {options};

CREATE TABLE IF NOT EXISTS cluster_pause (
    scope varchar(128) NOT NULL PRIMARY KEY,
    reason {text} NOT NULL,
    created_at bigint NOT NULL
) {options};
