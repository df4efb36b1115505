//! The reasons for which a file stays. A summary counts each as `files-kept-<name>`.

/// Why a file that looked like garbage stays.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Hold {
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
}

impl Hold {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Hold::Live => "live",
            Hold::OtherSpelling => "other-spelling",
            Hold::OtherCatalog => "other-catalog",
            Hold::OtherOwner => "other-owner",
            Hold::Tagged => "tagged",
            Hold::Young => "young",
            Hold::UnknownAge => "unknown-age",
            Hold::Flink => "flink",
            Hold::NotPlain => "not-a-plain-file",
            Hold::Outside => "outside-table",
            Hold::Unplanned => "not-in-plan",
            Hold::NullValues => "null-values",
            Hold::NoBounds => "no-bounds",
            Hold::UnreadableValue => "unreadable-value",
            Hold::PartitionNotExpired => "partition-not-expired",
        }
    }
}
