//! Queues inspections, and locks one for its report.
//!
//! An inspection is a read of a lake that a worker makes for the coordinator, which never touches one: a discovery, a
//! look-up, a verification or an explanation.

use icesweep_proto::v1::{Errand as InspectionKind, Lease};
use icesweep_settings::Properties;
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, ConnectionTrait, DatabaseTransaction, EntityTrait, QueryFilter, QuerySelect};

use crate::db::clock;
use crate::db::entity::inspection;
use crate::db::pool::Db;
use crate::db::write::insert;
use crate::error::{Error, Result};
use crate::model::json::to_json;

pub(crate) struct NewInspection<'a> {
    pub inspection_id: i64,
    pub kind: InspectionKind,
    /// Catalog, namespace and table.
    pub address: (&'a str, &'a str, &'a str),
    pub settings: Properties,
    pub foreground_node: Option<String>,
}

pub(super) async fn add_in(database: &impl ConnectionTrait, new: &NewInspection<'_>, now: i64) -> Result<()> {
    let row = inspection::Model {
        inspection_id: new.inspection_id,
        kind: new.kind.as_str_name().to_owned(),
        catalog_name: new.address.0.to_owned(),
        db_name: new.address.1.to_owned(),
        table_name: new.address.2.to_owned(),
        settings: to_json(&new.settings),
        foreground_node: new.foreground_node.clone(),
        created_at: now,
        ..Default::default()
    };
    insert::<inspection::Entity>(database, vec![row]).await
}

pub(crate) async fn add(db: &Db, new: &NewInspection<'_>) -> Result<()> {
    add_in(&db.pool, new, clock::now(&db.pool).await?).await
}

/// The unfinished inspections of one foreground command, or of none.
pub(crate) fn open(foreground_node: Option<&str>) -> sea_orm::Select<inspection::Entity> {
    inspection::Entity::find().filter(inspection::Column::FinishedAt.is_null()).filter(match foreground_node {
        Some(node) => inspection::Column::ForegroundNode.eq(node),
        None => inspection::Column::ForegroundNode.is_null(),
    })
}

pub(crate) fn is_current(lease: Lease) -> Expr {
    inspection::Column::InspectionId
        .eq(lease.job_id)
        .and(inspection::Column::Attempt.eq(lease.attempt))
        .and(inspection::Column::FinishedAt.is_null())
}

pub(crate) async fn begin(db: &Db, lease: Lease) -> Result<(DatabaseTransaction, inspection::Model)> {
    let txn = db.begin().await?;
    let row = inspection::Entity::find().filter(is_current(lease)).lock_exclusive().one(&txn).await?;
    Ok((txn, row.filter(|_| lease.errand).ok_or(Error::StaleAttempt(lease.job_id, lease.attempt))?))
}
