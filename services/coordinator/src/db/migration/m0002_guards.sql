-- What the guards need to remember. The conventions are those of the first migration.

CREATE TABLE IF NOT EXISTS former_table (
    table_key varchar(32) NOT NULL PRIMARY KEY,
    catalog_name varchar(64) NOT NULL,
    name {text} NOT NULL,
    uuid varchar(64) NOT NULL,
    location {text} NOT NULL,
    store varchar(600) {byte order} NOT NULL,
    fate varchar(16) NOT NULL,
    vanished_at bigint NOT NULL,
    listed_at bigint NOT NULL
) {options};
CREATE INDEX former_table_by_fate ON former_table (fate, catalog_name, vanished_at);

CREATE TABLE IF NOT EXISTS former_place (
    table_key varchar(32) NOT NULL,
    place varchar(600) {byte order} NOT NULL,
    PRIMARY KEY (table_key, place)
) {options};
CREATE INDEX former_place_by_place ON former_place (place);

CREATE INDEX table_state_by_uuid ON table_state (uuid);

CREATE TABLE IF NOT EXISTS catalog_discovery (
    catalog_name varchar(64) NOT NULL PRIMARY KEY,
    started_at bigint NOT NULL,
    ended_at bigint NOT NULL,
    gaps {text} NOT NULL
) {options};

CREATE TABLE IF NOT EXISTS table_damage (
    table_key varchar(32) NOT NULL PRIMARY KEY,
    table_id bigint NOT NULL,
    description {text} NOT NULL,
    found_at bigint NOT NULL,
    confirmed_at bigint NOT NULL
) {options};

CREATE TABLE IF NOT EXISTS cluster_clock (
    clock_id integer NOT NULL PRIMARY KEY,
    latest_at bigint NOT NULL
) {options};
