//! Starts and stops a coordinator.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use icesweep_runtime::probes;
use icesweep_settings::cause_chain;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::config_file::ConfigFile;
use crate::context::Context;
use crate::gate::Gate;
use crate::ids::Ids;
use crate::listener::{self, Protocol, Tls};
use crate::options::{Config, Options, Role};
use crate::ownership::{Holdings, Ownership};
use crate::store::Store;
use crate::wakes::{self, Wakes};
use crate::{api, dashboard, metrics, reconcile};

const STOP_PATIENCE: Duration = Duration::from_secs(3);
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

pub struct Coordinator {
    context: Arc<Context>,
    address: Option<SocketAddr>,
    gate: Gate,
    redis: Option<redis::Client>,
    listeners: JoinSet<()>,
    ownership: Option<JoinHandle<()>>,
    background: JoinSet<()>,
}

/// A loopback port for the program that hosts a coordinator. Its key opens everything, whatever the tokens and TLS.
pub struct PrivateDoor {
    pub address: SocketAddr,
    pub key: String,
}

impl Coordinator {
    /// Returns once the database is ready and the API is being served.
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        let Config { node_id, role, database_url, redis_url, options } = config;
        check_exposure(&options)?;
        let tls = Tls::load(&options.security)?;
        let redis = redis_url.filter(|url| !url.trim().is_empty()).map(|url| redis::Client::open(url.trim()));
        let redis = redis.transpose().map_err(|_| anyhow::anyhow!("the Redis URL must look like redis://HOST:PORT"))?;
        let ports = match role {
            Role::Server => Some((probes::bind(options.listen).await?, probes::bind(options.http_listen).await?)),
            Role::Foreground => None,
        };
        let store = Store::open(&database_url, options.buckets, options.timings()).await?;
        let users_store = store.with_own_connections(&database_url).await?;
        let (ids, stopping) = (Ids::new(&node_id, &store), CancellationToken::new());
        let mut config_file = options.config.clone().map(ConfigFile::new);
        let has_config_file = config_file.is_some();
        let context = Arc::new(Context {
            node_id,
            role,
            has_config_file,
            store,
            users_store,
            ids,
            wakes: Wakes::default(),
            stopping,
        });
        let (health, health_service) = tonic_health::server::health_reporter();
        let gate = Gate::new(api::routes(&context)?.add_service(health_service), &options.security)?;
        if let Some(file) = &mut config_file {
            file.apply_if_changed(&context.store).await?;
        }

        let (mut listeners, mut background) = (JoinSet::new(), JoinSet::new());
        let (mut ownership, mut holdings) = (None, None);
        let address = ports.as_ref().map(|(grpc, _)| grpc.local_addr()).transpose()?;
        if let Some((grpc, http)) = ports {
            let (address, http_address) = (grpc.local_addr()?, http.local_addr()?);
            let mut owner = Ownership::new(context.clone(), address.to_string());
            owner.step().await?;
            let (ready, is_ready) = watch::channel(false);
            background.spawn(report_health(owner.holdings(), health, ready));
            holdings = Some(owner.holdings());
            ownership = Some(tokio::spawn(owner.run()));

            let pages = (probes::routes(is_ready).merge(metrics::routes(context.users_store.clone())))
                .merge(dashboard::routes(gate.clone(), &options.security.http_host));
            let stop = || context.stopping.clone();
            listeners.spawn(listener::serve(grpc, Protocol::Grpc, tls.clone(), gate.clone(), stop()));
            listeners.spawn(listener::serve(http, Protocol::Http, tls.clone(), Routes::from(pages), stop()));
            background.spawn(follow_credentials(gate.clone(), tls));
            tracing::info!(node = context.node_id, grpc = %address, http = %http_address, "coordinator started");
        }
        background.spawn(reconcile::run(context.clone(), holdings));
        if let Some(file) = config_file {
            background.spawn(file.follow(context.clone()));
        }
        if let Some(client) = &redis {
            background.spawn(context.wakes.clone().relay(client.clone(), context.node_id.clone()));
        }
        Ok(Coordinator { context, address, gate, redis, listeners, ownership, background })
    }

    /// Where a server serves gRPC.
    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    pub async fn open_private_door(&mut self) -> anyhow::Result<PrivateDoor> {
        let port = probes::bind((Ipv4Addr::LOCALHOST, 0).into()).await?;
        let door = PrivateDoor { address: port.local_addr()?, key: format!("{:032x}", rand::random::<u128>()) };
        let user: String = std::env::var("USER").as_deref().unwrap_or("unknown").chars().take(64).collect();
        let gate = self.gate.with_key(&door.key, format!("local:{user}"));
        self.listeners.spawn(listener::serve(port, Protocol::Grpc, None, gate, self.context.stopping.clone()));
        Ok(door)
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
            let _ = timeout(STOP_PATIENCE / 10, self.listeners.join_all()).await;
            context.ids.release().await?;
            context.store.close().await;
            context.users_store.close().await;
            Ok::<(), crate::error::Error>(())
        };
        match timeout(STOP_PATIENCE, leave).await {
            Ok(Ok(())) => tracing::info!("coordinator stopped"),
            Ok(Err(error)) => tracing::warn!(error = cause_chain(&error), "stopped without releasing its leases"),
            Err(_) => tracing::warn!("stopped without waiting any longer for the database"),
        }
    }
}

fn check_exposure(Options { listen, http_listen, security, .. }: &Options) -> anyhow::Result<()> {
    let Some(exposed) = [listen, http_listen].into_iter().find(|address| !address.ip().to_canonical().is_loopback())
    else {
        return Ok(());
    };
    let has_tokens = security.tokens.is_some() || security.tokens_file.is_some();
    anyhow::ensure!(
        has_tokens || security.tls_client_ca.is_some() || security.allow_unauthenticated,
        "{exposed} is not a loopback address, and whoever reaches it could delete data and read secrets; give \
         --tokens-file or --tls-client-ca, or else --allow-unauthenticated"
    );
    if security.tls_cert.is_none() {
        tracing::warn!(address = %exposed, "listening without TLS: tokens and catalogs' secrets travel in the clear");
    }
    Ok(())
}

async fn follow_credentials(gate: Gate, tls: Option<Tls>) {
    let mut reported = None;
    loop {
        tokio::time::sleep(RELOAD_INTERVAL).await;
        let outcome = gate.reload_tokens().and(tls.as_ref().map_or(Ok(()), Tls::reload));
        let error = outcome.err().map(|error| format!("{error:#}"));
        if error.is_some() && error != reported {
            tracing::warn!(error, "kept the earlier tokens or certificates");
        }
        reported = error;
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
