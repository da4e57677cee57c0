//! `portico run`: files take the place of the API server, and the translator feeds a proxy in the same process.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    num::NonZeroUsize,
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{anyhow, bail};
use portico_api::{Kind, Name, ObjectKey};
use portico_ir::Port;
use portico_manifest::{Document, Manifests, Watcher};
use portico_server::{Options, Proxy};
use portico_translate::{Mode, Settings, Translator};
use prometheus_client::registry::Registry;
use tokio::{sync::mpsc, time::timeout};

use crate::{
    admin::Admin,
    ingress,
    process::{self, Signals, parse_duration},
    report::{self, complain, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// Files and folders of manifests.
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    serving: Serving,
    /// Serve only Gateways of this class.
    #[arg(long, value_name = "NAME")]
    class: Option<Name>,
    #[command(flatten)]
    ingress: ingress::Args,
}

#[derive(clap::Args)]
pub struct Serving {
    /// The address to listen on. Use 0.0.0.0 or :: for all.
    #[arg(long, default_value = "127.0.0.1", value_name = "ADDR")]
    pub bind: IpAddr,
    /// Serve /healthz, /readyz, /metrics, /status and /config here.
    #[arg(long, value_name = "ADDR:PORT")]
    admin: Option<SocketAddr>,
    /// Traffic threads. The default is one for each CPU, up to 8.
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// How long to keep accepting after a signal to stop, for a balancer in front.
    #[arg(long, default_value = "0s", value_parser = parse_duration, value_name = "DURATION")]
    drain_delay: Duration,
    /// How long to wait after that for the work in progress.
    #[arg(long, default_value = "30s", value_parser = parse_duration, value_name = "DURATION")]
    drain_timeout: Duration,
}

pub type Changes = Vec<(ObjectKey, Option<Arc<Document>>)>;

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Some(missing) = args.paths.iter().find(|path| path.as_os_str() != "-" && !path.exists()) {
        bail!("{} does not exist", missing.display());
    }
    let (sender, edits) = mpsc::channel(1);
    let mut manifests = Manifests::with_options(args.paths, args.ingress.manifest_options());
    let first = manifests.reload();
    first.diagnostics.iter().for_each(complain);
    ingress::describe_skipped(manifests.skipped_ingresses())
        .into_iter()
        .for_each(complain);
    if manifests.has_errors()
        && !args.ingress.is_given()
        && !manifests.objects().keys().any(|key| key.kind == Kind::Gateway)
    {
        bail!("there is no valid Gateway to serve");
    }
    if let Some(file) = manifests.file_with_hidden_policy() {
        bail!(
            "a policy in {} cannot be read, so its targets would be served unguarded",
            file.display()
        );
    }
    std::thread::Builder::new().name("files".into()).spawn(move || {
        let mut watcher = Watcher::default();
        loop {
            watcher.wait(&manifests);
            let reload = manifests.reload();
            reload.diagnostics.iter().for_each(complain);
            if sender.blocking_send(reload.changes).is_err() {
                return;
            }
        }
    })?;
    serve(
        &args.serving,
        args.class,
        args.ingress.options(None),
        first.changes,
        edits,
        || {},
    )
    .await
}

/// Calls `on_ready` once the first objects are being served.
pub async fn serve(
    serving: &Serving,
    class: Option<Name>,
    ingress: Option<portico_ingress::Options>,
    first: Changes,
    mut edits: mpsc::Receiver<Changes>,
    on_ready: impl FnOnce(),
) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::listen()?;
    let mut registry = Registry::with_prefix("portico_proxy");
    let options = Options {
        bind: Some(serving.bind),
        threads: process::threads(serving.threads),
        capture: None,
        host_network: None,
    };
    let settings = Settings {
        mode: Mode::Files {
            class,
            shared_ports: true,
        },
        reserved_port: serving.admin.map(|admin| admin.port()),
        ingress,
        ..Settings::default()
    };
    let proxy = Proxy::start(&options, &mut registry)?;
    report::never_wait_for_reader();
    let mut gateway = FileGateway {
        admin: Admin::start(serving.admin, registry, proxy.health(), None).await?,
        proxy,
        translator: Translator::new(settings),
        bind: serving.bind,
        documents: BTreeMap::new(),
        troubled: BTreeSet::new(),
        ports: BTreeMap::new(),
    };
    gateway.apply(first).await;
    if gateway.ports.is_empty() {
        gateway.say("No listeners yet. Waiting for a Gateway.");
    } else if !gateway.ports.values().any(|is_open| *is_open) {
        return Err(anyhow!("no listener's port could be opened"));
    }
    gateway.admin.set_ready(true);
    on_ready();

    gateway.follow(&mut edits, signals.next()).await;
    gateway.admin.set_ready(false);
    let delay = process::begin_drain(&gateway.proxy, serving.drain_delay).await;
    if !delay.is_zero() {
        gateway.say("Draining");
        // A second signal cuts the delay short.
        gateway.follow(&mut edits, timeout(delay, signals.next())).await;
    }
    gateway.say("Finishing the requests in progress");
    signals.stop(&gateway.proxy, serving.drain_timeout).await;
    Ok(ExitCode::SUCCESS)
}

struct FileGateway {
    proxy: Proxy,
    admin: Arc<Admin>,
    translator: Translator,
    bind: IpAddr,
    documents: BTreeMap<ObjectKey, Arc<Document>>,
    /// Objects whose problems have been printed, so that their recovery is too.
    troubled: BTreeSet<ObjectKey>,
    /// With whether each is open.
    ports: BTreeMap<Port, bool>,
}

impl FileGateway {
    /// An access log has standard output to itself.
    fn say(&self, line: impl std::fmt::Display) {
        if self.proxy.process_settings().access_log.is_some() {
            complain(line)
        } else {
            say(line)
        }
    }

    /// Applies edits until `end` is done. An edit that has begun is finished first.
    async fn follow(&mut self, edits: &mut mpsc::Receiver<Changes>, end: impl Future) {
        let mut end = std::pin::pin!(end);
        loop {
            tokio::select! {
                Some(changes) = edits.recv() => self.apply(changes).await,
                _ = &mut end => return,
            }
        }
    }

    async fn apply(&mut self, changes: Changes) {
        // Ingresses have their Gateway even while the files are empty.
        if changes.is_empty() && !self.ports.is_empty() && self.ports.values().all(|is_open| *is_open) {
            return;
        }
        let is_first = self.documents.is_empty();
        let mut edited = Vec::new();
        for (key, document) in changes {
            let object = document.as_ref().map(|document| document.object.clone());
            self.translator.replace(key.clone(), object);
            match document {
                Some(document) => self.documents.insert(key.clone(), document),
                None => self.documents.remove(&key),
            };
            edited.push(key);
        }
        let output = self.translator.take_output();
        let failures = self.proxy.apply(output.resources.into_iter().collect()).await;
        self.admin.set_resources(self.proxy.resources());
        process::follow_log_level(&self.proxy);

        for (key, status) in &output.statuses {
            let was_troubled = self.troubled.remove(key);
            let Some((document, status)) = self.documents.get(key).zip(status.as_ref()) else {
                continue;
            };
            if report::has_problem(status) || status.ingress().is_some_and(|status| !status.notes.is_empty()) {
                self.troubled.insert(key.clone());
            }
            if was_troubled || self.troubled.contains(key) {
                self.say(report::describe(document, status));
            }
        }
        for key in &edited {
            let is_unserved = output.statuses.get(key).map_or(is_first, Option::is_none);
            if is_unserved
                && (key.kind.is_route() || key.kind == Kind::Ingress)
                && let Some(route) = self.documents.get(key)
            {
                self.say(report::describe_unserved(route));
            }
        }
        self.report_ports(&failures);
        match edited.len() {
            _ if is_first => {}
            0 => {}
            1 => self.say("Applied changes to 1 object"),
            count => self.say(format_args!("Applied changes to {count} objects")),
        }
    }

    fn report_ports(&mut self, failures: &BTreeMap<Port, std::io::Error>) {
        let mut ports = BTreeMap::new();
        for port in self.proxy.ports() {
            ports.insert(port, !failures.contains_key(&port));
        }
        for (port, is_open) in &ports {
            if self.ports.get(port) == Some(is_open) {
                continue;
            }
            let address = format!("{} ({})", SocketAddr::new(self.bind, port.number), port.transport);
            match failures.get(port) {
                Some(error) => complain(format_args!("error: cannot listen on {address}: {error}")),
                None => self.say(format_args!("Listening on {address}")),
            }
        }
        self.ports = ports;
    }
}
