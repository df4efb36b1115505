//! Runs over a namespace or a pattern, and `all`.

use icesweep_proto::v1::batch_submit_processes_response::Refusal;
use icesweep_proto::v1::{BatchSubmitProcessesRequest, BatchSubmitProcessesResponse};
use icesweep_settings::{Action, Patterns, digest, quote};

use crate::api::checks::{checked_id, checked_settings};
use crate::api::grpc::policy::Subject;
use crate::api::grpc::state::Api;
use crate::api::grpc::submit::asked_action;
use crate::api::paging::{self, PageSize};
use crate::api::views;
use crate::db::queries::tables::KnownTable;
use crate::db::queries::{catalogs, search};
use crate::error::{Error, Result};
use crate::model::names::as_path;
use crate::model::parameters::Parameters;
use crate::scheduler::rules;

const TABLES_AT_ONCE: u64 = 1_000;
const MAX_PATTERN_BYTES: usize = 4_096;

impl Api {
    pub(super) async fn submit_many(
        &self,
        request: BatchSubmitProcessesRequest,
    ) -> Result<BatchSubmitProcessesResponse> {
        let is_all = request.action.trim().eq_ignore_ascii_case("all");
        let action = (!is_all).then(|| asked_action(&request.action, request.dry_run)).transpose()?;
        let settings = checked_settings(&request.settings)?;
        let request_id = checked_id("request_id", &request.request_id)?;
        let (page, after) = (PageSize::new(request.page_size)?, paging::key(&request.page_token)?);
        // `all` goes by the tables' properties, and without a server nothing else discovers new tables.
        let must_refresh = after.is_none() && (is_all || self.foreground_node().is_some());
        let mut tables = self.select(request.tables.trim(), after.unwrap_or(i64::MIN), page, must_refresh).await?;
        if tables.is_empty() && after.is_none() {
            return Err(Error::NotFound(format!(
                "no table matches {}; `icesweep table list` shows those that are known",
                quote(request.tables.trim())
            )));
        }
        let next_page_token = page.cut(&mut tables, |last| last.id().to_string());

        let (mut ids, mut refusals) = (Vec::new(), Vec::new());
        for (table, in_force) in tables.iter().zip(rules::settings_of(&self.db, &tables, &settings).await?) {
            let actions: Vec<Action> = match action.map_or_else(|| in_force.configured_actions(), |one| Ok(vec![one])) {
                Ok(actions) => actions,
                Err(error) => {
                    refusals.push(Refusal { table: table.name(), reason: error.to_string() });
                    continue;
                }
            };
            for action in actions {
                let parameters =
                    Parameters { settings: settings.clone(), dry_run: request.dry_run, ..Parameters::of(action) };
                let own_id = request_id.map(|id| digest(&format!("{id} {} {action}", table.id())));
                match self.queue(table.id(), parameters, own_id.as_deref()).await {
                    Err(Error::Precondition(reason)) => {
                        refusals.push(Refusal { table: table.name(), reason });
                        break;
                    }
                    queued => ids.push(queued?),
                }
            }
        }
        Ok(BatchSubmitProcessesResponse {
            processes: views::processes::get_many(&self.db, ids).await?,
            refusals,
            next_page_token,
        })
    }

    /// At least as many as the page's limit, unless there are no more.
    async fn select(&self, text: &str, after_id: i64, page: PageSize, must_refresh: bool) -> Result<Vec<KnownTable>> {
        let pattern = text.split_once('.').filter(|(_, rest)| as_path(text).is_none() && Patterns::has_wildcard(rest));
        let Some((catalog, pattern)) = pattern else {
            return match self.table_or_namespace(text).await? {
                Subject::One(table) if must_refresh => Ok(vec![self.look_again(&table).await?]),
                Subject::One(table) => Ok(Vec::from_iter(Some(*table).filter(|table| table.id() > after_id))),
                Subject::Many(catalog, namespace) => {
                    let target = Subject::Many(catalog.clone(), namespace).target();
                    self.scan(&catalog, after_id, page, must_refresh, |namespace, table| {
                        target.covers(namespace, table)
                    })
                    .await
                }
            };
        };
        if pattern.len() > MAX_PATTERN_BYTES || pattern.contains('\0') {
            return Err(Error::Invalid(format!("a pattern must be at most {MAX_PATTERN_BYTES} bytes, with no NUL")));
        }
        let catalog = catalogs::get(&self.db, catalog).await?.name;
        // A name that only looks like a pattern means that one table.
        let literal = self.exactly(&catalog, pattern, true).await?.map(|table| table.identifier);
        let patterns = match &literal {
            Some(_) => Patterns::default(),
            None => {
                Patterns::parse(pattern).map_err(|expected| Error::Invalid(format!("{}: {expected}", quote(text))))?
            }
        };
        let matches = |namespace: &str, table: &str| match &literal {
            Some(literal) => (literal.db_name.as_str(), literal.table_name.as_str()) == (namespace, table),
            None => patterns.matches(format!("{namespace}.{table}").trim_start_matches('.')),
        };
        self.scan(&catalog, after_id, page, must_refresh, matches).await
    }

    async fn scan(
        &self,
        catalog: &str,
        mut after_id: i64,
        page: PageSize,
        must_refresh: bool,
        matches: impl Fn(&str, &str) -> bool,
    ) -> Result<Vec<KnownTable>> {
        if must_refresh {
            match self.discover(catalog).await {
                // One namespace that cannot be listed must not block the others for ever.
                Ok(_) | Err(Error::Precondition(_)) => {}
                Err(error) => return Err(error),
            }
        }
        let mut found = Vec::new();
        while (found.len() as u64) < page.limit() {
            let tables = search::tables_after(&self.db, Some(catalog), after_id, TABLES_AT_ONCE).await?;
            let Some(last) = tables.last() else { break };
            after_id = last.id();
            found.extend(
                tables.into_iter().filter(|table| matches(&table.identifier.db_name, &table.identifier.table_name)),
            );
        }
        Ok(found)
    }
}
