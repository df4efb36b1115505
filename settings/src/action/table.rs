//! One row for each action. Schedules, summaries, the CLI's help, the dashboard and the settings reference all follow
//! from it. `row.rs` explains the facts.
//!
//! In `run_order`, a tag is made before anything expires, and each action leaves its garbage to a later one.

use self::own_settings::*;
use super::row::{Facts, Row, actions};
use crate::totals::*;

actions! {
    CleanOrphanFiles = "clean-orphan-files" {
        schedule {
            // "file" is singular, as in Amoro.
            ORPHANS_ENABLED = "clean-orphan-file.enabled";
            ORPHANS_INTERVAL = "1d";
            ORPHANS_CRON;
            ORPHANS_WINDOW;
        }
        settings {
            /// The orphan age: only files that are older than this are deleted.
            ORPHAN_AGE = "clean-orphan-file.min-existing-time-minutes", "3d", Kind::Span(Some(MINUTE));
        }
        facts {
            run_order: Some(50),
            collects_garbage: true,
            deletes_files: true,
            totals: &[ORPHAN_DATA, ORPHAN_METADATA, FILES_DELETED, BYTES_FREED],
            implied_by: &["clean-orphan-file."],
            effect: "deletes every file that no snapshot needs and that is older than the orphan age",
            shown: &[ORPHAN_AGE.name, "safety.min-orphan-age"],
        }
    }

    ExpireSnapshots = "expire-snapshots" {
        schedule {
            EXPIRY_ENABLED = "table-expire.enabled";
            EXPIRY_INTERVAL = "1h";
            EXPIRY_CRON;
            EXPIRY_WINDOW;
        }
        settings {
            /// Amoro's name for `history.expire.max-snapshot-age-ms`.
            KEEP_DURATION = "snapshot.keep.duration", "", Kind::Span(Some(MINUTE));
            /// Amoro's name for `history.expire.min-snapshots-to-keep`.
            KEEP_COUNT = "snapshot.keep.min-count", "", Kind::Count;
            /// Snapshots that are younger than this stay.
            MAX_SNAPSHOT_AGE = "history.expire.max-snapshot-age-ms", "5d", Kind::Span(Some(MILLISECOND));
            /// This many snapshots stay on each branch, whatever their age. It must be at least 1.
            MIN_SNAPSHOTS = "history.expire.min-snapshots-to-keep", "1", Kind::Count;
            /// A tag or branch is dropped once its snapshot is older than this.
            MAX_REF_AGE = "history.expire.max-ref-age-ms", "", Kind::Span(Some(MILLISECOND));
            /// How long the newest checkpoint of a Flink job or a Kafka Connect sink is held.
            FLINK_RETENTION = "snapshot.keep.flink.checkpoint-retention", "7d", Kind::Span(Some(MILLISECOND));
            /// Also remove the schemas and partition specs that nothing uses.
            CLEAN_METADATA = "clean-expired-metadata", "false", Kind::Flag;
        }
        facts {
            run_order: Some(40),
            collects_garbage: true,
            deletes_files: true,
            totals: &[SNAPSHOT_FILES, SNAPSHOTS, FILES_DELETED, BYTES_FREED],
            implied_by: &["table-expire.", "snapshot.keep.", "history.expire.", "clean-expired-metadata"],
            effect: "removes the snapshots that are past their retention, and deletes the files that only they need",
            shown: &[MAX_SNAPSHOT_AGE.name, MIN_SNAPSHOTS.name],
        }
    }

    CleanDanglingDeleteFiles = "clean-dangling-delete-files" {
        schedule {
            DANGLING_ENABLED = "clean-dangling-delete-files.enabled";
            DANGLING_INTERVAL = "1d";
            DANGLING_CRON;
            DANGLING_WINDOW;
        }
        settings {}
        facts {
            run_order: Some(30),
            collects_garbage: true,
            deletes_files: false,
            totals: &DANGLING,
            implied_by: &["clean-dangling-delete-files.enabled"],
            effect: "drops the delete files that apply to no data. No row changes",
            shown: &[],
        }
    }

    ExpireData = "expire-data" {
        schedule {
            DATA_ENABLED = "data-expire.enabled";
            DATA_INTERVAL = "1d";
            DATA_CRON;
            DATA_WINDOW;
        }
        settings {
            /// Required. The column that dates a row: a timestamp, a date, a long or a string.
            DATA_FIELD = "data-expire.field", "", Kind::Text;
            /// Required. Data that is older than this is removed. It must be above zero.
            DATA_RETENTION = "data-expire.retention-time", "", Kind::Retention;
            /// Whether whole partitions or single files are removed.
            DATA_LEVEL = "data-expire.level", "partition", Kind::Choice(&["partition", "file"]);
            /// Whether the retention counts back from the table's last real commit, or from now.
            DATA_BASE = "data-expire.base-on-rule", "LAST_COMMIT_TIME",
                Kind::Choice(&["LAST_COMMIT_TIME", "CURRENT_TIME"]);
            /// How a string field is written, as a Java date pattern.
            DATA_PATTERN = "data-expire.datetime-string-pattern", "yyyy-MM-dd", Kind::TimePattern;
            /// The unit of a long field.
            DATA_NUMBER_FORMAT = "data-expire.datetime-number-format", "TIMESTAMP_MS",
                Kind::Choice(&["TIMESTAMP_MS", "TIMESTAMP_S"]);
            /// The time zone of values that have none.
            DATA_ZONE = "data-expire.time-zone", "UTC", Kind::Zone;
        }
        facts {
            run_order: Some(20),
            collects_garbage: true,
            deletes_files: false,
            totals: &[EXPIRED_DATA[0], EXPIRED_DATA[1], EXPIRED_DELETES[0], EXPIRED_DELETES[1], EXPIRED_ROWS],
            implied_by: &["data-expire.enabled", "data-expire.field", "data-expire.retention-time"],
            effect: "drops the rows that are past the retention. Queries will no longer see them",
            shown: &[DATA_FIELD.name, DATA_RETENTION.name, DATA_LEVEL.name],
        }
    }

    AutoCreateTags = "auto-create-tags" {
        schedule {
            TAGS_ENABLED = "tag.auto-create.enabled";
            TAGS_INTERVAL = "1m";
            TAGS_CRON;
            TAGS_WINDOW;
        }
        settings {
            /// How often a tag is made.
            TAG_PERIOD = "tag.auto-create.trigger.period", "daily", Kind::Choice(&["hourly", "daily", "monthly"]);
            /// How long after a period's start its tag falls due. It may be negative.
            TAG_OFFSET = "tag.auto-create.trigger.offset.minutes", "0", Kind::SignedSpan(MINUTE);
            /// No tag is made if the first commit comes this much later than the tag fell due. 0 or less is no limit.
            TAG_MAX_DELAY = "tag.auto-create.trigger.max-delay.minutes", "60", Kind::SignedSpan(MINUTE);
            /// The tag's name, as a Java date pattern that is applied to the period that has ended. Without one, it is
            /// `'tag-'yyyyMMddHH`, `'tag-'yyyyMMdd` or `'tag-'yyyyMM`, to suit the period.
            TAG_FORMAT = "tag.auto-create.tag-format", "", Kind::TimePattern;
            /// The tag's own maximum ref age. 0 or less sets none.
            TAG_MAX_AGE = "tag.auto-create.max-age-ms", "-1", Kind::SignedSpan(MILLISECOND);
            /// The time zone of periods and names.
            TAG_ZONE = "tag.auto-create.time-zone", "UTC", Kind::Zone;
        }
        facts {
            run_order: Some(10),
            collects_garbage: false,
            deletes_files: false,
            totals: &[],
            implied_by: &[
                "tag.auto-create.enabled",
                "tag.auto-create.trigger.",
                "tag.auto-create.tag-format",
                "tag.auto-create.max-age-ms",
            ],
            effect: "creates this period's tag, if it is due. It deletes no data",
            shown: &[],
        }
    }

    /// Copies an earlier process's files back from the trash.
    Restore = "restore" {
        settings {}
        facts {
            run_order: None,
            collects_garbage: false,
            deletes_files: false,
            totals: &[],
            implied_by: &[],
            effect: "copies an earlier process's files back from the trash",
            shown: &[],
        }
    }

    /// Empties the trash whose retention has lapsed.
    PurgeTrash = "purge-trash" {
        settings {}
        facts {
            run_order: None,
            collects_garbage: true,
            deletes_files: true,
            totals: &[FILES_DELETED, BYTES_FREED],
            implied_by: &[],
            effect: "deletes the trash whose retention has lapsed",
            shown: &[],
        }
    }
}
