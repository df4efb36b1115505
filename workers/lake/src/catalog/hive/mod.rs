//! A Hive metastore, version 2.3 or later.

mod client;
mod commit;
mod value;

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use icesweep_settings::Properties;
use thrift::protocol::TType;

use self::client::{Client, Exception};
use self::commit::{Outcome, Swap};
use self::value::Value;
use super::pointers::{Pointers, iceberg_pointer};
use super::{CatalogConfig, Commit, Listing};
use crate::properties::Lookup;
use crate::{Error, Result, Table, TableName, blocking};

/// The fields of the metastore's `Table`.
const TABLE_NAME: i16 = 1;
const DATABASE_NAME: i16 = 2;
const PARAMETERS: i16 = 9;
const TABLE_TYPE: i16 = 12;
/// The field of `get_table_req`'s result that holds a `NoSuchObjectException`.
const NO_SUCH_OBJECT: i16 = 2;
const TABLES_PER_CALL: usize = 100;
const LOCK_ENABLED: &str = "engine.hive.lock-enabled";

pub(super) struct Hive {
    name: String,
    properties: Properties,
    client: Arc<Mutex<Client>>,
}

impl Hive {
    pub(super) fn new(config: &CatalogConfig) -> io::Result<Self> {
        let client = Client::new(&config.uri, config.properties.first(&["ugi"]))?;
        Ok(Hive { name: config.name.clone(), properties: config.properties.clone(), client: Arc::new(client.into()) })
    }

    async fn with_client<T: Send + 'static>(
        &self,
        operation: &'static str,
        work: impl FnOnce(&mut Client) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let client = self.client.clone();
        let outcome = blocking(move || work(&mut client.lock().unwrap_or_else(PoisonError::into_inner))).await;
        outcome.map_err(Error::of_catalog(&self.name, operation))
    }

    async fn ask(&self, method: &'static str, arguments: Value) -> Result<Value> {
        self.with_client("list", move |client| Ok(client.ask(method, &arguments)??)).await
    }

    async fn list_database(&self, database: &str, listing: &Listing) -> Result<()> {
        let names = self.ask("get_all_tables", Value::record([(1, database.into())])).await?;
        for names in names.items().chunks(TABLES_PER_CALL) {
            let request =
                Value::record([(1, database.into()), (2, Value::List(TType::String, names.to_vec())), capabilities()]);
            let tables = self.ask("get_table_objects_by_name_req", Value::record([(1, request)])).await?;
            for table in tables.field(1).map(Value::items).unwrap_or_default() {
                if let Some((name, pointer)) = table.field(TABLE_NAME).and_then(Value::text).zip(pointer_of(table)) {
                    listing.table(database, name, pointer).await;
                }
            }
        }
        Ok(())
    }

    /// The table's own property comes first, as it does for its writers.
    fn lock_timeout(&self, table: &Table) -> io::Result<Option<Duration>> {
        let is_enabled = (table.metadata.properties.parsed(LOCK_ENABLED)?)
            .or(self.properties.parsed(LOCK_ENABLED)?)
            .or(self.properties.parsed("iceberg.engine.hive.lock-enabled")?);
        let timeout_ms = self.properties.parsed("iceberg.hive.lock-timeout-ms")?.unwrap_or(180_000);
        Ok(is_enabled.unwrap_or(true).then_some(Duration::from_millis(timeout_ms)))
    }
}

#[async_trait]
impl Pointers for Hive {
    async fn list(&self, listing: &Listing) -> Result<()> {
        let databases = self.ask("get_all_databases", Value::record([])).await?;
        for database in databases.items().iter().filter_map(Value::text).collect::<Vec<_>>() {
            if let Err(error) = self.list_database(database, listing).await {
                listing.gap(database, error).await;
            }
        }
        Ok(())
    }

    async fn pointer(&self, name: &TableName) -> Result<Option<String>> {
        let name = name.clone();
        let table = self.with_client("read", move |client| get_table(client, &name)).await?;
        Ok(table.as_ref().and_then(pointer_of).map(str::to_owned))
    }

    async fn swap(&self, base: &Table, next: &str) -> Result<Commit> {
        let failed = Error::of_catalog(&self.name, "commit to");
        let lock_timeout = self.lock_timeout(base).map_err(&failed)?;
        let swap = Swap { name: base.name.clone(), base: base.pointer.clone(), next: next.to_owned(), lock_timeout };
        Ok(match self.with_client("commit to", move |client| swap.run(client)).await? {
            Outcome::Applied => Commit::Applied,
            Outcome::Conflict => Commit::Conflict,
            Outcome::Unknown(cause) => Commit::Unknown(failed(cause)),
        })
    }
}

/// Unless a client claims to know insert-only tables, one of them fails the whole call that would return it.
fn capabilities() -> (i16, Value) {
    const INSERT_ONLY_TABLES: Value = Value::I32(2);
    (3, Value::record([(1, Value::List(TType::I32, vec![INSERT_ONLY_TABLES]))]))
}

fn get_table(client: &mut Client, name: &TableName) -> io::Result<Option<Value>> {
    let request = Value::record([(1, name.namespace.as_str().into()), (2, name.table.as_str().into()), capabilities()]);
    // The metastore matches names in any letter case, which would give one table many names.
    let has_name = |table: &&Value| {
        let text = |field| table.field(field).and_then(Value::text);
        text(TABLE_NAME) == Some(&name.table) && text(DATABASE_NAME) == Some(&name.namespace)
    };
    match client.ask("get_table_req", &Value::record([(1, request)]))? {
        Ok(result) => Ok(result.field(1).filter(has_name).cloned()),
        Err(Exception { field: NO_SUCH_OBJECT, .. }) => Ok(None),
        Err(exception) => Err(exception.into()),
    }
}

fn pointer_of(table: &Value) -> Option<&str> {
    let is_view = table.field(TABLE_TYPE).and_then(Value::text) == Some("VIRTUAL_VIEW");
    iceberg_pointer(|name| table.field(PARAMETERS)?.entry(name)).filter(|_| !is_view)
}
