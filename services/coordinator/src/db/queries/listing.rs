//! Pages of processes, newest first, in a time that grows with neither the history nor a backlog.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use sea_orm::sea_query::{Asterisk, Expr, ExprTrait, Query, UnionType};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait, Select};

use crate::db::clock;
use crate::db::entity::identifier;
use crate::db::entity::process::Column::{self, CreateTime, ProcessId, ProcessType, TableId};
use crate::db::entity::process::{self};
use crate::db::pool::Db;
use crate::error::Result;
use crate::model::process::{ProcessFilter, Status, status_names};

pub(crate) async fn list_processes(db: &Db, filter: ProcessFilter, limit: u64) -> Result<Vec<process::Model>> {
    // An index gives one status in order, so each has a query of its own. They are one statement, or a process
    // that changes its status meanwhile could be missed.
    let page = |status| {
        let rows = newest(db, &filter, status).limit(limit).into_query();
        Query::select().column(Asterisk).from_subquery(rows, "page").to_owned()
    };
    let mut names = status_names(&filter.statuses).collect::<BTreeSet<_>>().into_iter();
    let mut pages = page(names.next());
    pages.unions(names.map(|name| (UnionType::All, page(Some(name)))));
    let statement = db.pool.get_database_backend().build(&pages);
    let mut rows = process::Entity::find().from_raw_sql(statement).all(&db.pool).await?;
    rows.sort_by_key(|row| Reverse((row.create_time, row.process_id)));
    rows.truncate(limit as usize);
    Ok(rows)
}

fn newest(db: &Db, filter: &ProcessFilter, status: Option<&str>) -> Select<process::Entity> {
    let at = |epoch_ms: i64| clock::timestamp(&db.pool, epoch_ms);
    let mut values = [(Column::Status, status), (ProcessType, filter.process_type.as_deref())];
    if status == Some(Status::Success.name()) {
        values.reverse();
    }
    let mut query = process::Entity::find();
    for (rank, (column, value)) in values.iter().filter_map(|(column, value)| Some((*column, (*value)?))).enumerate() {
        // The value that is likely the rarest picks the index. Given as a list and sorted by, it keeps PostgreSQL
        // from the index by time, in which a backlog of other processes may come first.
        query = match (rank, filter.table_id) {
            (0, None) => query.filter(column.is_in([value, value])).order_by_desc(column),
            _ => query.filter(column.eq(value)),
        };
    }
    query
        .apply_if(filter.table_id, |query, id| query.filter(TableId.eq(id)))
        .apply_if(filter.catalog.as_ref(), |query, catalog| {
            let tables = identifier::Entity::find().select_only().column(identifier::Column::TableId);
            query.filter(TableId.in_subquery(tables.filter(identifier::Column::CatalogName.eq(catalog)).into_query()))
        })
        .apply_if(filter.since_ms, |query, since| query.filter(Expr::col(CreateTime).gte(at(since))))
        .apply_if(filter.after, |query, (time, id)| {
            let is_earlier = Expr::col(CreateTime).lt(at(time)).or(ProcessId.lt(id));
            query.filter(Expr::col(CreateTime).lte(at(time)).and(is_earlier))
        })
        .order_by_desc(CreateTime)
        .order_by_desc(ProcessId)
}
