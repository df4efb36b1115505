//! Connects to a SQL catalog whose URI is spelled for PyIceberg (SQLAlchemy) or for JDBC.
//!
//! The URI can hold a password, so no error here quotes it.

use std::str::FromStr;
use std::time::Duration;

use icesweep_settings::Properties;
use sea_orm::sqlx::mysql::MySqlConnectOptions;
use sea_orm::sqlx::pool::{Pool, PoolOptions};
use sea_orm::sqlx::postgres::PgConnectOptions;
use sea_orm::sqlx::sqlite::SqliteConnectOptions;
use sea_orm::sqlx::{self, ConnectOptions, Connection};
use sea_orm::{DatabaseConnection, SqlxMySqlConnector, SqlxPostgresConnector, SqlxSqliteConnector};
use url::Url;

use super::CatalogConfig;
use crate::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(15);

/// The parameters that are passed on: each as JDBC or SQLAlchemy names it in lower case, then as sqlx does.
const PARAMETERS: [(&str, &str); 9] = [
    ("sslmode", "sslmode"),
    ("ssl-mode", "sslmode"),
    ("sslrootcert", "sslrootcert"),
    ("sslcert", "sslcert"),
    ("sslkey", "sslkey"),
    ("ssl_ca", "ssl-ca"),
    ("options", "options"),
    ("host", "host"),
    ("unix_socket", "socket"),
];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Target {
    Sqlite(String),
    Postgres(Url),
    MySql(Url),
}

pub(super) async fn connect(config: &CatalogConfig) -> Result<DatabaseConnection> {
    let target = parse(&config.uri, &config.properties).ok_or_else(|| {
        Error::Unsupported(format!(
            "the URI of catalog {} is not understood; expected sqlite:////path, postgresql://host/database, \
             mysql://host/database, or one of their JDBC spellings",
            config.name
        ))
    })?;
    open(target).await.map_err(Error::of_catalog(&config.name, "connect to"))
}

async fn open(target: Target) -> sqlx::Result<DatabaseConnection> {
    Ok(match target {
        Target::Sqlite(path) => {
            std::fs::metadata(&path).map_err(|error| sqlx::Error::Configuration(format!("{path}: {error}").into()))?;
            let options = SqliteConnectOptions::new().filename(path).busy_timeout(TIMEOUT);
            SqlxSqliteConnector::from_sqlx_sqlite_pool(pool(options).await?)
        }
        Target::Postgres(url) => {
            SqlxPostgresConnector::from_sqlx_postgres_pool(pool(PgConnectOptions::from_str(url.as_str())?).await?)
        }
        Target::MySql(url) => {
            SqlxMySqlConnector::from_sqlx_mysql_pool(pool(MySqlConnectOptions::from_str(url.as_str())?).await?)
        }
    })
}

async fn pool<D: sqlx::Database>(options: <D::Connection as Connection>::Options) -> sqlx::Result<Pool<D>> {
    let options = options.disable_statement_logging();
    // A pool retries in silence and then reports only a timeout, so the first connection is made by hand.
    let first = tokio::time::timeout(TIMEOUT, D::Connection::connect_with(&options)).await;
    first.map_err(|timeout| sqlx::Error::Io(timeout.into()))??.close().await?;
    Ok(PoolOptions::new().max_connections(1).acquire_timeout(TIMEOUT).connect_lazy_with(options))
}

pub(super) fn parse(uri: &str, properties: &Properties) -> Option<Target> {
    let uri = uri.trim();
    let uri =
        uri.split_at_checked(5).filter(|(start, _)| start.eq_ignore_ascii_case("jdbc:")).map_or(uri, |(_, rest)| rest);
    let (scheme, rest) = uri.split_once(':')?;
    match scheme.split('+').next()?.to_ascii_lowercase().as_str() {
        "sqlite" => {
            let path = rest.split('?').next()?;
            let path = path.strip_prefix("file:").unwrap_or(path).strip_prefix('/')?;
            Some(Target::Sqlite(format!("/{}", path.trim_start_matches('/'))))
        }
        "postgres" | "postgresql" => server_url("postgres", rest, properties).map(Target::Postgres),
        "mysql" | "mariadb" => server_url("mysql", rest, properties).map(Target::MySql),
        _ => None,
    }
}

fn server_url(scheme: &str, rest: &str, properties: &Properties) -> Option<Url> {
    let mut url = Url::parse(&format!("{scheme}:{rest}")).ok()?;
    let from_properties =
        properties.iter().filter_map(|(name, value)| Some((name.strip_prefix("jdbc.")?.into(), value.clone())));
    let parameters: Vec<(String, String)> = url.query_pairs().into_owned().chain(from_properties).collect();
    url.set_query(None);
    for (name, value) in parameters {
        match name.to_ascii_lowercase().as_str() {
            "user" => url.set_username(&value.replace('%', "%25")).ok()?,
            "password" => url.set_password(Some(&value.replace('%', "%25"))).ok()?,
            "currentschema" => drop(url.query_pairs_mut().append_pair("options[search_path]", &value)),
            name => {
                if let Some((_, known)) = PARAMETERS.iter().find(|(spelling, _)| *spelling == name) {
                    url.query_pairs_mut().append_pair(known, &value);
                }
            }
        }
    }
    Some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(uri: &str) -> Option<Target> {
        parse(uri, &Properties::new())
    }

    #[test]
    fn sqlite_spellings_name_one_file() {
        for uri in
            ["sqlite:////a b/c.db", "sqlite:///a b/c.db", "JDBC:sqlite:/a b/c.db", "jdbc:sqlite:file:/a b/c.db?x=y"]
        {
            assert_eq!(target(uri), Some(Target::Sqlite("/a b/c.db".into())), "{uri}");
        }
    }

    #[test]
    fn server_spellings_agree() {
        let expected = Url::parse("postgres://me:p%25w@db:5/lake").unwrap();
        for uri in
            ["postgresql+psycopg2://me:p%25w@db:5/lake", "jdbc:postgresql://db:5/lake?user=me&password=p%25w&x=y"]
        {
            assert_eq!(target(uri), Some(Target::Postgres(expected.clone())), "{uri}");
        }
    }

    #[test]
    fn jdbc_properties_give_the_credentials() {
        let properties = Properties::from([("jdbc.user".into(), "me".into()), ("jdbc.password".into(), "a@b".into())]);
        let expected = Url::parse("mysql://me:a%40b@db/lake").unwrap();
        assert_eq!(parse("jdbc:mariadb://db/lake", &properties), Some(Target::MySql(expected)));
    }

    #[test]
    fn other_databases_and_relative_files_are_refused() {
        for uri in ["oracle://db/lake", "jdbc:sqlite:c.db", "sqlite::memory:", "catalog.db", "é"] {
            assert_eq!(target(uri), None, "{uri}");
        }
    }
}
