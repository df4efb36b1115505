//! The calls about catalogs, tables and policies.

use icesweep_proto::v1::Errand as InspectionKind;
use icesweep_proto::v1::catalog_service_server::CatalogService;
use icesweep_proto::v1::errand_result::Result as Answer;
use icesweep_proto::v1::*;
use icesweep_settings::Properties;
use pbjson_types::Empty;
use tonic::{Request, Response};

use crate::api::checks::{checked_settings, given};
use crate::api::gate::{Caller, Rank};
use crate::api::grpc::state::{Api, Reply};
use crate::api::paging::{self, PageSize};
use crate::api::views;
use crate::db::queries::{self, estimates, search};
use crate::error::Error;
use crate::inventory::{catalog_check, catalogs};
use crate::model::names::PATH_CATALOG;

const MAX_SEARCH_BYTES: usize = 512;

#[tonic::async_trait]
impl CatalogService for Api {
    async fn create_catalog(&self, request: Request<CreateCatalogRequest>) -> Reply<Catalog> {
        let catalog = catalog_check::checked(request.into_inner().catalog.unwrap_or_default())?;
        let is_new = catalogs::add(&self.db, &catalog).await?;
        let discovered = self.discover(&catalog.name).await;
        if is_new && matches!(discovered, Err(Error::Precondition(_) | Error::NotFound(_))) {
            match queries::catalogs::get(&self.db, &catalog.name).await {
                // Its `sync_error` names the part that could not be listed.
                Ok(row) if row.confirmed => return Ok(Response::new(views::catalogs::describe(&self.db, row).await?)),
                _ => catalogs::remove(&self.db, &catalog.name).await?,
            }
        }
        Ok(Response::new(discovered?))
    }

    async fn list_catalogs(&self, request: Request<ListCatalogsRequest>) -> Reply<ListCatalogsResponse> {
        let page = PageSize::new(request.get_ref().page_size)?;
        let after: String = paging::key(&request.get_ref().page_token)?.unwrap_or_default();
        let mut rows = queries::catalogs::list(&self.db, &after, Some(page.limit())).await?;
        let next_page_token = page.cut(&mut rows, |last| last.name.clone());
        let mut catalogs = Vec::new();
        for row in rows {
            catalogs.push(views::catalogs::describe(&self.db, row).await?);
        }
        Ok(Response::new(ListCatalogsResponse { catalogs, next_page_token }))
    }

    async fn sync_catalog(&self, request: Request<SyncCatalogRequest>) -> Reply<Catalog> {
        Ok(Response::new(self.discover(&queries::catalogs::get(&self.db, &request.get_ref().name).await?.name).await?))
    }

    async fn delete_catalog(&self, request: Request<DeleteCatalogRequest>) -> Reply<Empty> {
        let row = queries::catalogs::get(&self.db, &request.get_ref().name).await?;
        if row.declared && self.has_config_file {
            return Err(Error::Precondition(format!(
                "catalog {} comes from the --config file; remove it there",
                row.name
            ))
            .into());
        }
        catalogs::remove(&self.db, &row.name).await?;
        Ok(Response::new(Empty {}))
    }

    async fn list_tables(&self, request: Request<ListTablesRequest>) -> Reply<ListTablesResponse> {
        let request = request.into_inner();
        let page = PageSize::new(request.page_size)?;
        let catalog = match given(&request.catalog) {
            Some(name) => Some(queries::catalogs::get(&self.db, name).await?.name),
            None => None,
        };
        let after = paging::key(&request.page_token)?.unwrap_or(i64::MIN);
        if request.search.len() > MAX_SEARCH_BYTES || request.search.contains('\0') {
            return Err(
                Error::Invalid(format!("a search must be at most {MAX_SEARCH_BYTES} bytes, with no NUL")).into()
            );
        }
        let tables = search::search_tables(&self.db, catalog.as_deref(), &request.search, after, page.limit()).await?;
        let mut tables = views::tables::describe(&self.db, tables).await?;
        let next_page_token = page.cut(&mut tables, |last| last.table_id.to_string());
        Ok(Response::new(ListTablesResponse { tables, next_page_token }))
    }

    async fn get_table(&self, request: Request<GetTableRequest>) -> Reply<Table> {
        let mut table = self.resolve_table(&request.get_ref().table).await?;
        // No discovery keeps a path's row fresh.
        if table.address().0 == PATH_CATALOG {
            table = self.look_again(&table).await?;
        }
        Ok(Response::new(views::tables::describe(&self.db, vec![table]).await?.pop().unwrap_or_default()))
    }

    async fn verify_table(&self, request: Request<VerifyTableRequest>) -> Reply<VerifyTableResponse> {
        let table = self.resolve_table(&request.get_ref().table).await?;
        match self.run_inspection(InspectionKind::Verify, table.address(), Properties::new()).await?.result {
            Some(Answer::Verification(verification)) => Ok(Response::new(verification)),
            _ => Err(Error::Internal("the worker sent no verification").into()),
        }
    }

    async fn explain_table(&self, request: Request<ExplainTableRequest>) -> Reply<ExplainTableResponse> {
        let settings = checked_settings(&request.get_ref().settings)?;
        // Rate limits are shared with the worker's other jobs.
        if let Some(name) = settings.keys().find(|name| name.starts_with("storage.") || name.starts_with("discovery."))
        {
            Caller::current()?.needs(Rank::Operator, &format!("setting {name}"))?;
        }
        let table = self.resolve_table(&request.get_ref().table).await?;
        let is_hypothetical = !settings.is_empty();
        match self.run_inspection(InspectionKind::Explain, table.address(), settings).await?.result {
            Some(Answer::Explanation(explanation)) => {
                if !is_hypothetical {
                    estimates::note_explanation(&self.db, table.id(), explanation.reclaimable_bytes).await?;
                }
                Ok(Response::new(explanation))
            }
            _ => Err(Error::Internal("the worker sent no explanation").into()),
        }
    }

    async fn set_policy(&self, request: Request<SetPolicyRequest>) -> Reply<Policy> {
        Ok(Response::new(self.set(request.into_inner()).await?))
    }

    async fn unset_policy(&self, request: Request<UnsetPolicyRequest>) -> Reply<Policy> {
        Ok(Response::new(self.unset(request.into_inner()).await?))
    }

    async fn list_policies(&self, request: Request<ListPoliciesRequest>) -> Reply<ListPoliciesResponse> {
        Ok(Response::new(self.policies(request.into_inner()).await?))
    }

    async fn get_effective_settings(&self, request: Request<GetEffectiveSettingsRequest>) -> Reply<EffectiveSettings> {
        Ok(Response::new(self.effective(request.get_ref()).await?))
    }
}
