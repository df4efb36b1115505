//! What every service has at hand.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tonic::{Response, Status};

use crate::cluster::context::Context;
use crate::db::pool::Db;
use crate::dispatch::fair_queue::Turns;
use crate::error::Error;

pub(super) type Reply<T> = std::result::Result<Response<T>, Status>;

#[derive(Clone)]
pub(super) struct Api {
    pub context: Arc<Context>,
    /// The pool for users, or the one for workers.
    pub db: Db,
    pub watches: Arc<Semaphore>,
    pub turns: Arc<Turns>,
}

impl std::ops::Deref for Api {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}

pub(super) fn stopping() -> Error {
    Error::Unavailable("the coordinator is stopping".to_owned())
}
