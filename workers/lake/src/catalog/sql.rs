//! The `iceberg_tables` table that Java's JdbcCatalog and PyIceberg's SqlCatalog share, in both schema versions.

use async_trait::async_trait;
use icesweep_settings::quote;
use sea_orm::sea_query::{Asterisk, Condition, Expr, ExprTrait, Order, Query};
use sea_orm::{ConnectionTrait, DatabaseConnection, DbErr, QueryResult};

use super::pointers::Pointers;
use super::{CatalogConfig, Commit, Listing, sql_uri};
use crate::{Error, Result, Table, TableName};

const TABLES: &str = "iceberg_tables";
const PAGE: u64 = 1_000;

pub(super) struct Sql {
    name: String,
    /// The value of the `catalog_name` column.
    stored_name: String,
    database: DatabaseConnection,
}

struct Row {
    name: TableName,
    pointer: Option<String>,
    is_view: bool,
}

impl Sql {
    pub(super) async fn connect(config: &CatalogConfig) -> Result<Self> {
        let given = ["catalog-name", "catalog_name"].iter().find_map(|key| config.properties.get(*key));
        let stored_name = given.unwrap_or(&config.name).trim().to_owned();
        Ok(Sql { name: config.name.clone(), stored_name, database: sql_uri::connect(config).await? })
    }

    fn in_catalog(&self) -> Condition {
        Condition::all().add(Expr::col("catalog_name").eq(&self.stored_name))
    }

    fn row_of(&self, name: &TableName) -> Condition {
        self.in_catalog()
            .add(Expr::col("table_namespace").eq(&name.namespace))
            .add(Expr::col("table_name").eq(&name.table))
    }

    /// One page, in the order of the table's key.
    async fn rows_where(&self, condition: Condition) -> Result<Vec<Row>> {
        let mut query = Query::select();
        query.column(Asterisk).from(TABLES).cond_where(condition).limit(PAGE);
        query.order_by("table_namespace", Order::Asc).order_by("table_name", Order::Asc);
        let failed = Error::of_catalog::<DbErr>(&self.name, "read");
        let read = |row: &QueryResult| {
            let name =
                TableName { namespace: row.try_get("", "table_namespace")?, table: row.try_get("", "table_name")? };
            Ok(Row { name, pointer: row.try_get("", "metadata_location")?, is_view: is_view(row) })
        };
        self.database.query_all(&query).await.and_then(|rows| rows.iter().map(read).collect()).map_err(failed)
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
impl Pointers for Sql {
    async fn list(&self, listing: &Listing) -> Result<()> {
        let mut rows = self.rows_where(self.in_catalog()).await?;
        if rows.is_empty() {
            self.check_name().await?;
        }
        while let Some(last) = rows.last() {
            for Row { name, pointer, .. } in rows.iter().filter(|row| !row.is_view) {
                listing.table(&name.namespace, &name.table, pointer.as_deref().unwrap_or_default()).await;
            }
            let key = Expr::tuple([Expr::col("table_namespace"), Expr::col("table_name")]);
            let is_later = key.gt(Expr::tuple([Expr::val(&last.name.namespace), Expr::val(&last.name.table)]));
            rows = self.rows_where(self.in_catalog().add(is_later)).await?;
        }
        Ok(())
    }

    async fn pointer(&self, name: &TableName) -> Result<Option<String>> {
        let rows = self.rows_where(self.row_of(name)).await?;
        // MySQL matches names in any letter case, which would give one table many names.
        Ok(rows.into_iter().find(|row| row.name == *name && !row.is_view).and_then(|row| row.pointer))
    }

    async fn swap(&self, base: &Table, next: &str) -> Result<Commit> {
        let swap = Query::update()
            .table(TABLES)
            .value("metadata_location", next)
            .value("previous_metadata_location", &base.pointer)
            .cond_where(self.row_of(&base.name).add(Expr::col("metadata_location").eq(&base.pointer)))
            .to_owned();
        Ok(match self.database.execute(&swap).await {
            Ok(result) if result.rows_affected() > 0 => Commit::Applied,
            Ok(_) => Commit::Conflict,
            Err(cause) => Commit::Unknown(Error::of_catalog(&self.name, "commit to")(cause)),
        })
    }
}

/// Schema version 0 has no `iceberg_type`, and in version 1 a null means a table.
fn is_view(row: &QueryResult) -> bool {
    row.try_get::<String>("", "iceberg_type").is_ok_and(|kind| !kind.eq_ignore_ascii_case("table"))
}
