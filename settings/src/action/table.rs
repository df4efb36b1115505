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

    RewriteDataFiles = "rewrite-data-files" {
        schedule {
            REWRITE_DATA_ENABLED = "rewrite-data-files.enabled";
            REWRITE_DATA_INTERVAL = "5m";
            REWRITE_DATA_CRON;
            REWRITE_DATA_WINDOW;
        }
        settings {
            /// `true` rewrites every file that the filter selects. A schedule passes over those that it has written.
            REWRITE_ALL = "rewrite-data-files.rewrite-all", "false", Kind::Flag;
            /// A [SQL predicate](compaction.md#filters) that selects files, never rows.
            REWRITE_WHERE = "rewrite-data-files.where", "", Kind::Text;
            /// `binpack` keeps rows in their order, and `sort` [sorts them](compaction.md#sorting). Without it, a table is
            /// sorted if it has a sort order, or if you set one.
            REWRITE_STRATEGY = "rewrite-data-files.strategy", "", Kind::Choice(&["binpack", "sort"]);
            /// Outranks the table's sort order. As Spark spells it: `a DESC NULLS LAST, b`, or `zorder(a, b)`.
            REWRITE_ORDER = "rewrite-data-files.sort-order", "", Kind::Text;
            /// [Fold](compaction.md#folding-equality-deletes) the equality deletes of files that are not rewritten.
            /// Without it, they are folded unless another compactor has lately committed to the table.
            REWRITE_FOLDS = "rewrite-data-files.fold-equality-deletes", "", Kind::Flag;
            /// Amoro's name for `rewrite-data-files.where`, which outranks it.
            OPTIMIZING_FILTER = "self-optimizing.filter", "", Kind::Text;
            /// `false` keeps the schedules of all three rewrites off the table. `true` turns nothing on.
            OPTIMIZING_ENABLED = "self-optimizing.enabled", "true", Kind::Flag;
            /// The size of new data files. Without it, the table's `write.target-file-size-bytes` counts, or 128 MiB.
            TARGET_SIZE = "self-optimizing.target-size", "", Kind::Size;
            /// How much is rewritten as one group or [task](compaction.md#many-workers-on-one-table). Without it, 128 MiB,
            /// but a sort takes up to 16 GiB together. A group is never smaller than the target size.
            TASK_SIZE = "self-optimizing.max-task-size-bytes", "", Kind::Size;
            /// A file of at most the target size divided by this is a fragment.
            FRAGMENT_RATIO = "self-optimizing.fragment-ratio", "8", Kind::Count;
            /// A file of at most this share of the target size is small.
            SMALL_RATIO = "self-optimizing.min-target-size-ratio", "0.75", Kind::Ratio;
            /// A schedule merges a partition's fragments once they and its equality delete files are this many.
            MINOR_COUNT = "self-optimizing.minor.trigger.file-count", "12", Kind::Count;
            /// It merges fewer once this long has passed since the partition was rewritten. -1 is never.
            MINOR_INTERVAL = "self-optimizing.minor.trigger.interval", "1h", Kind::SignedSpan(MILLISECOND);
            /// A file is rewritten, however large, once its deletes pass this share of its rows.
            MAJOR_RATIO = "self-optimizing.major.trigger.duplicate-ratio", "0.1", Kind::Ratio;
            /// How often a schedule rewrites a partition that has any delete, or two files to merge. -1 is never.
            FULL_INTERVAL = "self-optimizing.full.trigger.interval", "-1", Kind::SignedSpan(MILLISECOND);
            /// Whether it then takes every file, or only small ones and those with deletes.
            FULL_TAKES_ALL = "self-optimizing.full.rewrite-all-files", "true", Kind::Flag;
            /// After an error in one group, go on with the others and commit them.
            PARTIAL_COMMIT = "self-optimizing.allow-partial-commit", "false", Kind::Flag;
        }
        facts {
            run_order: Some(22),
            collects_garbage: false,
            deletes_files: false,
            totals: OF_DATA_REWRITES.as_flattened(),
            implied_by: &["rewrite-data-files."],
            effect: "merges small data files, applies their deletes, and may sort them. No row changes",
            shown: &[TARGET_SIZE.name, REWRITE_WHERE.name, REWRITE_ALL.name, REWRITE_STRATEGY.name, REWRITE_ORDER.name],
        }
    }

    RewritePositionDeleteFiles = "rewrite-position-delete-files" {
        schedule {
            REWRITE_DELETES_ENABLED = "rewrite-position-delete-files.enabled";
            REWRITE_DELETES_INTERVAL = "1h";
            REWRITE_DELETES_CRON;
            REWRITE_DELETES_WINDOW;
        }
        settings {}
        facts {
            run_order: Some(24),
            collects_garbage: false,
            deletes_files: false,
            totals: [INPUT_POSITION_DELETES, OUTPUT_DELETES].as_flattened(),
            implied_by: &["rewrite-position-delete-files."],
            effect: "merges position delete files, or in format v3 turns them into vectors. No row changes",
            shown: &[],
        }
    }

    RewriteManifests = "rewrite-manifests" {
        schedule {
            REWRITE_MANIFESTS_ENABLED = "rewrite-manifests.enabled";
            REWRITE_MANIFESTS_INTERVAL = "1h";
            REWRITE_MANIFESTS_CRON;
            REWRITE_MANIFESTS_WINDOW;
        }
        settings {}
        facts {
            run_order: Some(33),
            collects_garbage: false,
            deletes_files: false,
            totals: [INPUT_MANIFESTS, OUTPUT_MANIFESTS].as_flattened(),
            implied_by: &["rewrite-manifests."],
            effect: "merges small manifests, and clusters their entries by partition. No row changes",
            shown: &[],
        }
    }
}
