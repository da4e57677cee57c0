//! Builds the controller's parts, and starts their tasks.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use futures::{FutureExt, future::LocalBoxFuture};
use portico_api::{NamespacedName, acme};
use portico_delivery::{Server, Store};
use portico_functions::Functions;
use portico_reconcile::{events::Recorder, watch::Watcher};
use portico_tenants::Tenants;
use portico_translate::Settings;
use prometheus_client::registry::Registry;
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
    task::JoinSet,
};

use crate::{
    Controller, Error, Options, PROXY_ADMIN_PORT, authenticate,
    authority::{self, Roots, Tls},
    certificates::{self, Certificates, Cluster},
    connect, inputs,
    lease::{Lease, while_leading},
    mesh::{self, Issuing, Members},
    pipeline::{self, Event, Outputs, Pipeline},
    provision::Provisioner,
    referenced,
    scaler::Scaler,
    selections::Selections,
    status::Writer,
};

impl Controller {
    pub async fn start(options: Options, registry: &mut Registry) -> Result<Self, Error> {
        let client = connect(None).await?;
        let listener = listen(&options, options.advertise.port()).await?;
        let mut tasks = JoinSet::new();
        let (events, inbox) = mpsc::channel(1024);

        let lease = Arc::new(Lease::new(&client, &options, registry));
        tasks.spawn(lease.clone().contend());
        let (tls, roots) = authority::start(&client, &options, &mut tasks);
        let watcher = Watcher::new(client.clone(), registry);
        let watched_kinds = inputs::start(&watcher, &options, &events, &mut tasks);
        // The provisioner reports `Event::Listed` too, and the pipeline must wait for it.
        let sources = watched_kinds + 1;

        let mut startup = Startup {
            options: &options,
            registry,
            tasks,
            reconcilers: Vec::new(),
            lease,
            watcher,
            recorder: Recorder {
                client,
                pod_name: options.pod_name.clone(),
            },
            store: Arc::default(),
            events,
            tls,
            roots,
            acme: certificates::options(options.acme.clone(), options.tenants.as_ref(), &options.namespace),
        };
        let outputs = startup.start_all(listener).await?;
        let Startup {
            tasks,
            reconcilers,
            lease,
            acme,
            ..
        } = startup;
        let pipeline = Pipeline::new(settings(options, acme), inbox, sources, outputs, registry);
        Ok(Self {
            tasks,
            reconcilers,
            pipeline,
            lease,
        })
    }
}

/// What the parts share while they are started.
struct Startup<'a> {
    options: &'a Options,
    registry: &'a mut Registry,
    tasks: JoinSet<()>,
    reconcilers: Vec<LocalBoxFuture<'static, ()>>,
    lease: Arc<Lease>,
    watcher: Watcher,
    recorder: Recorder,
    store: Arc<Store>,
    events: mpsc::Sender<Event>,
    tls: Tls,
    roots: Roots,
    acme: Option<Arc<acme::Options>>,
}

impl Startup<'_> {
    async fn start_all(&mut self, listener: TcpListener) -> Result<Outputs, Error> {
        let referenced = referenced::start(&self.watcher, &self.events, &mut self.tasks);
        let issuing = self.start_mesh().await?;
        let members = Arc::new(Members::new(self.options.mesh.as_ref(), self.store.clone()));
        let provisioner = self.start_provisioner();
        self.tasks
            .spawn(pipeline::follow_trouble(self.store.clone(), self.events.clone()));
        let tenants = self.start_tenants();
        let certificates = self.start_certificates();
        let selections = self.start_selections();
        let scaler = self.start_scaler();
        self.start_functions();
        let writer = self.start_status_writer();
        self.start_config_server(listener, provisioner.clone(), members.clone(), issuing);
        Ok(Outputs {
            store: self.store.clone(),
            writer,
            provisioner,
            referenced,
            selections,
            members,
            tenants,
            certificates,
            scaler,
            tls: self.tls.clone(),
        })
    }

    fn reconcile_while_leading<F: Future<Output = ()> + 'static>(&mut self, lead: impl FnMut() -> F + 'static) {
        let reconciler = while_leading(self.lease.leadership(), lead);
        self.reconcilers.push(reconciler.boxed_local());
    }

    async fn start_mesh(&mut self) -> Result<Issuing, Error> {
        let Some(mesh) = &self.options.mesh else {
            let (_, no_issuer) = watch::channel(None);
            return Ok(no_issuer);
        };
        let listener = listen(self.options, mesh.webhook_port).await?;
        Ok(mesh::start(
            &self.watcher,
            self.options,
            mesh,
            listener,
            self.tls.clone(),
            self.roots.clone(),
            &mut self.tasks,
        ))
    }

    fn start_provisioner(&mut self) -> Arc<Provisioner> {
        let provisioner = Arc::new(Provisioner::new(
            &self.watcher.client,
            self.options,
            self.roots.clone(),
            self.events.clone(),
        ));
        let provisioning = provisioner.clone().run(self.watcher.clone(), self.lease.leadership());
        self.reconcilers.push(provisioning.boxed_local());
        provisioner
    }

    fn start_tenants(&mut self) -> Option<Arc<Tenants>> {
        self.options.tenants.as_ref()?;
        let tenants = Tenants::new(
            &self.options.namespace,
            self.watcher.clone(),
            self.recorder.clone(),
            self.registry,
        );
        let leading = tenants.clone();
        self.reconcile_while_leading(move || leading.clone().lead());
        Some(tenants)
    }

    fn start_certificates(&mut self) -> Option<Arc<Certificates>> {
        let acme = self.acme.clone()?;
        let cluster = Cluster::new(&self.options.namespace, &self.recorder, &self.store, &self.events);
        self.tasks.spawn(cluster.follow_answers(self.watcher.clone()));
        let certificates = Arc::new(Certificates::new(
            acme,
            self.options,
            cluster,
            self.lease.leadership(),
            self.registry,
        ));
        let leading = certificates.clone();
        self.reconcile_while_leading(move || leading.clone().lead());
        Some(certificates)
    }

    fn start_selections(&mut self) -> Arc<Selections> {
        let selections = Arc::new(Selections::new(self.watcher.clone(), self.recorder.clone()));
        let leading = selections.clone();
        self.reconcile_while_leading(move || leading.clone().lead());
        selections
    }

    fn start_scaler(&mut self) -> Arc<Scaler> {
        let scaler = Arc::new(Scaler::new(self.recorder.clone(), self.store.clone()));
        let leading = scaler.clone();
        self.tasks
            .spawn(while_leading(self.lease.leadership(), move || leading.clone().lead()));
        scaler
    }

    fn start_functions(&mut self) {
        let Some(options) = self.options.functions.clone() else {
            return;
        };
        let store = self.store.clone();
        let has_requests = move |deployment: &NamespacedName| store.load(&deployment.to_string()).requests > 0;
        let functions = Arc::new(Functions {
            options,
            namespace: self.options.namespace.clone(),
            cluster_domain: self.options.cluster_domain.clone(),
            watcher: self.watcher.clone(),
            recorder: self.recorder.clone(),
            has_requests: Box::new(has_requests),
            outside_hosts: self.options.outside_hosts(),
            trigger_metrics: portico_triggers::Metrics::new(self.registry),
        });
        self.reconcile_while_leading(move || functions.clone().lead());
    }

    fn start_status_writer(&mut self) -> Arc<Writer> {
        let writer = Arc::new(Writer::new(self.recorder.clone(), self.store.clone(), self.registry));
        self.tasks.spawn(writer.clone().run(self.lease.leadership()));
        writer
    }

    fn start_config_server(
        &mut self,
        listener: TcpListener,
        provisioner: Arc<Provisioner>,
        members: Arc<Members>,
        issuing: Issuing,
    ) {
        let client = self.watcher.client.clone();
        let authenticate = authenticate::by_token_review(client, provisioner, members, issuing.clone());
        let server = Server::new(
            self.store.clone(),
            authenticate,
            self.tls.clone(),
            issuing,
            self.lease.other_leader(),
            self.registry,
        );
        self.tasks.spawn(server.serve(listener));
    }
}

/// Listens on every address of the advertised family.
async fn listen(options: &Options, port: u16) -> std::io::Result<TcpListener> {
    let any: IpAddr = if options.advertise.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    TcpListener::bind((any, port)).await
}

fn settings(options: Options, acme: Option<Arc<acme::Options>>) -> Settings {
    Settings {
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
    }
}
