//! The rows. `docs/architecture.md` says what each table is for.

macro_rules! entity {
    ($module:ident, $table:literal, { $($fields:tt)* }) => {
        pub mod $module {
            use sea_orm::entity::prelude::*;

            #[derive(Clone, Debug, Default, PartialEq, Eq, DeriveEntityModel)]
            #[sea_orm(table_name = $table)]
            pub struct Model { $($fields)* }

            #[derive(Copy, Clone, Debug, EnumIter, DeriveRelation)]
            pub enum Relation {}

            impl ActiveModelBehavior for ActiveModel {}
        }
    };
}

entity!(identifier, "table_identifier", {
    #[sea_orm(primary_key)]
    pub table_id: i64,
    pub catalog_name: String,
    pub db_name: String,
    pub table_name: String,
});

entity!(process, "table_process", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub process_id: i64,
    pub table_id: i64,
    /// The worker and attempt of the latest claim. Written for SQL readers, and never read.
    pub external_process_identifier: Option<String>,
    pub status: String,
    pub process_type: String,
    pub retry_number: i32,
    pub create_time: DateTimeUtc,
    pub finish_time: Option<DateTimeUtc>,
    pub fail_message: Option<String>,
    pub process_parameters: Option<String>,
    pub summary: Option<String>,
    /// When it may be claimed, which is also its place in its table's queue.
    pub ready_at: i64,
    pub scheduled: bool,
    pub request_id: Option<String>,
    /// Set if a command runs it in its own process. Only that command's worker claims it.
    pub foreground_node: Option<String>,
    /// The key of the table that it found under its table's name. Empty until it has run.
    pub table_key: String,
    pub requester: Option<String>,
    /// The span of whoever asked for it.
    pub traceparent: Option<String>,
});

entity!(attempt, "process_attempt", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub process_id: i64,
    #[sea_orm(primary_key, auto_increment = false)]
    pub attempt: i32,
    pub worker_id: String,
    pub started_at: i64,
    pub ended_at: Option<i64>,
    pub outcome: Option<String>,
    pub message: Option<String>,
});

entity!(split, "process_split", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub process_id: i64,
    pub table_id: i64,
    pub table_key: String,
    /// The one that saved the latest tasks.
    pub attempt: i32,
    /// The snapshot that they were planned from.
    pub snapshot_id: i64,
    /// Tasks before this one belong to a split that was given up.
    pub first_number: i32,
    /// How often any of the process's tasks has been claimed.
    pub claims: i32,
    /// When tasks were last saved or committed.
    pub committed_at: i64,
});

entity!(task, "process_task", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub process_id: i64,
    #[sea_orm(primary_key, auto_increment = false)]
    pub number: i32,
    pub table_id: i64,
    pub foreground_node: Option<String>,
    pub state: String,
    pub commits_last: bool,
    pub label: String,
    pub input_files: i64,
    pub input_bytes: i64,
    pub ready_at: i64,
    /// Which of the split's `claims` was its latest.
    pub claim: i32,
    pub attempts: i32,
    pub retries: i32,
    pub worker_id: Option<String>,
    pub lease_until: i64,
    pub advanced_at: i64,
    pub done: i64,
    pub total: i64,
    pub started_at: Option<i64>,
    pub ended_at: Option<i64>,
    pub message: String,
});

entity!(payload, "process_payload", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub process_id: i64,
    /// A task's, for its work and later its result. 0 is for the split's terms, and -1 for its ledger.
    #[sea_orm(primary_key, auto_increment = false)]
    pub number: i32,
    pub contents: Vec<u8>,
});

entity!(lock, "table_lock", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub table_id: i64,
    /// A `QueueKind`'s digit, then the table's catalog.
    #[sea_orm(column_name = "lane")]
    pub queue: String,
    /// When the table's first waiting process may be claimed. Null while it has none, or while one runs.
    pub ready_at: Option<i64>,
    pub process_id: Option<i64>,
    pub attempt: i32,
    pub worker_id: Option<String>,
    pub lease_until: Option<i64>,
    pub advanced_at: i64,
    pub stage: String,
    pub done: i64,
    pub total: i64,
});

entity!(batch, "journal_batch", {
    #[sea_orm(primary_key)]
    pub batch_id: i64,
    pub process_id: i64,
    /// For a task's batch, minus the task's `claim`.
    pub attempt: i32,
    pub sequence: i32,
    pub table_id: i64,
    /// A hash of the table's UUID and location.
    pub table_key: String,
    pub state: String,
    /// Set while the trash holds files of this batch.
    pub trash_until: Option<i64>,
    /// When next to queue a purge for them.
    pub purge_at: Option<i64>,
    /// An encoded `icesweep.v1.Batch`.
    pub contents: Vec<u8>,
});

entity!(process_batch, "process_batch", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub process_id: i64,
    #[sea_orm(primary_key, auto_increment = false)]
    pub batch_id: i64,
});

entity!(catalog, "lake_catalog", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub name: String,
    pub kind: String,
    pub uri: String,
    pub warehouse: String,
    pub properties: String,
    pub next_sync_at: i64,
    pub synced_at: Option<i64>,
    /// A discovery has succeeded. Until then, the next catalog of this name replaces it.
    pub confirmed: bool,
    pub sync_error: Option<String>,
    /// It comes from a `--config` file.
    pub declared: bool,
});

entity!(policy, "lake_policy", {
    /// In lower case.
    #[sea_orm(primary_key, auto_increment = false)]
    pub catalog_name: String,
    /// Empty for a namespace or a catalog.
    #[sea_orm(primary_key, auto_increment = false)]
    pub table_name: String,
    #[sea_orm(primary_key, auto_increment = false)]
    pub db_name: String,
    pub settings: String,
    /// It comes from a `--config` file.
    pub declared: bool,
});

entity!(state, "table_state", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub table_id: i64,
    /// Set for a table that has no catalog.
    pub path: Option<String>,
    pub uuid: String,
    pub location: String,
    pub format_version: i32,
    pub snapshot_count: i64,
    pub settings: String,
    pub problem: String,
    /// Not found at the latest look. Its history stays, and it comes back if it is seen again.
    pub missing: bool,
    pub seen_at: i64,
    /// A hash of the version that its catalog listed when it was read. Empty if the next discovery must read it.
    pub version: String,
    /// A hash of its UUID and location, which a rename keeps.
    pub table_key: String,
    /// The key of the table that had this name before, while no other name has turned up for that one.
    pub former_key: String,
    /// A hash that changes with every commit.
    pub head: String,
    /// Of the settings that its schedules were made from.
    pub settings_fingerprint: String,
    pub schedule_problem: Option<String>,
});

entity!(place, "table_place", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub table_id: i64,
    #[sea_orm(primary_key, auto_increment = false)]
    pub place: String,
});

entity!(former, "former_table", {
    /// A hash of its UUID and location.
    #[sea_orm(primary_key, auto_increment = false)]
    pub table_key: String,
    pub catalog_name: String,
    pub name: String,
    pub uuid: String,
    pub location: String,
    /// The object store of its location, such as `s3://b/`, or `/`.
    pub store: String,
    /// An `icesweep.v1.FormerTable.Fate`.
    pub fate: String,
    /// When it was found to have gone.
    pub vanished_at: i64,
    /// When it was last seen under its name.
    pub listed_at: i64,
});

entity!(former_place, "former_place", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub table_key: String,
    #[sea_orm(primary_key, auto_increment = false)]
    pub place: String,
});

entity!(catalog_discovery, "catalog_discovery", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub catalog_name: String,
    /// When it was queued: it read nothing earlier.
    pub started_at: i64,
    pub ended_at: i64,
    /// What it missed, as JSON, by store. The empty store stands for any.
    pub gaps: String,
});

entity!(damage, "table_damage", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub table_key: String,
    /// The name that it was found under. Only the key follows a rename, but a v1 table may have no UUID to make one.
    pub table_id: i64,
    pub description: String,
    pub found_at: i64,
    /// When it was last found.
    pub confirmed_at: i64,
});

entity!(clock_mark, "cluster_clock", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub clock_id: i32,
    /// About the latest time that the database's clock has shown.
    pub latest_at: i64,
});

entity!(schedule, "table_schedule", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub table_id: i64,
    #[sea_orm(primary_key, auto_increment = false)]
    pub process_type: String,
    pub interval_ms: i64,
    pub cron: Option<String>,
    pub run_window: Option<String>,
    pub time_zone: String,
    pub next_run_at: i64,
    /// Scheduled runs in a row.
    pub failures: i32,
    /// The settings' fingerprint and the head, or only the first, for which the last run found nothing to do.
    #[sea_orm(column_name = "rest_key")]
    pub idle_key: String,
    #[sea_orm(column_name = "rest_until")]
    pub idle_until: i64,
});

entity!(estimate, "table_prospect", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub table_id: i64,
    /// Empty for an explanation.
    #[sea_orm(primary_key, auto_increment = false)]
    pub process_type: String,
    pub process_id: i64,
    pub needs_review: bool,
    pub bytes: i64,
    pub noted_at: i64,
});

entity!(freed, "freed_by_hour", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub hour_at: i64,
    pub files: i64,
    pub bytes: i64,
});

entity!(inspection, "errand", {
    #[sea_orm(primary_key, auto_increment = false)]
    #[sea_orm(column_name = "errand_id")]
    pub inspection_id: i64,
    pub kind: String,
    pub catalog_name: String,
    pub db_name: String,
    pub table_name: String,
    pub settings: String,
    pub foreground_node: Option<String>,
    pub created_at: i64,
    pub attempt: i32,
    pub worker_id: Option<String>,
    pub lease_until: i64,
    pub advanced_at: i64,
    pub finished_at: Option<i64>,
    /// An encoded `icesweep.v1.CompleteRequest`.
    pub result: Option<Vec<u8>>,
});

impl inspection::Model {
    /// The catalog, namespace and table that it reads.
    pub(crate) fn address(&self) -> (&str, &str, &str) {
        (&self.catalog_name, &self.db_name, &self.table_name)
    }
}

entity!(node, "cluster_node", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub node_id: String,
    pub address: String,
    pub started_at: i64,
    /// Since when it has renewed its lease without a break.
    pub steady_at: i64,
    pub lease_until: i64,
});

entity!(bucket, "cluster_bucket", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub bucket: i32,
    pub node_id: Option<String>,
    pub epoch: i64,
    pub lease_until: i64,
});

entity!(machine, "cluster_machine", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub machine_id: i32,
    pub node_id: String,
    /// By the clocks of the coordinators that have held it, since those go into the ids.
    pub reserved_until: i64,
});

entity!(worker, "cluster_worker", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub worker_id: String,
    pub concurrency: i32,
    pub started_at: i64,
    pub heartbeat_at: i64,
});

entity!(pause, "cluster_pause", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub scope: String,
    pub reason: String,
    pub created_at: i64,
});
