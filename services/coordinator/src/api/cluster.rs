use icesweep_proto::v1::cluster_service_server::ClusterService;
use icesweep_proto::v1::*;
use tonic::{Request, Response};

use super::{Api, Reply, given};
use crate::error::{Error, Result};
use crate::gate;
use crate::store::Scope;
use crate::wakes::Topic;

#[tonic::async_trait]
impl ClusterService for Api {
    async fn get_cluster_status(&self, _: Request<GetClusterStatusRequest>) -> Reply<ClusterStatus> {
        Ok(Response::new(self.store.cluster_status().await?))
    }

    async fn get_overview(&self, _: Request<GetOverviewRequest>) -> Reply<Overview> {
        Ok(Response::new(self.store.overview().await?))
    }

    async fn get_caller(&self, _: Request<GetCallerRequest>) -> Reply<Caller> {
        let gate::Caller { name, rank, .. } = gate::Caller::current()?;
        Ok(Response::new(Caller { name, role: rank.name().to_owned() }))
    }

    async fn pause_cluster(&self, request: Request<PauseClusterRequest>) -> Reply<ClusterStatus> {
        let PauseClusterRequest { catalog, table, reason } = request.into_inner();
        let scope = self.scope(&catalog, &table).await?;
        self.store.pause(&scope, reason.trim()).await?;
        tracing::info!(%scope, by = gate::Caller::current()?.name, "paused");
        Ok(Response::new(self.store.cluster_status().await?))
    }

    async fn resume_cluster(&self, request: Request<ResumeClusterRequest>) -> Reply<ClusterStatus> {
        let ResumeClusterRequest { catalog, table } = request.into_inner();
        let scope = self.scope(&catalog, &table).await?;
        self.store.resume(&scope).await?;
        self.wakes.wake(Topic::Work);
        tracing::info!(%scope, by = gate::Caller::current()?.name, "resumed");
        Ok(Response::new(self.store.cluster_status().await?))
    }
}

impl Api {
    async fn scope(&self, catalog: &str, table: &str) -> Result<Scope> {
        match (given(catalog), given(table)) {
            (None, None) => Ok(Scope::Everything),
            (Some(catalog), None) => {
                let scope = Scope::Catalog(catalog.to_owned());
                // A pause outlasts its catalog's removal.
                if !self.store.is_paused(&scope).await? {
                    self.store.catalog(catalog).await?;
                }
                Ok(scope)
            }
            (None, Some(table)) => Ok(Scope::Table(self.recorded_table(table).await?.id())),
            (Some(_), Some(_)) => Err(Error::Invalid("name a catalog or a table, not both".to_owned())),
        }
    }
}
