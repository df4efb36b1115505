//! The handle through which everything reaches the database.

use sea_orm::{
    DatabaseConnection, DatabaseTransaction, DbBackend, DbErr, SqliteTransactionMode, TransactionOptions,
    TransactionTrait,
};

use crate::db::connect::{self, Clients};
use crate::error::Result;
use crate::model::timings::Timings;

#[derive(Clone)]
pub(crate) struct Db {
    pub pool: DatabaseConnection,
    pub timings: Timings,
    pub bucket_count: u32,
}

impl Db {
    pub(crate) async fn open(url: &str, buckets: Option<u32>, timings: Timings) -> anyhow::Result<Self> {
        let pool = connect::connect(url, timings, Clients::WorkersAndUpkeep).await?;
        let mut opened = Db { pool, timings, bucket_count: 0 };
        opened.bucket_count = connect::prepare(opened.begin().await?, buckets).await?;
        Ok(opened)
    }

    /// The same database through a pool for users' calls. SQLite keeps its one connection, whose queue is fair.
    pub(crate) async fn with_own_connections(&self, url: &str) -> anyhow::Result<Self> {
        if self.pool.get_database_backend() == DbBackend::Sqlite {
            return Ok(self.clone());
        }
        Ok(Db { pool: connect::connect(url, self.timings, Clients::Users).await?, ..self.clone() })
    }

    pub(crate) async fn close(&self) {
        if let Err(error) = self.pool.close_by_ref().await {
            tracing::debug!(%error, "could not close the database");
        }
    }

    pub(crate) async fn begin(&self) -> Result<DatabaseTransaction> {
        let database = self.pool.clone();
        let options = TransactionOptions {
            sqlite_transaction_mode: Some(SqliteTransactionMode::Immediate),
            ..Default::default()
        };
        // In a task of its own: a caller that is dropped halfway must not return an open transaction to the pool.
        let begun = tokio::spawn(async move { database.begin_with_options(options).await }).await;
        Ok(begun.map_err(|error| DbErr::Custom(error.to_string()))??)
    }
}
