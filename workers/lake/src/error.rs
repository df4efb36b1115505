use std::io;

use crate::Place;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    NoSuchTable(String),
    /// The table or catalog exists, but icesweep cannot work on it safely.
    #[error("{0}")]
    Unsupported(String),
    #[error("could not {operation} {place}")]
    Storage {
        operation: &'static str,
        place: Place,
        #[source]
        cause: io::Error,
    },
    #[error("{place} is corrupt: {problem}")]
    Corrupt { place: Place, problem: String },
    #[error("could not {operation} catalog {catalog}")]
    Catalog {
        operation: &'static str,
        catalog: String,
        #[source]
        cause: Box<dyn std::error::Error + Send + Sync>,
    },
}

impl Error {
    pub(crate) fn corrupt(place: &Place, problem: impl ToString) -> Self {
        Error::Corrupt { place: place.clone(), problem: problem.to_string() }
    }

    /// The file whose absence this error reports, if it is of that kind.
    pub fn missing_file(&self) -> Option<&Place> {
        match self {
            Error::Storage { place, cause, .. } if cause.kind() == io::ErrorKind::NotFound => Some(place),
            _ => None,
        }
    }

    /// True if the same call may succeed later with nobody mending anything.
    pub fn may_pass(&self) -> bool {
        use io::ErrorKind::{FileTooLarge, IsADirectory, NotADirectory, NotFound, PermissionDenied, Unsupported};
        match self {
            Error::Storage { cause, .. } => {
                ![NotFound, PermissionDenied, NotADirectory, IsADirectory, FileTooLarge, Unsupported]
                    .contains(&cause.kind())
            }
            Error::Catalog { .. } => true,
            Error::NoSuchTable(_) | Error::Unsupported(_) | Error::Corrupt { .. } => false,
        }
    }
}
