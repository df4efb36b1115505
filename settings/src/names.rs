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
        ["safety.", "storage.", "inventory.", "discovery.", "dispatch."]
            .iter()
            .any(|family| self.name.starts_with(family))
    }

    /// True if its value sends a worker to a place of the caller's choosing.
    pub fn names_a_place(&self) -> bool {
        [&OUTSIDE_LOCATIONS, &EXCLUSIVE_LOCATIONS, &INVENTORY].iter().any(|setting| setting.name == self.name)
    }

    /// True if it means nothing for a namespace or a table.
    pub fn is_catalog_wide(&self) -> bool {
        ["discovery.", "dispatch."].iter().any(|family| self.name.starts_with(family))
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
    ORPHANS_CRON = "clean-orphan-files.cron", "", Kind::Cron;
    ORPHANS_WINDOW = "clean-orphan-files.window", "", Kind::Window;
    ORPHAN_AGE = "clean-orphan-file.min-existing-time-minutes", "3d", Kind::Span(Some(MINUTE));

    EXPIRY_ENABLED = "table-expire.enabled", "false", Kind::Flag;
    EXPIRY_INTERVAL = "expire-snapshots.interval", "1h", Kind::Interval;
    EXPIRY_CRON = "expire-snapshots.cron", "", Kind::Cron;
    EXPIRY_WINDOW = "expire-snapshots.window", "", Kind::Window;
    KEEP_DURATION = "snapshot.keep.duration", "", Kind::Span(Some(MINUTE));
    KEEP_COUNT = "snapshot.keep.min-count", "", Kind::Count;
    MAX_SNAPSHOT_AGE = "history.expire.max-snapshot-age-ms", "5d", Kind::Span(Some(MILLISECOND));
    MIN_SNAPSHOTS = "history.expire.min-snapshots-to-keep", "1", Kind::Count;
    MAX_REF_AGE = "history.expire.max-ref-age-ms", "", Kind::Span(Some(MILLISECOND));
    FLINK_RETENTION = "snapshot.keep.flink.checkpoint-retention", "7d", Kind::Span(Some(MILLISECOND));
    CLEAN_METADATA = "clean-expired-metadata", "false", Kind::Flag;

    DANGLING_ENABLED = "clean-dangling-delete-files.enabled", "false", Kind::Flag;
    DANGLING_INTERVAL = "clean-dangling-delete-files.interval", "1d", Kind::Interval;
    DANGLING_CRON = "clean-dangling-delete-files.cron", "", Kind::Cron;
    DANGLING_WINDOW = "clean-dangling-delete-files.window", "", Kind::Window;

    DATA_ENABLED = "data-expire.enabled", "false", Kind::Flag;
    DATA_INTERVAL = "expire-data.interval", "1d", Kind::Interval;
    DATA_CRON = "expire-data.cron", "", Kind::Cron;
    DATA_WINDOW = "expire-data.window", "", Kind::Window;
    DATA_FIELD = "data-expire.field", "", Kind::Text;
    DATA_RETENTION = "data-expire.retention-time", "", Kind::Retention;
    DATA_LEVEL = "data-expire.level", "partition", Kind::Choice(&["partition", "file"]);
    DATA_BASE = "data-expire.base-on-rule", "LAST_COMMIT_TIME", Kind::Choice(&["LAST_COMMIT_TIME", "CURRENT_TIME"]);
    DATA_PATTERN = "data-expire.datetime-string-pattern", "yyyy-MM-dd", Kind::TimePattern;
    DATA_NUMBER_FORMAT = "data-expire.datetime-number-format", "TIMESTAMP_MS", Kind::Choice(&["TIMESTAMP_MS", "TIMESTAMP_S"]);
    DATA_ZONE = "data-expire.time-zone", "UTC", Kind::Zone;

    TAGS_ENABLED = "tag.auto-create.enabled", "false", Kind::Flag;
    TAGS_INTERVAL = "auto-create-tags.interval", "1m", Kind::Interval;
    TAGS_CRON = "auto-create-tags.cron", "", Kind::Cron;
    TAGS_WINDOW = "auto-create-tags.window", "", Kind::Window;
    TAG_PERIOD = "tag.auto-create.trigger.period", "daily", Kind::Choice(&["hourly", "daily", "monthly"]);
    TAG_OFFSET = "tag.auto-create.trigger.offset.minutes", "0", Kind::SignedSpan(MINUTE);
    TAG_MAX_DELAY = "tag.auto-create.trigger.max-delay.minutes", "60", Kind::SignedSpan(MINUTE);
    TAG_FORMAT = "tag.auto-create.tag-format", "", Kind::TimePattern;
    TAG_MAX_AGE = "tag.auto-create.max-age-ms", "-1", Kind::SignedSpan(MILLISECOND);
    TAG_ZONE = "tag.auto-create.time-zone", "UTC", Kind::Zone;

    SCHEDULE_ZONE = "schedule.time-zone", "UTC", Kind::Zone;
    TRASH_RETENTION = "trash.retention", "0", Kind::Span(None);

    ORPHAN_AGE_FLOOR = "safety.min-orphan-age", "24h", Kind::Span(None);
    DEAD_TABLES = "safety.dead-table-uuids", "", Kind::Uuids;
    OUTSIDE_LOCATIONS = "safety.allowed-outside-locations", "", Kind::List;
    EXCLUSIVE_LOCATIONS = "safety.exclusive-locations", "", Kind::List;
    WHOLE_LOCATION = "safety.sweep-whole-location", "false", Kind::Flag;
    FORMER_OWNERS = "safety.former-owners", "", Kind::Choices(&["delta", "hudi", "nessie", "paimon", "xtable"]);
    EXPIRE_DAMAGED = "safety.expire-when-damaged", "false", Kind::Flag;
    CHECK_TOTALS = "safety.check-snapshot-totals", "true", Kind::Flag;
    BRAKE_PERCENT = "safety.brake.max-percent", "50", Kind::Percent;
    BRAKE_FILES = "safety.brake.min-files", "1000", Kind::Count;

    REQUEST_RATE = "storage.max-requests-per-second", "", Kind::Count;
    DELETE_RATE = "storage.max-deletes-per-second", "", Kind::Count;
    INVENTORY = "inventory.location", "", Kind::Text;
    INCLUDE = "discovery.include", "", Kind::Patterns;
    EXCLUDE = "discovery.exclude", "", Kind::Patterns;
    MAX_JOBS = "dispatch.max-concurrent-jobs", "", Kind::Count;
}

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
