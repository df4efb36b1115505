//! A catalog, without its secrets.

use icesweep_proto::time::timestamp;
use icesweep_proto::v1::Catalog;
use icesweep_runtime::text::{redact_uri, redact_value};
use sea_orm::PaginatorTrait;
use sea_orm::sea_query::Condition;

use crate::db::entity::catalog;
use crate::db::pool::Db;
use crate::db::queries::tables;
use crate::error::Result;
use crate::inventory::catalogs;

pub(crate) async fn describe(db: &Db, row: catalog::Model) -> Result<Catalog> {
    let secret = catalogs::with_secrets(&row);
    Ok(Catalog {
        uri: redact_uri(&secret.uri),
        warehouse: redact_uri(&secret.warehouse),
        properties: secret.properties.iter().map(|(name, value)| (name.clone(), redact_value(name, value))).collect(),
        table_count: tables::present(Some(&row.name), Condition::all()).count(&db.pool).await? as i64,
        sync_time: row.synced_at.map(timestamp),
        sync_error: row.sync_error.unwrap_or_default(),
        ..secret
    })
}
