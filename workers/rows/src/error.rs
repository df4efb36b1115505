pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Whatever the [`crate::Store`] failed with.
    #[error(transparent)]
    Store(Box<dyn std::error::Error + Send + Sync>),
    #[error("{path} is corrupt: {problem}")]
    Corrupt { path: String, problem: String },
    /// The file may be sound, but its rows would not come out the same.
    #[error("{path} cannot be rewritten exactly: {reason}")]
    Inexact { path: String, reason: String },
    /// The table has a type or a transform that is not known here.
    #[error("{0}")]
    Unknown(String),
    /// A table property or a filter cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// The inputs' writer put rows in the wrong partition.
    #[error("a value of column {0} does not belong in the partition of its file")]
    Misplaced(String),
    /// What was written differs from what was read.
    #[error("{0}")]
    Mismatch(String),
    #[error("a sort could not use the folder {} for the rows that do not fit in memory: {problem}", folder.display())]
    Spill { folder: std::path::PathBuf, problem: String },
    #[error("could not encode a file: {0}")]
    Encoding(String),
}

impl Error {
    pub(crate) fn corrupt(path: &str, problem: impl ToString) -> Self {
        Error::Corrupt { path: path.to_owned(), problem: problem.to_string() }
    }

    pub(crate) fn inexact(path: &str, reason: impl ToString) -> Self {
        Error::Inexact { path: path.to_owned(), reason: reason.to_string() }
    }
}

/// A store's error comes back as it went in.
impl From<parquet::errors::ParquetError> for Error {
    fn from(error: parquet::errors::ParquetError) -> Self {
        let parquet::errors::ParquetError::External(cause) = error else { return Error::Encoding(error.to_string()) };
        match cause.downcast::<std::io::Error>() {
            Ok(cause) => cause.downcast().unwrap_or_else(|other| Error::Encoding(other.to_string())),
            Err(other) => Error::Encoding(other.to_string()),
        }
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Error::Encoding(error.to_string())
    }
}
