use icesweep_lake as lake;
use icesweep_settings::SettingError;

use crate::journal::JournalError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Lake(#[from] lake::Error),
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error(transparent)]
    Journal(#[from] JournalError),
    /// A guard stopped the job. The text names the cause and the way out.
    #[error("{0}")]
    Refused(String),
    #[error(
        "known table {name} may share this table's location, and could not be checked (repair it, or drop it from its \
         catalog if its files here may go)"
    )]
    NeighbourUnreadable {
        name: String,
        #[source]
        cause: lake::Error,
    },
    #[error(
        "{doubt}, and discovery could not find out: {}. Mend that. If you are sure that no table there keeps files here, \
         you can instead leave it out with discovery.exclude, or remove that catalog",
        gaps.join("; ")
    )]
    DiscoveryIncomplete { doubt: String, gaps: Vec<String> },
    #[error("the table needs {0}, which is missing, so nothing was swept; `icesweep table verify` shows the damage")]
    LiveFileMissing(lake::Place),
    #[error("the listing shows only {listed} of {expected} live files, so it cannot be trusted")]
    ListingIncomplete { listed: u64, expected: u64 },
    #[error("the table changed while it was being read")]
    TableMoved(#[source] Box<Error>),
    #[error("other writers won {0} commit races in a row")]
    TooManyConflicts(u32),
    #[error("the commit may or may not land, so nothing was deleted")]
    CommitUnknown(#[source] lake::Error),
    #[error("{count} of the files could not be {verb}")]
    FilesFailed {
        count: u64,
        verb: &'static str,
        #[source]
        first: lake::Error,
    },
    /// A writer committed a file, or made a ref, just as it was being removed.
    #[error("{0}")]
    Damage(String),
    #[error("verification failed, so nothing was committed: {0}. Please report this as a bug")]
    Mismatch(String),
}

impl Error {
    /// True if another attempt may succeed with nobody mending anything.
    pub fn is_retryable(&self) -> bool {
        match self {
            Error::Lake(cause) | Error::NeighbourUnreadable { cause, .. } | Error::FilesFailed { first: cause, .. } => {
                cause.is_retryable()
            }
            Error::Journal(_)
            | Error::DiscoveryIncomplete { .. }
            | Error::ListingIncomplete { .. }
            | Error::TableMoved(_)
            | Error::TooManyConflicts(_)
            | Error::CommitUnknown(_) => true,
            Error::Setting(_)
            | Error::Refused(_)
            | Error::LiveFileMissing(_)
            | Error::Damage(_)
            | Error::Mismatch(_) => false,
        }
    }

    #[deprecated(note = "renamed to `is_retryable`")]
    pub fn may_pass(&self) -> bool {
        self.is_retryable()
    }

    /// The file that is missing or corrupt, if that is what went wrong.
    pub(crate) fn damaged_file(&self) -> Option<&lake::Place> {
        match self {
            Error::Lake(lake::Error::Corrupt { place, .. }) => Some(place),
            _ => self.missing_file(),
        }
    }

    pub(crate) fn missing_file(&self) -> Option<&lake::Place> {
        match self {
            Error::Lake(cause) => cause.missing_file(),
            Error::LiveFileMissing(place) => Some(place),
            _ => None,
        }
    }
}

/// Files that a job could not handle. The job carries on with the rest and fails at its end.
#[derive(Default)]
pub(crate) struct Failures {
    count: u64,
    first: Option<lake::Error>,
}

impl Failures {
    /// Counts the error and returns its text.
    pub(crate) fn note(&mut self, error: lake::Error) -> String {
        let text = icesweep_settings::cause_chain(&error);
        self.count += 1;
        self.first.get_or_insert(error);
        text
    }

    pub(crate) fn into_result(self, verb: &'static str) -> Result<()> {
        self.first.map_or(Ok(()), |first| Err(Error::FilesFailed { count: self.count, verb, first }))
    }
}
