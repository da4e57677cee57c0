//! The controller: watches, translation, delivery, status and provisioning.
//!
//! Every replica watches, translates and serves config. Only the leader writes status and generated objects.

mod admin_port;
mod authenticate;
mod authority;
mod certificates;
mod inputs;
mod lease;
mod logs;
mod mesh;
mod pipeline;
mod provision;
mod referenced;
mod scaler;
mod selections;
mod start;
mod status;
mod survey;
mod tail;
mod uninstall;
mod wait;

use std::{net::SocketAddr, sync::Arc};

use futures::future::{LocalBoxFuture, select_all};
use kube::{Client, config::KubeConfigOptions};
use portico_api::{Name, acme};
pub use portico_functions::Options as FunctionOptions;
use portico_ir::OutsideHosts;
use tokio::task::JoinSet;

pub use self::{
    admin_port::{AdminPort, Question, describe_failure},
    logs::{LogLine, Logs, LogsError},
    mesh::MeshOptions,
    survey::{Mirror, Mirrored, Prober, Survey, WatchFailures},
    tail::Proxies,
    uninstall::Uninstaller,
    wait::{Strictness, Wait, WaitError},
};
pub use portico_tenants::Options as TenantOptions;

/// Where a proxy pod serves health and metrics. No listener may take it.
pub const PROXY_ADMIN_PORT: u16 = portico_api::ADMIN_PORT;

pub struct Options {
    /// Holds the Lease and the CA's Secret.
    pub namespace: String,
    /// Names the Lease and the Secret.
    pub name: String,
    pub pod_name: String,
    /// Where proxies reach this replica.
    pub advertise: SocketAddr,
    /// Where proxies reach any replica: a host and port.
    pub service: String,
    pub proxy_image: String,
    pub proxy_pull_policy: String,
    /// Whether the cluster chooses each pod's user, as OpenShift does.
    pub has_assigned_users: bool,
    pub allow_external_addresses: bool,
    pub allowed_external_hosts: Vec<Name>,
    /// For the proxies' `HTTPS_PROXY` and `NO_PROXY`, and for the controller's own calls to CAs and DNS providers.
    pub https_proxy: Option<String>,
    pub no_proxy: Option<String>,
    /// Where a Gateway may be a default one. A name may end with `*`.
    pub default_gateway_namespaces: Vec<Name>,
    pub cluster_domain: String,
    pub mesh: Option<MeshOptions>,
    pub tenants: Option<TenantOptions>,
    pub acme: Option<acme::Options>,
    pub functions: Option<FunctionOptions>,
    pub ingress: Option<portico_ingress::Options>,
}

impl Options {
    fn outside_hosts(&self) -> OutsideHosts {
        if self.allow_external_addresses {
            OutsideHosts::Any
        } else {
            OutsideHosts::Listed(self.allowed_external_hosts.clone())
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot find a cluster: {0}")]
    Config(#[from] kube::config::InferConfigError),
    #[error("cannot use the context: {0}")]
    Context(#[from] kube::config::KubeconfigError),
    #[error("cannot make a client: {0}")]
    Client(#[from] kube::Error),
    #[error("cannot listen: {0}")]
    Listen(#[from] std::io::Error),
    #[error("a task of the controller ended")]
    TaskEnded,
}

async fn connect(context: Option<String>) -> Result<Client, Error> {
    let mut config = if context.is_some() {
        let options = KubeConfigOptions {
            context,
            ..KubeConfigOptions::default()
        };
        kube::Config::from_kubeconfig(&options).await?
    } else {
        kube::Config::infer().await?
    };
    // Each caller has its own deadline and back-off.
    config.default_retry = false;
    Ok(config.try_into()?)
}

pub struct Controller {
    tasks: JoinSet<()>,
    /// Their futures borrow in ways that the compiler cannot prove `Send`, so they share the translator's thread.
    reconcilers: Vec<LocalBoxFuture<'static, ()>>,
    pipeline: pipeline::Pipeline,
    lease: Arc<lease::Lease>,
}

impl Controller {
    /// Calls `on_ready` once this replica can serve proxies. After `stop`, it hands the Lease over and returns.
    pub async fn run(mut self, on_ready: impl FnOnce(), stop: impl Future<Output = ()>) -> Result<(), Error> {
        let outcome = tokio::select! {
            () = self.pipeline.run(on_ready) => Err(Error::TaskEnded),
            _ = self.tasks.join_next() => Err(Error::TaskEnded),
            _ = select_all(self.reconcilers) => Err(Error::TaskEnded),
            () = stop => Ok(()),
        };
        self.tasks.shutdown().await;
        self.lease.release().await;
        outcome
    }
}
