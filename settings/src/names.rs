//! Every setting, with its default. `docs/settings.md` describes them.

use crate::duration::{MILLISECOND, MINUTE};
use crate::value::Kind;

#[derive(Debug)]
pub struct Setting {
    pub name: &'static str,
    /// Empty where the setting has no default of its own.
    pub default: &'static str,
    pub(crate) kind: Kind,
}

impl Setting {
    /// Whoever writes a table can set its properties, so those can neither loosen a guard nor spend what is shared.
    pub fn is_operator_only(&self) -> bool {
        ["safety.", "storage.", "inventory.", "discovery."].iter().any(|family| self.name.starts_with(family))
    }
}

macro_rules! settings {
    ($($constant:ident = $name:literal, $default:literal, $kind:expr;)*) => {
        $(pub static $constant: Setting = Setting { name: $name, default: $default, kind: $kind };)*
        pub static ALL: &[&Setting] = &[$(&$constant),*];
    };
}

settings! {
    GC_ENABLED = "gc.enabled", "true", Kind::Flag;

    ORPHANS_ENABLED = "clean-orphan-file.enabled", "false", Kind::Flag;
    ORPHANS_INTERVAL = "clean-orphan-files.interval", "1d", Kind::Interval;
    ORPHAN_AGE = "clean-orphan-file.min-existing-time-minutes", "3d", Kind::Span(Some(MINUTE));

    EXPIRY_ENABLED = "table-expire.enabled", "false", Kind::Flag;
    EXPIRY_INTERVAL = "expire-snapshots.interval", "1h", Kind::Interval;
    KEEP_DURATION = "snapshot.keep.duration", "", Kind::Span(Some(MINUTE));
    KEEP_COUNT = "snapshot.keep.min-count", "", Kind::Count;
    MAX_SNAPSHOT_AGE = "history.expire.max-snapshot-age-ms", "5d", Kind::Span(Some(MILLISECOND));
    MIN_SNAPSHOTS = "history.expire.min-snapshots-to-keep", "1", Kind::Count;
    MAX_REF_AGE = "history.expire.max-ref-age-ms", "", Kind::Span(Some(MILLISECOND));
    FLINK_RETENTION = "snapshot.keep.flink.checkpoint-retention", "7d", Kind::Span(Some(MILLISECOND));

    TRASH_RETENTION = "trash.retention", "0", Kind::Span(None);

    ORPHAN_AGE_FLOOR = "safety.min-orphan-age", "24h", Kind::Span(None);
    DEAD_TABLES = "safety.dead-table-uuids", "", Kind::Uuids;
    OUTSIDE_LOCATIONS = "safety.allowed-outside-locations", "", Kind::List;
    EXCLUSIVE_LOCATIONS = "safety.exclusive-locations", "", Kind::List;
    CHECK_TOTALS = "safety.check-snapshot-totals", "true", Kind::Flag;
    BRAKE_PERCENT = "safety.brake.max-percent", "50", Kind::Percent;
    BRAKE_FILES = "safety.brake.min-files", "1000", Kind::Count;

    REQUEST_RATE = "storage.max-requests-per-second", "", Kind::Count;
    DELETE_RATE = "storage.max-deletes-per-second", "", Kind::Count;
    INVENTORY = "inventory.location", "", Kind::Text;
    INCLUDE = "discovery.include", "", Kind::Patterns;
    EXCLUDE = "discovery.exclude", "", Kind::Patterns;
}

/// Finds a setting, whatever the letter case and the spaces around its name.
pub fn find(name: &str) -> Option<&'static Setting> {
    ALL.iter().copied().find(|setting| setting.name.eq_ignore_ascii_case(name.trim()))
}
