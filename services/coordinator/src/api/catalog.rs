use icesweep_proto::v1::catalog_service_server::CatalogService;
use icesweep_proto::v1::errand_result::Result as Answer;
use icesweep_proto::v1::*;
use icesweep_runtime::text::redact_uri;
use icesweep_settings::{Properties, check_catalog_properties, quote};
use pbjson_types::Empty;
use tonic::{Request, Response};

use super::paging::{self, PageSize};
use super::table_name::as_path;
use super::{Api, Reply, checked_settings, given};
use crate::error::{Error, Result};
use crate::gate::{Caller, Rank};
use crate::store::PATH_CATALOG;

const MAX_NAME_CHARS: usize = 64;
const MAX_SEARCH_BYTES: usize = 512;
const MAX_CATALOG_BYTES: usize = 64 << 10;

#[tonic::async_trait]
impl CatalogService for Api {
    async fn create_catalog(&self, request: Request<CreateCatalogRequest>) -> Reply<Catalog> {
        let catalog = checked(request.into_inner().catalog.unwrap_or_default())?;
        let is_new = self.store.add_catalog(&catalog).await?;
        let discovered = self.discover(&catalog.name).await;
        if is_new && matches!(discovered, Err(Error::Precondition(_) | Error::NotFound(_))) {
            match self.store.catalog(&catalog.name).await {
                // Its `sync_error` names the part that could not be listed.
                Ok(row) if row.confirmed => return Ok(Response::new(self.store.describe_catalog(row).await?)),
                _ => self.store.remove_catalog(&catalog.name).await?,
            }
        }
        Ok(Response::new(discovered?))
    }

    async fn list_catalogs(&self, request: Request<ListCatalogsRequest>) -> Reply<ListCatalogsResponse> {
        let page = PageSize::new(request.get_ref().page_size)?;
        let after: String = paging::key(&request.get_ref().page_token)?.unwrap_or_default();
        let mut rows = self.store.list_catalogs(&after, Some(page.limit())).await?;
        let next_page_token = page.cut(&mut rows, |last| last.name.clone());
        let mut catalogs = Vec::new();
        for row in rows {
            catalogs.push(self.store.describe_catalog(row).await?);
        }
        Ok(Response::new(ListCatalogsResponse { catalogs, next_page_token }))
    }

    async fn sync_catalog(&self, request: Request<SyncCatalogRequest>) -> Reply<Catalog> {
        Ok(Response::new(self.discover(&self.store.catalog(&request.get_ref().name).await?.name).await?))
    }

    async fn delete_catalog(&self, request: Request<DeleteCatalogRequest>) -> Reply<Empty> {
        let row = self.store.catalog(&request.get_ref().name).await?;
        if row.declared && self.has_config_file {
            return Err(Error::Precondition(format!(
                "catalog {} comes from the --config file; remove it there",
                row.name
            ))
            .into());
        }
        self.store.remove_catalog(&row.name).await?;
        Ok(Response::new(Empty {}))
    }

    async fn list_tables(&self, request: Request<ListTablesRequest>) -> Reply<ListTablesResponse> {
        let request = request.into_inner();
        let page = PageSize::new(request.page_size)?;
        let catalog = match given(&request.catalog) {
            Some(name) => Some(self.store.catalog(name).await?.name),
            None => None,
        };
        let after = paging::key(&request.page_token)?.unwrap_or(i64::MIN);
        if request.search.len() > MAX_SEARCH_BYTES || request.search.contains('\0') {
            return Err(
                Error::Invalid(format!("a search must be at most {MAX_SEARCH_BYTES} bytes, with no NUL")).into()
            );
        }
        let tables = self.store.search_tables(catalog.as_deref(), &request.search, after, page.limit()).await?;
        let mut tables = self.store.describe_tables(tables).await?;
        let next_page_token = page.cut(&mut tables, |last| last.table_id.to_string());
        Ok(Response::new(ListTablesResponse { tables, next_page_token }))
    }

    async fn get_table(&self, request: Request<GetTableRequest>) -> Reply<Table> {
        let mut table = self.resolve_table(&request.get_ref().table).await?;
        // No discovery keeps a path's row fresh.
        if table.address().0 == PATH_CATALOG {
            table = self.look_again(&table).await?;
        }
        Ok(Response::new(self.store.describe_tables(vec![table]).await?.pop().unwrap_or_default()))
    }

    async fn verify_table(&self, request: Request<VerifyTableRequest>) -> Reply<VerifyTableResponse> {
        let table = self.resolve_table(&request.get_ref().table).await?;
        match self.run_errand(Errand::Verify, table.address(), Properties::new()).await?.result {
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
        match self.run_errand(Errand::Explain, table.address(), settings).await?.result {
            Some(Answer::Explanation(explanation)) => {
                if !is_hypothetical {
                    self.store.note_explanation(table.id(), explanation.reclaimable_bytes).await?;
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

impl Api {
    pub(super) async fn discover(&self, name: &str) -> Result<Catalog> {
        self.run_errand(Errand::Discover, (name, "", ""), Properties::new()).await?;
        self.store.describe_catalog(self.store.catalog(name).await?).await
    }
}

/// The catalog as it is stored: tidied, complete for its type, and without output-only fields.
pub(crate) fn checked(catalog: Catalog) -> Result<Catalog> {
    let invalid = |problem: String| Err(Error::Invalid(problem));
    if prost::Message::encoded_len(&catalog) > MAX_CATALOG_BYTES
        || catalog.uri.contains('\0')
        || catalog.warehouse.contains('\0')
    {
        return invalid(format!("a catalog's details must be at most {MAX_CATALOG_BYTES} bytes, with no NUL"));
    }
    let name = catalog.name.trim();
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if !is_plain || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || name.len() > MAX_NAME_CHARS {
        return invalid(format!(
            "catalog name {} must be 1 to {MAX_NAME_CHARS} letters, digits, _ or -, and start with a letter or digit",
            quote(name)
        ));
    }
    let properties: Properties =
        catalog.properties.into_iter().map(|(key, value)| (key.trim().to_owned(), value)).collect();
    check_catalog_properties(&properties)?;
    let field = |value: &str, property: &str| {
        given(value).or(properties.get(property).map(|text| text.trim())).unwrap_or_default().to_owned()
    };
    let (uri, mut warehouse) = (field(&catalog.uri, "uri"), field(&catalog.warehouse, "warehouse"));

    let kind = match catalog.r#type.trim().to_ascii_lowercase().as_str() {
        "filesystem" | "hadoop" => {
            let Some(path) = as_path(&warehouse) else {
                return invalid(format!(
                    "a filesystem catalog needs an absolute path as its warehouse, not {}",
                    quote(&redact_uri(&warehouse))
                ));
            };
            warehouse = path;
            "filesystem"
        }
        "sql" | "jdbc" if uri.is_empty() => return invalid("a SQL catalog needs the URI of its database".to_owned()),
        "sql" | "jdbc" => "sql",
        kind @ ("rest" | "hive") if uri.is_empty() => {
            return invalid(format!("a {kind} catalog needs the URI of its server"));
        }
        "rest" => "rest",
        "hive" => "hive",
        "glue" => "glue",
        other => {
            return invalid(format!(
                "catalog type {} is not supported; the types are filesystem, sql, rest, glue and hive",
                quote(other)
            ));
        }
    };
    Ok(Catalog { name: name.to_owned(), r#type: kind.to_owned(), uri, warehouse, properties, ..Default::default() })
}
