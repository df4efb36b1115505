//! Every error. The API turns each into a gRPC status.

use std::time::Duration;

use icesweep_settings::{SettingError, UnknownAction, duration};
use sea_orm::DbErr;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error(transparent)]
    Action(#[from] UnknownAction),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    AlreadyExists(String),
    #[error("{0}")]
    Precondition(String),
    /// The id of the job, and the number of the attempt.
    #[error("attempt {1} of job {0} is not the current one")]
    StaleAttempt(i64, i32),
    #[error("another coordinator has taken the bucket")]
    BucketLost,
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Unauthenticated(&'static str),
    #[error("{0}")]
    Denied(String),
    #[error("the coordinator is serving as many such calls as it can; try again shortly")]
    Busy,
    #[error("the call was not done within {}", duration::format(*.0))]
    Deadline(Duration),
    #[error("this coordinator has no such method; is it out of date?")]
    NoSuchMethod,
    #[error("{0}")]
    Internal(&'static str),
    #[error("the process database failed")]
    Database(#[from] DbErr),
}
