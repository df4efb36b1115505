//! The `iceberg_tables` table that Java's JdbcCatalog and PyIceberg's SqlCatalog share, in both schema versions.

use std::sync::Arc;

use async_trait::async_trait;
use icesweep_settings::quote;
use sea_orm::sea_query::{Asterisk, Condition, Expr, ExprTrait, Query};
use sea_orm::{ConnectionTrait, DatabaseConnection, DbErr, QueryResult};

use super::{Catalog, CatalogConfig, Commit, sql_uri};
use crate::metadata::{Removal, next_metadata};
use crate::storage::Storage;
use crate::{Error, Place, Result, Table, TableName};

const TABLES: &str = "iceberg_tables";
/// Starts the UUID in the name of each metadata file that icesweep writes. Other tools parse the rest of the name.
const MARK: &str = "1ce5eeb0";

pub(super) struct SqlCatalog {
    name: String,
    /// The value of the `catalog_name` column.
    stored_name: String,
    database: DatabaseConnection,
    storage: Arc<dyn Storage>,
}

impl SqlCatalog {
    pub(super) async fn connect(config: &CatalogConfig, storage: Arc<dyn Storage>) -> Result<Self> {
        let given = ["catalog-name", "catalog_name"].iter().find_map(|key| config.properties.get(*key));
        let stored_name = given.unwrap_or(&config.name).trim().to_owned();
        Ok(SqlCatalog { name: config.name.clone(), stored_name, database: sql_uri::connect(config).await?, storage })
    }

    fn failed(&self, operation: &'static str) -> impl Fn(DbErr) -> Error {
        move |cause| Error::Catalog { operation, catalog: self.name.clone(), cause: cause.into() }
    }

    fn in_catalog(&self) -> Condition {
        Condition::all().add(Expr::col("catalog_name").eq(&self.stored_name))
    }

    fn row_of(&self, name: &TableName) -> Condition {
        self.in_catalog()
            .add(Expr::col("table_namespace").eq(&name.namespace))
            .add(Expr::col("table_name").eq(&name.table))
    }

    async fn tables_where(&self, condition: Condition) -> Result<Vec<(TableName, Option<String>)>> {
        let query = Query::select().column(Asterisk).from(TABLES).cond_where(condition).to_owned();
        let rows = self.database.query_all(&query).await.map_err(self.failed("read"))?;
        let read = |row: &QueryResult| {
            let name =
                TableName { namespace: row.try_get("", "table_namespace")?, table: row.try_get("", "table_name")? };
            Ok((name, row.try_get("", "metadata_location")?))
        };
        rows.iter().filter(|row| !is_view(row)).map(read).collect::<Result<_, DbErr>>().map_err(self.failed("read"))
    }

    async fn pointer(&self, name: &TableName) -> Result<Option<String>> {
        let rows = self.tables_where(self.row_of(name)).await?;
        // MySQL matches names in any letter case, which would give one table many names.
        Ok(rows.into_iter().find(|(stored, _)| stored == name).and_then(|(_, pointer)| pointer))
    }

    /// An empty result is more often a wrong name than an empty catalog, if the database holds others.
    async fn check_name(&self) -> Result<()> {
        let mut names = Vec::new();
        for table in [TABLES, "iceberg_namespace_properties"] {
            let query = Query::select().distinct().column("catalog_name").from(table).to_owned();
            let rows = self.database.query_all(&query).await.unwrap_or_default();
            names.extend(rows.iter().filter_map(|row| row.try_get::<String>("", "catalog_name").ok()));
        }
        match names.first() {
            Some(other) if !names.contains(&self.stored_name) => Err(Error::Unsupported(format!(
                "the database has no catalog named {}, but it has {}; set the property catalog-name to use that one",
                quote(&self.stored_name),
                quote(other)
            ))),
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl Catalog for SqlCatalog {
    async fn list_tables(&self) -> Result<Vec<Result<TableName>>> {
        let tables = self.tables_where(self.in_catalog()).await?;
        if tables.is_empty() {
            self.check_name().await?;
        }
        Ok(tables.into_iter().map(|(name, _)| Ok(name)).collect())
    }

    async fn load(&self, name: &TableName) -> Result<Table> {
        let pointer = self.pointer(name).await?;
        let pointer =
            pointer.ok_or_else(|| Error::NoSuchTable(format!("catalog {} has no table {name}", self.name)))?;
        let file = Place::parse(&pointer).ok_or_else(|| {
            Error::Unsupported(format!("the catalog gives table {name} the relative path {}", quote(&pointer)))
        })?;
        Table::read(self.storage.clone(), name.clone(), file, pointer).await
    }

    async fn is_head(&self, table: &Table) -> Result<bool> {
        Ok(self.pointer(&table.name).await?.is_some_and(|pointer| pointer == table.pointer))
    }

    async fn commit(&self, base: &Table, removal: &Removal, now_ms: i64) -> Result<Commit> {
        let next = next_metadata(base, removal, now_ms)?;
        let base_version = base.metadata_file.name().split('-').next().and_then(|digits| digits.parse::<u64>().ok());
        let version = base_version.map_or(0, |version| version.saturating_add(1));
        let pointer = format!("{}/{version:05}-{}{}", base.metadata_folder_spelling(), marked_uuid(), next.extension);
        let file = base.locate(&pointer)?;
        if !self.storage.create(&file, next.contents).await? {
            return Ok(Commit::Conflict);
        }
        let swap = Query::update()
            .table(TABLES)
            .value("metadata_location", pointer)
            .value("previous_metadata_location", &base.pointer)
            .cond_where(self.row_of(&base.name).add(Expr::col("metadata_location").eq(&base.pointer)))
            .to_owned();
        Ok(match self.database.execute(&swap).await {
            Ok(result) if result.rows_affected() > 0 => Commit::Applied,
            Ok(_) => {
                // Nothing can ever point at this draft. If it cannot be removed, it is an ordinary orphan.
                self.storage.delete(vec![file]).await;
                Commit::Conflict
            }
            Err(cause) => Commit::Unknown(self.failed("commit to")(cause)),
        })
    }
}

impl Table {
    pub fn is_written_by_icesweep(&self) -> bool {
        self.metadata_file.name().split('-').nth(1) == Some(MARK)
    }
}

fn marked_uuid() -> String {
    format!("{MARK}{}", &uuid::Uuid::new_v4().to_string()[MARK.len()..])
}

/// Schema version 0 has no `iceberg_type`, and in version 1 a null means a table.
fn is_view(row: &QueryResult) -> bool {
    row.try_get::<String>("", "iceberg_type").is_ok_and(|kind| !kind.eq_ignore_ascii_case("table"))
}
