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

use crate::api::gate::Gate;
use crate::api::grpc::{self, SERVICE_NAMES};
use crate::api::listener::{self, Protocol, Tls};
use crate::api::{dashboard, metrics_page};
use crate::background::ownership::{Owned, Ownership};
use crate::background::{self, follow_config};
use crate::cluster::context::Context;
use crate::cluster::ids::Ids;
use crate::cluster::membership;
use crate::cluster::notifier::{self, Notifier, Topic};
use crate::db::pool::Db;
use crate::dispatch::recovery;
use crate::error::Error;
use crate::inventory::config_file::file::ConfigFile;
use crate::model::cluster::Role;
use crate::options::{Config, Options};

const STOP_PATIENCE: Duration = Duration::from_secs(3);
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

pub struct Coordinator {
    context: Arc<Context>,
    address: Option<SocketAddr>,
    gate: Gate,
    redis: Option<redis::Client>,
    listeners: JoinSet<()>,
    ownership: Option<JoinHandle<()>>,
    duties: JoinSet<()>,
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
        let db = Db::open(&database_url, options.buckets, options.timings()).await?;
        let users_db = db.with_own_connections(&database_url).await?;
        let (ids, stopping) = (Ids::new(&node_id, &db), CancellationToken::new());
        let mut config_file = options.config.clone().map(ConfigFile::new);
        let has_config_file = config_file.is_some();
        let context = Arc::new(Context {
            node_id,
            role,
            has_config_file,
            db,
            users_db,
            ids,
            notifier: Notifier::default(),
            stopping,
        });
        let (health, health_service) = tonic_health::server::health_reporter();
        let gate = Gate::new(grpc::routes(&context)?.add_service(health_service), &options.security)?;
        if let Some(file) = &mut config_file {
            file.apply_if_changed(&context.db).await?;
        }

        let (mut listeners, mut duties) = (JoinSet::new(), JoinSet::new());
        let (mut ownership, mut owned) = (None, None);
        let address = ports.as_ref().map(|(grpc, _)| grpc.local_addr()).transpose()?;
        if let Some((grpc, http)) = ports {
            let (address, http_address) = (grpc.local_addr()?, http.local_addr()?);
            let mut owner = Ownership::new(context.clone(), address.to_string());
            owner.step().await?;
            let (ready, is_ready) = watch::channel(false);
            duties.spawn(report_health(owner.owned(), health, ready));
            owned = Some(owner.owned());
            ownership = Some(tokio::spawn(owner.run()));

            let pages = (probes::routes(is_ready).merge(metrics_page::routes(context.users_db.clone())))
                .merge(dashboard::routes(gate.clone(), &options.security.http_host));
            let stop = || context.stopping.clone();
            listeners.spawn(listener::serve(grpc, Protocol::Grpc, tls.clone(), gate.clone(), stop()));
            listeners.spawn(listener::serve(http, Protocol::Http, tls.clone(), Routes::from(pages), stop()));
            duties.spawn(follow_credentials(gate.clone(), tls));
            tracing::info!(node = context.node_id, grpc = %address, http = %http_address, "coordinator started");
        }
        background::spawn_duties(&mut duties, &context, owned);
        if let Some(file) = config_file {
            duties.spawn(follow_config::run(file, context.clone()));
        }
        if let Some(client) = &redis {
            duties.spawn(context.notifier.clone().relay(client.clone(), context.node_id.clone()));
        }
        Ok(Coordinator { context, address, gate, redis, listeners, ownership, duties })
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
        recovery::expel(&self.context.db, node_id).await?;
        self.context.notifier.wake(Topic::Ownership);
        self.context.notifier.wake(Topic::Work);
        Ok(())
    }

    /// Releases the buckets, so that no peer waits out their leases, and lets calls in flight finish.
    pub async fn stop(mut self) {
        let context = &self.context;
        context.stopping.cancel();
        self.duties.shutdown().await;
        let leave = async {
            if let Some(ownership) = self.ownership {
                // It must not renew what is about to be released.
                let _ = ownership.await;
                membership::remove_node(&context.db, &context.node_id).await?;
            }
            if let Some(client) = &self.redis {
                notifier::say_goodbye(client, &context.node_id).await;
            }
            let _ = timeout(STOP_PATIENCE / 10, self.listeners.join_all()).await;
            context.ids.release().await?;
            context.db.close().await;
            context.users_db.close().await;
            Ok::<(), Error>(())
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
async fn report_health(mut owned: watch::Receiver<Owned>, health: HealthReporter, ready: watch::Sender<bool>) {
    loop {
        let is_ready = owned.borrow_and_update().is_in_contact;
        ready.send_replace(is_ready);
        for service in SERVICE_NAMES.into_iter().chain([""]) {
            health
                .set_service_status(service, if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing })
                .await;
        }
        if owned.changed().await.is_err() {
            return;
        }
    }
}
