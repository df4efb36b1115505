//! Leases on snowflake machine ids.
//!
//! A lease is a machine id with a range of timestamps. Each range starts where the id's last one ended, so two never
//! overlap, whatever any clock does and whoever is still alive.

use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder};

use crate::db::entity::machine;
use crate::db::pool::Db;
use crate::db::write::upsert;
use crate::error::{Error, Result};

const MACHINE_IDS: i32 = 1 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct IdRange {
    pub machine_id: u16,
    /// Timestamps must be greater than this.
    pub after_ms: i64,
    /// Timestamps must not be greater than this.
    pub until_ms: i64,
}

/// Reserves timestamps from before `now_ms` up to `until_ms`, on the machine id of `last` if that is still to be had.
pub(crate) async fn reserve_ids(
    db: &Db,
    node_id: &str,
    last: Option<IdRange>,
    now_ms: i64,
    until_ms: i64,
) -> Result<IdRange> {
    if let Some(last) = last
        && move_reservation(db, node_id, last.machine_id.into(), last.until_ms, until_ms).await?
    {
        return Ok(IdRange { until_ms, ..last });
    }
    loop {
        let rows = machine::Entity::find().order_by_asc(machine::Column::MachineId).all(&db.pool).await?;
        match rows.iter().find(|row| row.reserved_until < now_ms) {
            Some(free) if move_reservation(db, node_id, free.machine_id, free.reserved_until, until_ms).await? => {
                return Ok(IdRange { machine_id: free.machine_id as u16, after_ms: free.reserved_until, until_ms });
            }
            Some(_) => {}
            None if rows.len() as i32 >= MACHINE_IDS => {
                return Err(Error::Unavailable(
                    "every machine id is reserved; is this host's clock far behind?".to_owned(),
                ));
            }
            None => {
                let machine_id = rows.last().map_or(0, |row| row.machine_id + 1);
                upsert::<machine::Entity>(&db.pool, [machine::Model { machine_id, ..Default::default() }], []).await?;
            }
        }
    }
}

/// Gives back the part of a range that lies after `last_used_ms`. No id may be made from it afterwards.
pub(crate) async fn release_ids(db: &Db, node_id: &str, range: IdRange, last_used_ms: i64) -> Result<()> {
    let end = Ord::max(last_used_ms, range.after_ms);
    let row = machine::Column::MachineId.eq(range.machine_id).and(machine::Column::NodeId.eq(node_id));
    let release = machine::Entity::update_many().col_expr(machine::Column::ReservedUntil, Expr::val(end));
    Ok(release.filter(row.and(machine::Column::ReservedUntil.eq(range.until_ms))).exec(&db.pool).await.map(drop)?)
}

async fn move_reservation(db: &Db, node_id: &str, machine_id: i32, from_ms: i64, to_ms: i64) -> Result<bool> {
    let moved = (machine::Entity::update_many().col_expr(machine::Column::NodeId, Expr::val(node_id)))
        .col_expr(machine::Column::ReservedUntil, Expr::val(to_ms))
        .filter(machine::Column::MachineId.eq(machine_id).and(machine::Column::ReservedUntil.eq(from_ms)));
    Ok(moved.exec(&db.pool).await?.rows_affected > 0)
}
