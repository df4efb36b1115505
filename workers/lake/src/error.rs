use std::io;

use crate::{Place, TableName};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    NoSuchTable(String),
    /// The table or catalog exists, but icesweep cannot work on it safely.
    #[error("{0}")]
    Unsupported(String),
    /// The table is encrypted or of a newer format. All that can be known of it is where it keeps its files.
    #[error("{reason}")]
    Opaque { reason: String, folders: Box<Folders> },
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

#[derive(Debug)]
pub struct Folders {
    pub table_uuid: String,
    pub location: Place,
    /// The folders outside its location that it writes to.
    pub outside: Vec<Place>,
}

impl Error {
    pub(crate) fn corrupt(place: &Place, problem: impl ToString) -> Self {
        Error::Corrupt { place: place.clone(), problem: problem.to_string() }
    }

    pub(crate) fn of_catalog<E>(catalog: &str, operation: &'static str) -> impl Fn(E) -> Self
    where
        E: std::error::Error + Send + Sync + 'static,
    {
        move |cause| Error::Catalog { operation, catalog: catalog.to_owned(), cause: cause.into() }
    }

    pub(crate) fn no_such_table(catalog: &str, name: &TableName) -> Self {
        Error::NoSuchTable(format!("catalog {catalog} has no table {name}"))
    }

    /// The file whose absence this error reports, if it is of that kind.
    pub fn missing_file(&self) -> Option<&Place> {
        match self {
            Error::Storage { place, cause, .. } if cause.kind() == io::ErrorKind::NotFound => Some(place),
            _ => None,
        }
    }

    /// True if the same call may succeed later with nobody mending anything.
    pub fn is_retryable(&self) -> bool {
        use io::ErrorKind::{FileTooLarge, IsADirectory, NotADirectory, NotFound, PermissionDenied, Unsupported};
        let is_transient = |cause: &io::Error| {
            ![NotFound, PermissionDenied, NotADirectory, IsADirectory, FileTooLarge, Unsupported]
                .contains(&cause.kind())
        };
        match self {
            Error::Storage { cause, .. } => is_transient(cause),
            Error::Catalog { cause, .. } => cause.downcast_ref().is_none_or(is_transient),
            Error::NoSuchTable(_) | Error::Unsupported(_) | Error::Opaque { .. } | Error::Corrupt { .. } => false,
        }
    }

    #[deprecated(note = "renamed to `is_retryable`")]
    pub fn may_pass(&self) -> bool {
        self.is_retryable()
    }
}
