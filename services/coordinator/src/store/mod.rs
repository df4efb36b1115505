//! The database, which is the only authority: SQLite, PostgreSQL or MySQL.
//!
//! Locks are taken in one order: a bucket's row, a table's lock row, then anything else. SQLite has one connection,
//! so code that holds a transaction must never go back to the pool.

mod attempts;
mod catalogs;
mod claim;
mod clock;
mod clock_jumps;
mod cluster;
mod completion;
mod connect;
mod damage;
mod declared;
mod discovery;
mod due;
pub(crate) mod entity;
mod errands;
mod former;
mod freshness;
mod history;
mod journal;
mod lanes;
mod listing;
mod machines;
mod migration;
mod neighbours;
mod overview;
mod parameters;
mod pauses;
mod pending;
mod places;
mod policies;
mod processes;
mod renames;
mod repair;
mod rules;
mod schedules;
mod search;
mod sightings;
mod summary;
mod table_tx;
mod tables;
mod telemetry;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use icesweep_settings::Properties;
use sea_orm::sea_query::OnConflict;
use sea_orm::{
    ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbBackend, DbErr, EntityTrait, IntoActiveModel, Iterable,
    PrimaryKeyToColumn, SqliteTransactionMode, TransactionOptions, TransactionTrait,
};

pub(crate) use self::claim::Capacity;
pub(crate) use self::cluster::{Authority, BucketLease, Membership};
use self::connect::Clients;
pub(crate) use self::declared::Declared;
pub(crate) use self::errands::NewErrand;
pub(crate) use self::freshness::Discoveries;
pub(crate) use self::listing::ProcessFilter;
pub(crate) use self::machines::IdRange;
pub(crate) use self::parameters::Parameters;
pub(crate) use self::pauses::Scope;
pub(crate) use self::policies::Target;
pub(crate) use self::processes::NewProcess;
pub(crate) use self::tables::{KnownTable, PATH_CATALOG, names_fit};
use crate::error::Result;

/// How often a job is tried again after a failure that may pass, or a lost lease.
const MAX_RETRIES: i32 = 3;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Timings {
    pub lease_ttl: Duration,
    pub stall_timeout: Duration,
    /// The wait before the first retry. Each later one waits twice as long.
    pub retry_backoff: Duration,
    pub discovery_interval: Duration,
    pub history_retention: Duration,
}

#[derive(Clone)]
pub(crate) struct Store {
    database: DatabaseConnection,
    pub timings: Timings,
    pub bucket_count: u32,
    last_served: Arc<Mutex<lanes::LastServed>>,
}

impl Store {
    pub(crate) async fn open(url: &str, buckets: Option<u32>, timings: Timings) -> anyhow::Result<Self> {
        let database = connect::connect(url, timings, Clients::WorkersAndUpkeep).await?;
        let mut store = Store { database, timings, bucket_count: 0, last_served: Arc::default() };
        store.bucket_count = connect::prepare(store.begin().await?, buckets).await?;
        Ok(store)
    }

    /// The same database through a pool for users' calls. SQLite keeps its one connection, whose queue is fair.
    pub(crate) async fn with_own_connections(&self, url: &str) -> anyhow::Result<Self> {
        if self.database.get_database_backend() == DbBackend::Sqlite {
            return Ok(self.clone());
        }
        Ok(Store { database: connect::connect(url, self.timings, Clients::Users).await?, ..self.clone() })
    }

    pub(crate) async fn close(&self) {
        if let Err(error) = self.database.close_by_ref().await {
            tracing::debug!(%error, "could not close the database");
        }
    }

    async fn begin(&self) -> Result<DatabaseTransaction> {
        let database = self.database.clone();
        let options = TransactionOptions {
            sqlite_transaction_mode: Some(SqliteTransactionMode::Immediate),
            ..Default::default()
        };
        // In a task of its own: a caller that is dropped halfway must not return an open transaction to the pool.
        let begun = tokio::spawn(async move { database.begin_with_options(options).await }).await;
        Ok(begun.map_err(|error| DbErr::Custom(error.to_string()))??)
    }
}

async fn insert<E: EntityTrait>(database: &impl ConnectionTrait, rows: Vec<E::Model>) -> Result<()>
where
    E::Model: IntoActiveModel<E::ActiveModel>,
    E::ActiveModel: Send,
{
    if !rows.is_empty() {
        E::insert_many(rows.into_iter().map(IntoActiveModel::into_active_model))
            .exec_without_returning(database)
            .await?;
    }
    Ok(())
}

/// Inserts rows. Where a key is taken, only the columns in `update` are written.
async fn upsert<E: EntityTrait>(
    database: &impl ConnectionTrait,
    rows: impl IntoIterator<Item = E::Model>,
    update: impl IntoIterator<Item = E::Column>,
) -> Result<()>
where
    E::Model: IntoActiveModel<E::ActiveModel>,
    E::ActiveModel: Send,
{
    let keys = || E::PrimaryKey::iter().map(PrimaryKeyToColumn::into_column);
    // Writing a key over itself is the one "do nothing" that all three dialects share.
    let on_conflict = OnConflict::columns(keys()).update_columns(keys().take(1).chain(update)).to_owned();
    let rows: Vec<E::ActiveModel> = rows.into_iter().map(IntoActiveModel::into_active_model).collect();
    if !rows.is_empty() {
        E::insert_many(rows).on_conflict(on_conflict).exec_without_returning(database).await?;
    }
    Ok(())
}

fn to_json(properties: &Properties) -> String {
    serde_json::Value::from_iter(properties.clone()).to_string()
}

/// Reads a JSON object of texts. Plain SQL may have left it empty, or put numbers in it.
fn from_json(text: Option<&str>) -> serde_json::Result<Properties> {
    let Some(text) = text.filter(|text| !text.trim().is_empty()) else { return Ok(Properties::new()) };
    let object: Option<serde_json::Map<String, serde_json::Value>> = serde_json::from_str(text)?;
    let texts = object
        .into_iter()
        .flatten()
        .map(|(name, value)| (name, value.as_str().map_or_else(|| value.to_string(), str::to_owned)));
    Ok(texts.collect())
}
