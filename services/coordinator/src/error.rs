//! Every error, and the one place where each becomes a gRPC status.

use std::collections::HashMap;
use std::time::Duration;

use icesweep_proto::v1::Lease;
use icesweep_settings::{SettingError, UnknownAction, cause_chain, duration};
use sea_orm::DbErr;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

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
    #[error("attempt {} of job {} is not the current one", .0.attempt, .0.job_id)]
    StaleAttempt(Lease),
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

impl From<Error> for Status {
    fn from(error: Error) -> Status {
        let (code, reason) = match &error {
            Error::Invalid(_) => (Code::InvalidArgument, "INVALID_REQUEST"),
            Error::Setting(_) => (Code::InvalidArgument, "INVALID_SETTING"),
            Error::Action(_) => (Code::InvalidArgument, "UNKNOWN_ACTION"),
            Error::NotFound(_) => (Code::NotFound, "NOT_FOUND"),
            Error::AlreadyExists(_) => (Code::AlreadyExists, "ALREADY_EXISTS"),
            Error::Precondition(_) => (Code::FailedPrecondition, "REFUSED"),
            Error::StaleAttempt(_) => (Code::Aborted, "STALE_ATTEMPT"),
            Error::BucketLost | Error::Unavailable(_) => (Code::Unavailable, "UNAVAILABLE"),
            Error::Unauthenticated(_) => (Code::Unauthenticated, "UNAUTHENTICATED"),
            Error::Denied(_) => (Code::PermissionDenied, "WRONG_ROLE"),
            Error::Busy => (Code::ResourceExhausted, "BUSY"),
            Error::Deadline(_) => (Code::DeadlineExceeded, "DEADLINE"),
            Error::NoSuchMethod => (Code::Unimplemented, "NO_SUCH_METHOD"),
            Error::Internal(_) => (Code::Internal, "INTERNAL"),
            Error::Database(DbErr::Type(_) | DbErr::Json(_)) => (Code::Internal, "CORRUPT_RECORD"),
            Error::Database(_) => (Code::Unavailable, "DATABASE_UNAVAILABLE"),
        };
        let message = cause_chain(&error);
        if matches!(error, Error::Database(_)) {
            tracing::warn!(error = message, "a call failed");
        }
        // The message travels in a header, percent-encoded and again in the details, and peers cap headers at 16 KiB.
        let message = &message[..message.floor_char_boundary(2_000)];
        let mut details = ErrorDetails::with_error_info(reason, "icesweep", HashMap::new());
        if matches!(code, Code::ResourceExhausted | Code::Unavailable) {
            details.set_retry_info(Some(duration::SECOND));
        }
        Status::with_error_details(code, message, details)
    }
}
