//! The reasons for which a file stays. A summary counts each as `files-kept-<name>`.

/// Why a file that looked like garbage, or like a file to rewrite, stays.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize, serde::Serialize)]
pub(crate) enum KeepReason {
    Live,
    /// The table names a file of this name under another scheme, host or mount, which may be this one.
    OtherSpelling,
    OtherCatalog,
    /// A view's metadata, or something else that another program keeps here.
    OtherOwner,
    /// An earlier run has left it to a lifecycle rule.
    Tagged,
    Young,
    UnknownAge,
    Flink,
    /// A symlink, a symlink's target, or no regular file.
    NotPlain,
    /// Outside the table's own locations.
    Outside,
    /// Not in the plan that is being applied.
    Unplanned,
    /// Some of its rows have no time.
    NullValues,
    NoBounds,
    UnreadableValue,
    PartitionNotExpired,
    /// It is in ORC or Avro, or one of its delete files is.
    NotParquet,
    /// Its partition spec has a transform or a type that is not known here.
    UnknownSpec,
    /// Readers differ on which of its rows the table has.
    Ambiguous,
    /// Its rows would not come out the same.
    Inexact,
    /// It is large, and too few of its rows are deleted.
    FewDeletes,
    /// Writers changed its group meanwhile, each time that it was rewritten.
    Conflict,
    /// Its group has a file that is corrupt or missing.
    Failed,
    /// A rewrite that is still running has written it.
    Uncommitted,
}

impl KeepReason {
    pub(crate) fn name(self) -> &'static str {
        match self {
            KeepReason::Live => "live",
            KeepReason::OtherSpelling => "other-spelling",
            KeepReason::OtherCatalog => "other-catalog",
            KeepReason::OtherOwner => "other-owner",
            KeepReason::Tagged => "tagged",
            KeepReason::Young => "young",
            KeepReason::UnknownAge => "unknown-age",
            KeepReason::Flink => "flink",
            KeepReason::NotPlain => "not-a-plain-file",
            KeepReason::Outside => "outside-table",
            KeepReason::Unplanned => "not-in-plan",
            KeepReason::NullValues => "null-values",
            KeepReason::NoBounds => "no-bounds",
            KeepReason::UnreadableValue => "unreadable-value",
            KeepReason::PartitionNotExpired => "partition-not-expired",
            KeepReason::NotParquet => "not-parquet",
            KeepReason::UnknownSpec => "unknown-spec",
            KeepReason::Ambiguous => "ambiguous",
            KeepReason::Inexact => "inexact",
            KeepReason::FewDeletes => "few-deletes",
            KeepReason::Conflict => "conflict",
            KeepReason::Failed => "failed-group",
            KeepReason::Uncommitted => "running-rewrite",
        }
    }
}
