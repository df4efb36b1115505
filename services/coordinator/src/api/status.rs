//! The one place where an error becomes a gRPC status.

use std::collections::HashMap;

use icesweep_settings::{cause_chain, duration};
use sea_orm::DbErr;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::error::Error;

impl From<Error> for Status {
    fn from(error: Error) -> Status {
        let (code, reason) = match &error {
            Error::Invalid(_) => (Code::InvalidArgument, "INVALID_REQUEST"),
            Error::Setting(_) => (Code::InvalidArgument, "INVALID_SETTING"),
            Error::Action(_) => (Code::InvalidArgument, "UNKNOWN_ACTION"),
            Error::NotFound(_) => (Code::NotFound, "NOT_FOUND"),
            Error::AlreadyExists(_) => (Code::AlreadyExists, "ALREADY_EXISTS"),
            Error::Precondition(_) => (Code::FailedPrecondition, "REFUSED"),
            Error::StaleAttempt(..) => (Code::Aborted, "STALE_ATTEMPT"),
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
