//! The calls about the cluster: its status, its overview, and pauses.

use icesweep_proto::v1::cluster_service_server::ClusterService;
use icesweep_proto::v1::*;
use tonic::{Request, Response};

use crate::api::checks::given;
use crate::api::grpc::state::{Api, Reply};
use crate::api::{gate, views};
use crate::cluster::notifier::Topic;
use crate::db::queries::catalogs;
use crate::error::{Error, Result};
use crate::scheduler::pauses::{self, Scope};

#[tonic::async_trait]
impl ClusterService for Api {
    async fn get_cluster_status(&self, _: Request<GetClusterStatusRequest>) -> Reply<ClusterStatus> {
        Ok(Response::new(views::cluster::status(&self.db).await?))
    }

    async fn get_overview(&self, _: Request<GetOverviewRequest>) -> Reply<Overview> {
        Ok(Response::new(views::overview::read(&self.db).await?))
    }

    async fn get_caller(&self, _: Request<GetCallerRequest>) -> Reply<Caller> {
        let gate::Caller { name, rank, .. } = gate::Caller::current()?;
        Ok(Response::new(Caller { name, role: rank.name().to_owned() }))
    }

    async fn pause_cluster(&self, request: Request<PauseClusterRequest>) -> Reply<ClusterStatus> {
        let PauseClusterRequest { catalog, table, reason } = request.into_inner();
        let scope = self.scope(&catalog, &table).await?;
        pauses::pause(&self.db, &scope, reason.trim()).await?;
        tracing::info!(%scope, by = gate::Caller::current()?.name, "paused");
        Ok(Response::new(views::cluster::status(&self.db).await?))
    }

    async fn resume_cluster(&self, request: Request<ResumeClusterRequest>) -> Reply<ClusterStatus> {
        let ResumeClusterRequest { catalog, table } = request.into_inner();
        let scope = self.scope(&catalog, &table).await?;
        pauses::resume(&self.db, &scope).await?;
        self.notifier.wake(Topic::Work);
        tracing::info!(%scope, by = gate::Caller::current()?.name, "resumed");
        Ok(Response::new(views::cluster::status(&self.db).await?))
    }
}

impl Api {
    async fn scope(&self, catalog: &str, table: &str) -> Result<Scope> {
        match (given(catalog), given(table)) {
            (None, None) => Ok(Scope::Everything),
            (Some(catalog), None) => {
                let scope = Scope::Catalog(catalog.to_owned());
                // A pause outlasts its catalog's removal.
                if !pauses::is_paused(&self.db, &scope).await? {
                    catalogs::get(&self.db, catalog).await?;
                }
                Ok(scope)
            }
            (None, Some(table)) => Ok(Scope::Table(self.recorded_table(table).await?.id())),
            (Some(_), Some(_)) => Err(Error::Invalid("name a catalog or a table, not both".to_owned())),
        }
    }
}
