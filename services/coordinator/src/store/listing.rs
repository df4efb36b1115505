//! Pages of processes, newest first, in a time that grows with neither the history nor a backlog.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use icesweep_proto::v1::Process;
use icesweep_proto::v1::process::Status;
use sea_orm::sea_query::{Asterisk, Expr, ExprTrait, Query, UnionType};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait, Select};

use super::entity::process::Column::{self, CreateTime, ProcessId, ProcessType, TableId};
use super::entity::{identifier, process};
use super::table_tx::status_names;
use super::{Store, clock};
use crate::error::Result;

#[derive(Default)]
pub(crate) struct ProcessFilter {
    pub table_id: Option<i64>,
    pub catalog: Option<String>,
    pub process_type: Option<String>,
    pub statuses: Vec<Status>,
    pub since_ms: Option<i64>,
    /// The create time and id of the last process on the page before.
    pub after: Option<(i64, i64)>,
}

impl Store {
    pub(crate) async fn list_processes(&self, filter: ProcessFilter, limit: u64) -> Result<Vec<Process>> {
        // An index gives one status in order, so each has a query of its own. They are one statement, or a process
        // that changes its status meanwhile could be missed.
        let page = |status| {
            let rows = self.newest(&filter, status).limit(limit).into_query();
            Query::select().column(Asterisk).from_subquery(rows, "page").to_owned()
        };
        let mut names = status_names(&filter.statuses).collect::<BTreeSet<_>>().into_iter();
        let mut pages = page(names.next());
        pages.unions(names.map(|name| (UnionType::All, page(Some(name)))));
        let statement = self.database.get_database_backend().build(&pages);
        let mut rows = process::Entity::find().from_raw_sql(statement).all(&self.database).await?;
        rows.sort_by_key(|row| Reverse((row.create_time, row.process_id)));
        rows.truncate(limit as usize);
        self.describe(rows).await
    }

    fn newest(&self, filter: &ProcessFilter, status: Option<&str>) -> Select<process::Entity> {
        let at = |epoch_ms: i64| clock::timestamp(&self.database, epoch_ms);
        let mut values = [(Column::Status, status), (ProcessType, filter.process_type.as_deref())];
        if status == Some(Status::Success.as_str_name()) {
            values.reverse();
        }
        let mut query = process::Entity::find();
        for (rank, (column, value)) in
            values.iter().filter_map(|(column, value)| Some((*column, (*value)?))).enumerate()
        {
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
                query.filter(
                    TableId.in_subquery(tables.filter(identifier::Column::CatalogName.eq(catalog)).into_query()),
                )
            })
            .apply_if(filter.since_ms, |query, since| query.filter(Expr::col(CreateTime).gte(at(since))))
            .apply_if(filter.after, |query, (time, id)| {
                let is_earlier = Expr::col(CreateTime).lt(at(time)).or(ProcessId.lt(id));
                query.filter(Expr::col(CreateTime).lte(at(time)).and(is_earlier))
            })
            .order_by_desc(CreateTime)
            .order_by_desc(ProcessId)
    }
}
