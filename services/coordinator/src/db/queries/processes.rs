//! The rows of processes.

use icesweep_runtime::trace::SpanRef;
use icesweep_settings::Action;
use sea_orm::sea_query::{Expr, ExprTrait, Query};
use sea_orm::{ConnectionTrait, EntityTrait};

use crate::db::clock;
use crate::db::entity::process;
use crate::db::pool::Db;
use crate::error::{Error, Result};
use crate::model::json::to_json;
use crate::model::parameters::Parameters;
use crate::model::process::{NewProcess, Status, status_names};

impl process::Model {
    /// An error says why the row can never run.
    pub(crate) fn parameters(&self) -> Result<Parameters, String> {
        Parameters::parse(&self.process_type, self.process_parameters.as_deref())
    }

    pub(crate) fn is_rewrite(&self) -> bool {
        self.process_type.parse().is_ok_and(Action::is_rewrite)
    }

    pub(crate) fn callers_span(&self) -> Option<SpanRef> {
        SpanRef::parse(self.traceparent.as_deref()?)
    }

    pub(crate) fn span(&self) -> SpanRef {
        SpanRef::top(self.callers_span(), &format!("process {}", self.process_id))
    }
}

pub(crate) fn status_of(row: &process::Model) -> Status {
    Status::from_name(&row.status)
}

/// The names are in the statement's text, so that the planner knows how rare they are and which index holds them.
pub(crate) fn has_status(statuses: &[Status]) -> Expr {
    let names = status_names(statuses).map(|name| Expr::Constant(name.into()));
    Expr::col((process::Entity, process::Column::Status)).is_in(names)
}

pub(crate) async fn insert(database: &impl ConnectionTrait, new: &NewProcess, now: i64) -> Result<()> {
    use process::Column;

    let (columns, values): (Vec<Column>, Vec<Expr>) = [
        (Column::ProcessId, Expr::val(new.process_id)),
        (Column::TableId, Expr::val(new.table_id)),
        (Column::ExternalProcessIdentifier, Expr::val("")),
        (Column::Status, Expr::val(Status::Pending.name())),
        (Column::ProcessType, Expr::val(new.parameters.action.process_type())),
        (Column::CreateTime, clock::timestamp(database, now)),
        (Column::ProcessParameters, Expr::val(to_json(&new.parameters.to_properties()))),
        (Column::Summary, Expr::val("{}")),
        (Column::ReadyAt, Expr::val(now)),
        (Column::Scheduled, Expr::val(new.scheduled)),
        (Column::RequestId, Expr::val(new.request_id.clone())),
        (Column::Requester, Expr::val(new.requester.clone())),
        (Column::Traceparent, Expr::val(new.traceparent.clone())),
        (Column::ForegroundNode, Expr::val(new.foreground_node.clone())),
    ]
    .into_iter()
    .unzip();
    database.execute(Query::insert().into_table(process::Entity).columns(columns).values_panic(values)).await?;
    Ok(())
}

pub(crate) async fn get(db: &Db, process_id: i64) -> Result<process::Model> {
    let row = process::Entity::find_by_id(process_id).one(&db.pool).await?;
    row.ok_or_else(|| Error::NotFound(format!("there is no process {process_id}")))
}
