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
mod status;
mod survey;
mod tail;
mod uninstall;
mod wait;

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use futures::{
    FutureExt,
    future::{LocalBoxFuture, select_all},
};
use kube::{Client, config::KubeConfigOptions};
use portico_api::{Name, NamespacedName, acme};
use portico_delivery::{Server, Store};
use portico_functions::Functions;
pub use portico_functions::Options as FunctionOptions;
use portico_ir::OutsideHosts;
use portico_reconcile::{backoff, events::Recorder, lock, watch};
use portico_tenants::Tenants;
use portico_translate::Settings;
use prometheus_client::registry::Registry;
use tokio::{net::TcpListener, sync::mpsc, task::JoinSet};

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
    pub async fn start(options: Options, registry: &mut Registry) -> Result<Self, Error> {
        let client = connect(None).await?;
        let any: IpAddr = if options.advertise.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let listener = TcpListener::bind((any, options.advertise.port())).await?;
        let (mut tasks, store) = (JoinSet::new(), Arc::<Store>::default());
        let (events, inbox) = mpsc::channel(1024);

        let lease = Arc::new(lease::Lease::new(&client, &options, registry));
        tasks.spawn(lease.clone().contend());
        let (tls, roots) = authority::start(&client, &options, &mut tasks);
        let watcher = watch::Watcher::new(client.clone(), registry);
        let sources = inputs::start(&watcher, &options, &events, &mut tasks);
        let referenced = referenced::start(&watcher, &events, &mut tasks);
        let (_, mut issuing) = tokio::sync::watch::channel(None);
        if let Some(mesh) = &options.mesh {
            let listener = TcpListener::bind((any, mesh.webhook_port)).await?;
            issuing = mesh::start(
                &watcher,
                (&options, mesh),
                (listener, tls.clone(), roots.clone()),
                &mut tasks,
            );
        }
        let members = Arc::new(mesh::Members::new(options.mesh.as_ref(), store.clone()));
        let provisioner = Arc::new(provision::Provisioner::new(&client, &options, roots, events.clone()));
        let provisioning = provisioner.clone().run(watcher.clone(), lease.leadership());
        let mut reconcilers = vec![provisioning.boxed_local()];
        let sources = sources + 1;
        tasks.spawn(pipeline::follow_trouble(store.clone(), events.clone()));
        let recorder = Recorder {
            client: client.clone(),
            pod_name: options.pod_name.clone(),
        };
        let tenants = options
            .tenants
            .is_some()
            .then(|| Tenants::new(&options.namespace, watcher.clone(), recorder.clone(), registry));
        if let Some(tenants) = tenants.clone() {
            reconcilers.push(lease::while_leading(lease.leadership(), move || tenants.clone().lead()).boxed_local());
        }
        let acme = certificates::options(options.acme.clone(), options.tenants.as_ref(), &options.namespace);
        let certificates = acme.clone().map(|own| {
            let cluster = certificates::Cluster::new(&options.namespace, &recorder, &store, &events);
            tasks.spawn(cluster.follow_answers(watcher.clone()));
            Arc::new(certificates::Certificates::new(
                own,
                &options,
                cluster,
                lease.leadership(),
                registry,
            ))
        });
        if let Some(certificates) = certificates.clone() {
            let lead = move || certificates.clone().lead();
            reconcilers.push(lease::while_leading(lease.leadership(), lead).boxed_local());
        }
        let selections = Arc::new(selections::Selections::new(watcher.clone(), recorder.clone()));
        let leading = selections.clone();
        reconcilers.push(lease::while_leading(lease.leadership(), move || leading.clone().lead()).boxed_local());
        let scaler = Arc::new(scaler::Scaler::new(recorder.clone(), store.clone()));
        let leading = scaler.clone();
        tasks.spawn(lease::while_leading(lease.leadership(), move || leading.clone().lead()));
        if let Some(own) = options.functions.clone() {
            let store = store.clone();
            let has_requests =
                Box::new(move |deployment: &_| store.load(&NamespacedName::to_string(deployment)).requests > 0);
            let functions = Arc::new(Functions {
                options: own,
                namespace: options.namespace.clone(),
                cluster_domain: options.cluster_domain.clone(),
                watcher: watcher.clone(),
                recorder: recorder.clone(),
                has_requests,
                outside_hosts: options.outside_hosts(),
                trigger_metrics: portico_triggers::Metrics::new(registry),
            });
            reconcilers.push(lease::while_leading(lease.leadership(), move || functions.clone().lead()).boxed_local());
        }
        let writer = Arc::new(status::Writer::new(recorder, store.clone(), registry));
        tasks.spawn(writer.clone().run(lease.leadership()));
        let authenticate = authenticate::by_token_review(client, provisioner.clone(), members.clone(), issuing.clone());
        tasks.spawn(
            Server::new(
                store.clone(),
                authenticate,
                tls.clone(),
                issuing,
                lease.other_leader(),
                registry,
            )
            .serve(listener),
        );

        let settings = Settings {
            allow_external_addresses: options.allow_external_addresses,
            allowed_external_hosts: options.allowed_external_hosts,
            default_gateway_namespaces: options.default_gateway_namespaces,
            cluster_domain: options.cluster_domain.as_str().into(),
            reserved_port: Some(PROXY_ADMIN_PORT),
            mesh: options.mesh.is_some(),
            trust_domain: options.mesh.map(|mesh| mesh.trust_domain).unwrap_or_default(),
            ingress: options.ingress,
            acme,
            trusted_namespaces: options.tenants.map(|tenants| tenants.trusted_namespaces),
            ..Settings::default()
        };
        let outputs = pipeline::Outputs {
            store,
            writer,
            provisioner,
            referenced,
            selections,
            members,
            tenants,
            certificates,
            scaler,
            tls,
        };
        Ok(Self {
            tasks,
            reconcilers,
            pipeline: pipeline::Pipeline::new(settings, inbox, sources, outputs, registry),
            lease,
        })
    }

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
