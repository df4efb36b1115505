//! Every setting. Those of one action are declared in its row, in `action/table.rs`.

use crate::action::table::ROWS;
pub use crate::action::table::own_settings::*;
pub use crate::setting::Setting;
use crate::setting::settings;
use crate::value::Kind;

macro_rules! shared_settings {
    ($($(#[doc = $about:literal])+ $constant:ident = $name:literal, $default:literal, $kind:expr;)*) => {
        settings! { $($(#[doc = $about])+ $constant = $name, $default, $kind;)* }
        pub(crate) const SHARED: &[&Setting] = &[$(&$constant),*];
    };
}

shared_settings! {
    /// `false` at any level makes every action but tags and rewrites skip the table, even one that is asked for.
    GC_ENABLED = "gc.enabled", "true", Kind::Flag;
    /// The IANA time zone of cron expressions and windows.
    SCHEDULE_ZONE = "schedule.time-zone", "UTC", Kind::Zone;
    /// Files move to the [trash](safety.md#the-trash) for this long instead of being deleted. `0` means no trash.
    TRASH_RETENTION = "trash.retention", "0", Kind::Span(None);

    /// A shorter orphan age is raised to this, and the summary says so.
    ORPHAN_AGE_FLOOR = "safety.min-orphan-age", "24h", Kind::Span(None);
    /// The UUIDs, separated by commas, of tables that were dropped without a purge. Their files count as orphans. A
    /// table that discovery saw dropped needs no entry.
    DEAD_TABLES = "safety.dead-table-uuids", "", Kind::Uuids;
    /// Folders outside the table, separated by commas, in which an expiry may delete.
    OUTSIDE_LOCATIONS = "safety.allowed-outside-locations", "", Kind::List;
    /// Write folders outside the table, separated by commas, that hold no other table's files and so may be swept.
    /// Each must be exactly a table's `write.data.path` or `write.metadata.path`.
    EXCLUSIVE_LOCATIONS = "safety.exclusive-locations", "", Kind::List;
    /// Sweep all of the table's location, not only its data and metadata folders. This is for a migrated table, and
    /// nothing else may keep files there.
    WHOLE_LOCATION = "safety.sweep-whole-location", "false", Kind::Flag;
    /// [Owners](safety.md#other-owners), separated by commas, whose signs are only left over from a migration.
    FORMER_OWNERS = "safety.former-owners", "", Kind::Choices(&["delta", "hudi", "nessie", "paimon", "xtable"]);
    /// Expire snapshots and empty the trash although the table is [damaged](safety.md#damage).
    EXPIRE_DAMAGED = "safety.expire-when-damaged", "false", Kind::Flag;
    /// Refuse a snapshot that holds fewer files than its summary records.
    CHECK_TOTALS = "safety.check-snapshot-totals", "true", Kind::Flag;
    /// Read a rewrite's new files back, and [compare them](compaction.md#verification) with the old ones.
    VERIFY_REWRITES = "safety.verify-rewrites", "true", Kind::Flag;
    /// A scheduled sweep stops if it would take more than this share of the files or bytes that it listed. `100` turns
    /// the brake off.
    BRAKE_PERCENT = "safety.brake.max-percent", "50", Kind::Percent;
    /// The brake ignores a sweep of fewer files than this.
    BRAKE_FILES = "safety.brake.min-files", "1000", Kind::Count;

    /// Limits the requests to object stores. One worker's jobs on the catalog share the limit.
    REQUEST_RATE = "storage.max-requests-per-second", "", Kind::Count;
    /// Limits the files deleted, on disk too. One worker's jobs on the catalog share the limit.
    DELETE_RATE = "storage.max-deletes-per-second", "", Kind::Count;
    /// An S3 Inventory `manifest.json`, or the folder of dated reports. A sweep reads it instead of listing.
    INVENTORY = "inventory.location", "", Kind::Text;
    /// The tables to look after, as patterns over `namespace.table` that are separated by commas. A pattern may use
    /// `*`, `?`, `[a-z]` and `{a,b}`, and letter case does not matter.
    INCLUDE = "discovery.include", "", Kind::Patterns;
    /// The tables to leave out, as the same kind of patterns. An exclusion wins. Such a table is never listed or
    /// cleaned, but its metadata is read, so that its neighbours spare its folders.
    EXCLUDE = "discovery.exclude", "", Kind::Patterns;
    /// The most processes that [run at once](policies.md#dispatch) on the catalog, across the cluster.
    MAX_JOBS = "dispatch.max-concurrent-jobs", "", Kind::Count;
}

const COUNT: usize = {
    let (mut count, mut row) = (SHARED.len(), 0);
    while row < ROWS.len() {
        count += ROWS[row].settings.len();
        row += 1;
    }
    count
};

/// `gc.enabled`, then each action's settings, then the other shared ones.
pub static ALL: &[&Setting] = &{
    let (mut all, mut unfilled) = ([SHARED[0]; COUNT], 1);
    let mut row = 0;
    while row <= ROWS.len() {
        let part = if row < ROWS.len() { ROWS[row].settings } else { SHARED.split_at(1).1 };
        all.split_at_mut(unfilled).1.split_at_mut(part.len()).0.copy_from_slice(part);
        (unfilled, row) = (unfilled + part.len(), row + 1);
    }
    all
};

/// Where Amoro's defaults differ from ours.
pub static AMORO_DEFAULTS: [(&Setting, &str); 5] = [
    (&EXPIRY_ENABLED, "true"),
    (&KEEP_DURATION, "720min"),
    (&KEEP_COUNT, "1"),
    (&DANGLING_ENABLED, "true"),
    (&ORPHAN_AGE, "2880"),
];

/// Finds a setting, whatever the letter case and the spaces around its name.
pub fn find(name: &str) -> Option<&'static Setting> {
    ALL.iter().copied().find(|setting| setting.name.eq_ignore_ascii_case(name.trim()))
}

/// True for a setting of Amoro's own optimizers. It is accepted, and does nothing.
pub fn is_amoro_machinery(name: &str) -> bool {
    const NAMES: [&str; 5] = ["group", "quota", "max-file-count", "execute.num-retries", "min-plan-interval"];
    const FAMILIES: [&str; 3] = ["evaluation.", "refresh-table.", "rewrite."];
    let name = name.trim().to_ascii_lowercase();
    name.strip_prefix("self-optimizing.")
        .is_some_and(|rest| NAMES.contains(&rest) || FAMILIES.iter().any(|family| rest.starts_with(family)))
}
