//! Policies, and from what a user calls a policy's target to its row.

use icesweep_proto::v1::effective_settings::Setting;
use icesweep_proto::v1::{
    EffectiveSettings, GetEffectiveSettingsRequest, ListPoliciesRequest, ListPoliciesResponse, Policy,
    SetPolicyRequest, UnsetPolicyRequest,
};
use icesweep_settings::names::is_amoro_machinery;
use icesweep_settings::{Effective, Properties, Settings, check_name, check_policy};

use crate::api::checks::checked_settings;
use crate::api::gate::Caller;
use crate::api::grpc::state::Api;
use crate::api::paging::{self, PageSize};
use crate::cluster::notifier::Topic;
use crate::db::queries::tables::KnownTable;
use crate::db::queries::{self, catalogs, search};
use crate::error::{Error, Result};
use crate::model::names::{PATH_CATALOG, as_path};
use crate::model::policy::Target;
use crate::scheduler::policies::{self, parse_target};
use crate::scheduler::rules;

pub(super) enum Subject {
    /// A catalog as it is registered, and a namespace or nothing.
    Many(String, String),
    One(Box<KnownTable>),
}

impl Subject {
    pub(super) fn target(&self) -> Target {
        match self {
            Subject::Many(catalog, namespace) => Target::new((catalog, namespace, "")),
            Subject::One(table) => Target::new(table.address()),
        }
    }

    fn policy_target(&self) -> Result<Target> {
        Some(self.target()).filter(|target| target.catalog != PATH_CATALOG).ok_or_else(|| {
            Error::Invalid("a table needs a catalog to have a policy; use its properties, or --set".to_owned())
        })
    }
}

impl Api {
    pub(super) async fn set(&self, request: SetPolicyRequest) -> Result<Policy> {
        let given = checked_settings(&request.settings)?;
        if given.is_empty() && !request.amoro_defaults {
            return Err(Error::Invalid("a policy needs at least one setting".to_owned()));
        }
        let subject = self.subject(&request.target).await?;
        let target = subject.policy_target()?;
        let mut settings = Properties::new();
        if request.amoro_defaults {
            settings = self.in_force(&subject, &given).await?.1.missing_amoro_defaults();
        }
        settings.extend(given);
        check_policy(&settings, target.is_catalog())?;
        self.edit(&target, |stored| stored.extend(settings)).await
    }

    pub(super) async fn unset(&self, request: UnsetPolicyRequest) -> Result<Policy> {
        let mut names = Vec::new();
        for name in &request.names {
            let known = if is_amoro_machinery(name) { name.trim() } else { check_name(name)?.name };
            names.push(known.to_ascii_lowercase());
        }
        if names.is_empty() && !request.all {
            return Err(Error::Invalid("name the settings to unset, or all".to_owned()));
        }
        // A policy outlasts its table and its catalog.
        let target = match parse_target(&request.target) {
            Ok(spelled) if queries::policies::exists(&self.db, &spelled).await? => spelled,
            _ => self.subject(&request.target).await?.policy_target()?,
        };
        self.edit(&target, |stored| stored.retain(|name, _| !request.all && !names.contains(name))).await
    }

    pub(super) async fn policies(&self, request: ListPoliciesRequest) -> Result<ListPoliciesResponse> {
        let page = PageSize::new(request.page_size)?;
        let after = paging::triple(&request.page_token)?.map(|[catalog, namespace, table]| Target {
            catalog,
            namespace,
            table,
        });
        let mut rows = queries::policies::list(&self.db, after, page.limit()).await?;
        let next_page_token =
            page.cut(&mut rows, |(last, _)| serde_json::json!([last.catalog, last.namespace, last.table]).to_string());
        Ok(ListPoliciesResponse {
            policies: rows.into_iter().map(|(_, policy)| policy.into()).collect(),
            next_page_token,
        })
    }

    pub(super) async fn effective(&self, request: &GetEffectiveSettingsRequest) -> Result<EffectiveSettings> {
        let subject = match self.subject(&request.target).await? {
            Subject::One(table) if request.fresh => Subject::One(Box::new(self.look_again(&table).await?)),
            subject => subject,
        };
        let (target, settings) = self.in_force(&subject, &Properties::new()).await?;
        let describe = |Effective { name, value, source }| Setting { name: name.to_owned(), value, source };
        Ok(EffectiveSettings { target, settings: settings.effective().into_iter().map(describe).collect() })
    }

    async fn edit(&self, target: &Target, edit: impl FnOnce(&mut Properties)) -> Result<Policy> {
        let policy = policies::edit(&self.db, target, !self.has_config_file, edit).await?;
        tracing::info!(target = policy.target, by = Caller::current()?.name, "policy changed");
        self.notifier.wake(Topic::Work);
        Ok(policy.into())
    }

    /// The subject's name, and its settings with `run` on top.
    async fn in_force(&self, subject: &Subject, run: &Properties) -> Result<(String, Settings)> {
        Ok(match subject {
            Subject::Many(catalog, namespace) => {
                (subject.target().to_string(), rules::settings_at(&self.db, catalog, namespace, run).await?)
            }
            Subject::One(table) => {
                // Discovery keeps a table fresh only on a server, and a path never.
                let is_stale = self.foreground_node().is_some() || table.address().0 == PATH_CATALOG;
                let table = if is_stale { self.look_again(table).await? } else { KnownTable::clone(table) };
                (table.name(), rules::settings_of(&self.db, &[table], run).await?.pop().unwrap_or_default())
            }
        })
    }

    async fn subject(&self, text: &str) -> Result<Subject> {
        if as_path(text.trim()).is_some() {
            return self.table_or_namespace(text).await;
        }
        let spelled = parse_target(text)?;
        if !spelled.is_catalog() && !text.trim().ends_with(".*") {
            return self.table_or_namespace(text).await;
        }
        let catalog = catalogs::get(&self.db, &spelled.catalog).await?.name;
        let known = search::namespace_like(&self.db, &catalog, &spelled.namespace).await?;
        Ok(Subject::Many(catalog, known.unwrap_or(spelled.namespace)))
    }

    /// Where a table and a namespace share a name, the table is meant.
    pub(super) async fn table_or_namespace(&self, text: &str) -> Result<Subject> {
        let missing = match self.resolve_table(text).await {
            Err(missing @ Error::NotFound(_)) => missing,
            found => return Ok(Subject::One(Box::new(found?))),
        };
        let (catalog, rest) = text.trim().split_once('.').unwrap_or_default();
        let catalog = catalogs::get(&self.db, catalog).await?.name;
        search::namespace_like(&self.db, &catalog, rest)
            .await?
            .map(|namespace| Subject::Many(catalog, namespace))
            .ok_or(missing)
    }
}
