//! The writes that a transaction saves up, so that many jobs cost as many statements as one.

use std::collections::{BTreeMap, BTreeSet};

use sea_orm::sea_query::{CaseStatement, Expr};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, IdenStatic, QueryFilter};

use crate::db::entity::{attempt, process};
use crate::error::Result;

#[derive(Default)]
pub(crate) struct Pending {
    /// By column, then by process.
    values: BTreeMap<&'static str, (process::Column, BTreeMap<i64, Expr>)>,
    /// The processes whose attempt of this number ended with this outcome and message.
    attempts: BTreeMap<(i32, &'static str, String), Vec<i64>>,
}

impl Pending {
    pub(crate) fn set(&mut self, process_id: i64, column: process::Column, value: Expr) {
        self.values.entry(column.as_str()).or_insert((column, BTreeMap::new())).1.insert(process_id, value);
    }

    pub(crate) fn end_attempt(&mut self, process_id: i64, attempt: i32, outcome: &'static str, message: String) {
        self.attempts.entry((attempt, outcome, message)).or_default().push(process_id);
    }

    pub(crate) async fn write(self, database: &impl ConnectionTrait, now: i64) -> Result<()> {
        for ((number, outcome, message), process_ids) in self.attempts {
            (attempt::Entity::update_many().col_expr(attempt::Column::EndedAt, Expr::val(now)))
                .col_expr(attempt::Column::Outcome, Expr::val(outcome))
                .col_expr(attempt::Column::Message, Expr::val(message))
                .filter(attempt::Column::ProcessId.is_in(process_ids))
                .filter(attempt::Column::Attempt.eq(number))
                .exec(database)
                .await?;
        }
        let ids: BTreeSet<i64> = self.values.values().flat_map(|(_, values)| values.keys().copied()).collect();
        if !ids.is_empty() {
            let mut update = process::Entity::update_many();
            for (column, values) in self.values.into_values() {
                update = update.col_expr(column, by_process(column, values, ids.len()));
            }
            update.filter(process::Column::ProcessId.is_in(ids)).exec(database).await?;
        }
        Ok(())
    }
}

fn by_process(column: process::Column, values: BTreeMap<i64, Expr>, rows: usize) -> Expr {
    let shared =
        values.values().next().filter(|first| values.len() == rows && values.values().all(|value| value == *first));
    if let Some(value) = shared {
        return value.clone();
    }
    let cases = values
        .into_iter()
        .fold(CaseStatement::new(), |cases, (id, value)| cases.case(process::Column::ProcessId.eq(id), value));
    cases.finally(Expr::col(column)).into()
}
