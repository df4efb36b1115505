//! Starts and stops a coordinator.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use icesweep_runtime::probes;
use icesweep_settings::cause_chain;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tower::limit::GlobalConcurrencyLimitLayer;

use crate::config_file::ConfigFile;
use crate::context::Context;
use crate::ids::Ids;
use crate::options::{Config, Role};
use crate::ownership::{Holdings, Ownership};
use crate::store::Store;
use crate::wakes::{self, Wakes};
use crate::{api, reconcile};

/// Each idle worker holds one call open, so this is far above real use. It bounds memory under a flood.
const MAX_CALLS_AT_ONCE: usize = 20_000;
const STOP_PATIENCE: Duration = Duration::from_secs(3);

pub struct Coordinator {
    context: Arc<Context>,
    address: SocketAddr,
    redis: Option<redis::Client>,
    grpc: JoinHandle<Result<(), tonic::transport::Error>>,
    ownership: Option<JoinHandle<()>>,
    background: JoinSet<()>,
}

impl Coordinator {
    /// Returns once the database is ready and the API is being served.
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        let Config { node_id, role, database_url, redis_url, options } = config;
        let redis = redis_url.filter(|url| !url.trim().is_empty()).map(|url| redis::Client::open(url.trim()));
        let redis = redis.transpose().map_err(|_| anyhow::anyhow!("the Redis URL must look like redis://HOST:PORT"))?;
        let listener = probes::bind(options.listen).await?;
        let address = listener.local_addr()?;
        let store = Store::open(&database_url, options.buckets, options.timings()).await?;
        let (ids, stopping) = (Ids::new(&node_id, &store), CancellationToken::new());
        let mut config_file = options.config.clone().map(ConfigFile::new);
        if let Some(file) = &mut config_file {
            file.apply_if_changed(&store).await?;
        }
        let has_config_file = config_file.is_some();
        let context =
            Arc::new(Context { node_id, role, has_config_file, store, ids, wakes: Wakes::default(), stopping });

        let (health, health_service) = tonic_health::server::health_reporter();
        let mut background = JoinSet::new();
        let (mut ownership, mut holdings) = (None, None);
        if role == Role::Server {
            let (ready, is_ready) = watch::channel(false);
            let http_address = probes::serve(options.http_listen, is_ready, context.stopping.clone()).await?;
            let mut owner = Ownership::new(context.clone(), address.to_string());
            owner.step().await?;
            background.spawn(report_health(owner.holdings(), health, ready));
            holdings = Some(owner.holdings());
            ownership = Some(tokio::spawn(owner.run()));
            tracing::info!(node = context.node_id, grpc = %address, http = %http_address, "coordinator started");
        }
        background.spawn(reconcile::run(context.clone(), holdings));
        if let Some(file) = config_file {
            background.spawn(file.follow(context.clone()));
        }
        if let Some(client) = &redis {
            background.spawn(context.wakes.clone().relay(client.clone(), context.node_id.clone()));
        }

        let grpc = Server::builder()
            .http2_keepalive_interval(Some(Duration::from_secs(30)))
            .layer(GlobalConcurrencyLimitLayer::new(MAX_CALLS_AT_ONCE))
            .add_routes(api::routes(&context)?.add_service(health_service))
            .serve_with_incoming_shutdown(
                TcpIncoming::from(listener).with_nodelay(Some(true)),
                context.stopping.clone().cancelled_owned(),
            );
        Ok(Coordinator { context, address, redis, grpc: tokio::spawn(grpc), ownership, background })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Clears up at once after a node that is known to be dead: cancels its foreground runs, hands back its own
    /// worker's jobs and frees its buckets.
    pub async fn expel(&self, node_id: &str) -> anyhow::Result<()> {
        self.context.store.expel(node_id).await?;
        self.context.wakes.wake(wakes::Topic::Ownership);
        self.context.wakes.wake(wakes::Topic::Work);
        Ok(())
    }

    /// Releases the buckets, so that no peer waits out their leases, and lets calls in flight finish.
    pub async fn stop(mut self) {
        let context = &self.context;
        context.stopping.cancel();
        self.background.shutdown().await;
        let leave = async {
            if let Some(ownership) = self.ownership {
                // It must not renew what is about to be released.
                let _ = ownership.await;
                context.store.remove_node(&context.node_id).await?;
            }
            if let Some(client) = &self.redis {
                wakes::say_goodbye(client, &context.node_id).await;
            }
            let _ = timeout(STOP_PATIENCE / 10, self.grpc).await;
            context.ids.release().await?;
            context.store.close().await;
            Ok::<(), crate::error::Error>(())
        };
        match timeout(STOP_PATIENCE, leave).await {
            Ok(Ok(())) => tracing::info!("coordinator stopped"),
            Ok(Err(error)) => tracing::warn!(error = cause_chain(&error), "stopped without releasing its leases"),
            Err(_) => tracing::warn!("stopped without waiting any longer for the database"),
        }
    }
}

/// The coordinator is ready while the database answers.
async fn report_health(mut holdings: watch::Receiver<Holdings>, health: HealthReporter, ready: watch::Sender<bool>) {
    loop {
        let is_ready = holdings.borrow_and_update().is_in_contact;
        ready.send_replace(is_ready);
        for service in api::SERVICE_NAMES.into_iter().chain([""]) {
            health
                .set_service_status(service, if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing })
                .await;
        }
        if holdings.changed().await.is_err() {
            return;
        }
    }
}
