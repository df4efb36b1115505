//! Opens the database and brings its schema up to date. The URL can hold a password, so no error quotes it.

use std::os::unix::fs::OpenOptionsExt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, bail};
use icesweep_runtime::text::redact_uri;
use sea_orm::ActiveValue::Set;
use sea_orm::sqlx::mysql::MySqlConnectOptions;
use sea_orm::sqlx::pool::{Pool, PoolOptions};
use sea_orm::sqlx::postgres::PgConnectOptions;
use sea_orm::sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sea_orm::sqlx::{self, AssertSqlSafe, Connection, Executor};
use sea_orm::{
    ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbBackend, EntityTrait, PaginatorTrait,
    SqlxMySqlConnector, SqlxPostgresConnector, SqlxSqliteConnector, Statement,
};
use sea_orm_migration::MigratorTrait;

use crate::db::entity::bucket;
use crate::db::migration::Migrator;
use crate::error::Result;
use crate::model::timings::Timings;

const DEFAULT_BUCKETS: u32 = 16;
/// A statement has a form for each size of batch.
const STATEMENTS_KEPT: usize = 500;
const PATIENCE: Duration = Duration::from_secs(10);
const MYSQL_MIGRATION_LOCK: &str = "left(concat('icesweep.', database()), 64)";

/// Whom a pool of connections serves.
#[derive(Clone, Copy)]
pub(crate) enum Clients {
    WorkersAndUpkeep,
    Users,
}

impl Clients {
    fn connections(self) -> u32 {
        match self {
            Clients::WorkersAndUpkeep => 10,
            Clients::Users => 5,
        }
    }

    /// PostgreSQL keeps a prepared statement's plan, even one that it made while a table was empty or for other values.
    fn planning(self) -> (&'static str, &'static str) {
        match self {
            Clients::WorkersAndUpkeep => ("enable_seqscan", "off"),
            Clients::Users => ("plan_cache_mode", "force_custom_plan"),
        }
    }
}

pub(super) async fn connect(url: &str, timings: Timings, clients: Clients) -> anyhow::Result<DatabaseConnection> {
    // The server ends a transaction that is idle for this long, so that a frozen coordinator cannot hold a lock.
    let idle_limit = (timings.lease_ttl / 5).max(Duration::from_secs(1));
    let (scheme, rest) = url.trim().split_once(':').unwrap_or_default();
    let connection = match scheme.to_ascii_lowercase().as_str() {
        "sqlite" => sqlite(rest).await,
        "postgres" | "postgresql" => postgres(rest, idle_limit, clients).await,
        "mysql" | "mariadb" => mysql(rest, idle_limit, clients.connections()).await,
        _ => bail!("the database URL must start with sqlite:, postgres:// or mysql://"),
    };
    connection.with_context(|| format!("could not open the database {}", redact_uri(url)))
}

async fn sqlite(rest: &str) -> sqlx::Result<DatabaseConnection> {
    let options = SqliteConnectOptions::from_str(&format!("sqlite:{rest}"))?
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal)
        .busy_timeout(PATIENCE);
    // It will hold catalogs' secrets. If this fails, the file exists already or opening it will say why.
    if !rest.contains(":memory:") {
        let _ = std::fs::File::options().write(true).create_new(true).mode(0o600).open(options.get_filename());
    }
    // One connection: SQLite has one writer anyway, and a queue here is fairer than its lock.
    let pool_options =
        || PoolOptions::new().max_connections(1).idle_timeout(None).max_lifetime(None).test_before_acquire(false);
    let started = tokio::time::Instant::now();
    loop {
        match pool(pool_options(), options.clone()).await {
            // The switch to WAL does not wait for another process that is making the same switch.
            Err(sqlx::Error::Database(error)) if error.message().contains("locked") && started.elapsed() < PATIENCE => {
                tokio::time::sleep(icesweep_runtime::jitter(Duration::from_millis(50))).await;
            }
            opened => return opened.map(SqlxSqliteConnector::from_sqlx_sqlite_pool),
        }
    }
}

async fn postgres(rest: &str, idle_limit: Duration, clients: Clients) -> sqlx::Result<DatabaseConnection> {
    let options = PgConnectOptions::from_str(&format!("postgres:{rest}"))?.application_name("icesweep").options([
        ("idle_in_transaction_session_timeout", idle_limit.as_millis().to_string().as_str()),
        ("default_transaction_isolation", "read committed"),
        // Compiling a query takes longer than any of these runs.
        ("jit", "off"),
        clients.planning(),
    ]);
    let options = options.statement_cache_capacity(STATEMENTS_KEPT);
    Ok(SqlxPostgresConnector::from_sqlx_postgres_pool(pool(server_pool(clients.connections()), options).await?))
}

async fn mysql(rest: &str, idle_limit: Duration, size: u32) -> sqlx::Result<DatabaseConnection> {
    let seconds = idle_limit.as_secs().max(1);
    let pool_options = server_pool::<sqlx::MySql>(size).after_connect(move |connection, _| {
        Box::pin(async move {
            connection.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED").await?;
            // Only MariaDB can single out idle transactions. MySQL ends any idle connection, and the pool reopens it.
            if connection
                .execute(AssertSqlSafe(format!("SET SESSION idle_transaction_timeout = {seconds}")))
                .await
                .is_err()
            {
                connection.execute(AssertSqlSafe(format!("SET SESSION wait_timeout = {seconds}"))).await?;
            }
            Ok(())
        })
    });
    let options = MySqlConnectOptions::from_str(&format!("mysql:{rest}"))?;
    Ok(SqlxMySqlConnector::from_sqlx_mysql_pool(pool(pool_options, options).await?))
}

/// A connection that was used a moment ago needs no ping.
fn server_pool<D: sqlx::Database>(size: u32) -> PoolOptions<D> {
    PoolOptions::<D>::new().max_connections(size).test_before_acquire(false).before_acquire(|connection, state| {
        Box::pin(async move {
            if state.idle_for > Duration::from_millis(100) {
                connection.ping().await?;
            }
            Ok(true)
        })
    })
}

async fn pool<D: sqlx::Database>(
    pool: PoolOptions<D>,
    options: <D::Connection as Connection>::Options,
) -> sqlx::Result<Pool<D>> {
    match pool.acquire_timeout(PATIENCE).connect_with(options.clone()).await {
        // A pool keeps trying while the server starts, and then reports only a timeout. One more try names the cause.
        Err(sqlx::Error::PoolTimedOut) => {
            let last_try = tokio::time::timeout(PATIENCE, D::Connection::connect_with(&options)).await;
            Err(last_try.ok().and_then(Result::err).unwrap_or(sqlx::Error::PoolTimedOut))
        }
        opened => opened,
    }
}

/// Migrates under a lock, so that several coordinators can start at once. Returns the number of buckets.
pub(super) async fn prepare(transaction: DatabaseTransaction, buckets: Option<u32>) -> anyhow::Result<u32> {
    let backend = transaction.get_database_backend();
    match backend {
        DbBackend::Postgres => _ = transaction.execute_unprepared("SELECT pg_advisory_xact_lock(7460)").await?,
        DbBackend::MySql => {
            let lock = Statement::from_string(
                backend,
                format!("SELECT CAST(GET_LOCK({MYSQL_MIGRATION_LOCK}, 300) AS SIGNED)"),
            );
            let granted =
                transaction.query_one_raw(lock).await?.map(|row| row.try_get_by_index::<i64>(0)).transpose()?;
            anyhow::ensure!(granted == Some(1), "another coordinator has been migrating the database for 5 minutes");
        }
        // A SQLite transaction holds the write lock from its start.
        _ => {}
    }
    let prepared = migrate(&transaction, buckets).await;
    if backend == DbBackend::MySql {
        // The next holder must see what this one wrote.
        transaction.execute_unprepared("COMMIT").await?;
        transaction.execute_unprepared(&format!("DO RELEASE_LOCK({MYSQL_MIGRATION_LOCK})")).await?;
    }
    let count = prepared?;
    transaction.commit().await?;
    Ok(count)
}

async fn migrate(transaction: &DatabaseTransaction, wanted: Option<u32>) -> anyhow::Result<u32> {
    let known = Migrator::migrations();
    let applied = Migrator::get_migration_models(transaction).await.context("could not migrate the database")?;
    if let Some(newer) = applied.iter().find(|row| known.iter().all(|migration| migration.name() != row.version)) {
        bail!(
            "a newer icesweep has migrated this database (to {}); run that release, or restore a backup",
            icesweep_settings::quote(&newer.version)
        );
    }
    Migrator::up(transaction, None).await.context("could not migrate the database")?;
    match (u32::try_from(bucket::Entity::find().count(transaction).await?)?, wanted) {
        (0, _) => {
            let count = wanted.unwrap_or(DEFAULT_BUCKETS);
            let rows = (0..count as i32).map(|number| bucket::ActiveModel {
                bucket: Set(number),
                node_id: Set(None),
                epoch: Set(0),
                lease_until: Set(0),
            });
            bucket::Entity::insert_many(rows).exec_without_returning(transaction).await?;
            Ok(count)
        }
        (count, Some(wanted)) if wanted != count => {
            bail!("this database was set up with {count} buckets, not {wanted}; leave --buckets out")
        }
        (count, _) => Ok(count),
    }
}
