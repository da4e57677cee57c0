//! `portico run`: files take the place of the API server, and the translator feeds a proxy in the same process.

mod acme;
mod gateway;
mod issuing;
mod state;

use std::{
    net::{IpAddr, SocketAddr},
    num::NonZeroUsize,
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{anyhow, bail};
use portico_api::{Kind, Name, ObjectKey};
use portico_manifest::{Document, Manifests, Watcher};
use portico_server::{Options, Proxy};
use portico_translate::{Mode, Settings, Translator};
use prometheus_client::registry::Registry;
use tokio::{sync::mpsc, time::timeout};

use self::{
    gateway::{FileGateway, Inputs},
    issuing::Issuing,
};
use crate::{
    admin::{Admin, ProxyView, Watchers},
    ingress,
    process::{self, Signals, parse_duration},
    report::{self, complain},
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
    #[command(flatten)]
    acme: acme::Args,
}

/// What is served beside Gateways and routes, and which of those.
#[derive(Default)]
pub struct Features {
    class: Option<Name>,
    ingress: Option<portico_ingress::Options>,
    acme: Option<acme::Setup>,
}

#[derive(clap::Args)]
pub struct Serving {
    /// The address to listen on. Use 0.0.0.0 or :: for all.
    #[arg(long, default_value = "127.0.0.1", value_name = "ADDR")]
    pub bind: IpAddr,
    /// Serve health checks and metrics here. `portico tail` and `portico ui` connect to it too.
    #[arg(long, value_name = "ADDR:PORT")]
    pub admin: Option<SocketAddr>,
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
    let features = Features {
        class: args.class,
        ingress: args.ingress.options(None),
        acme: args.acme.set_up()?,
    };
    serve(&args.serving, features, first.changes, edits, async |_| Ok(())).await
}

/// Calls `on_ready` with the admin port's address, once the first objects are being served.
pub async fn serve(
    serving: &Serving,
    features: Features,
    first: Changes,
    edits: mpsc::Receiver<Changes>,
    on_ready: impl AsyncFnOnce(Option<SocketAddr>) -> anyhow::Result<()>,
) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::listen()?;
    let mut registry = Registry::with_prefix("portico_proxy");
    let options = Options {
        bind: Some(serving.bind),
        threads: process::threads(serving.threads),
        sidecar: None,
        host_network: None,
    };
    let settings = Settings {
        mode: Mode::Files {
            class: features.class,
            shared_ports: true,
        },
        reserved_port: serving.admin.map(|admin| admin.port()),
        ingress: features.ingress,
        acme: features.acme.as_ref().map(|setup| setup.options.clone()),
        ..Settings::default()
    };
    let (issuing, messages) = features.acme.map(|setup| Issuing::new(setup, &mut registry)).unzip();
    let mut inputs = Inputs {
        edits,
        messages: messages.unwrap_or_else(|| mpsc::channel(1).1),
    };
    let proxy = Proxy::start(&options, &mut registry)?;
    report::never_wait_for_reader();
    let admin = Admin::new(registry, Some(ProxyView::new(&proxy, Watchers::OnThisMachine, None)));
    let admin_address = match serving.admin {
        Some(address) => Some(admin.listen(address).await?),
        None => None,
    };
    let mut gateway = FileGateway::new(proxy, admin, Translator::new(settings), issuing.as_ref(), serving.bind);
    gateway.apply(first).await;
    if gateway.ports.is_empty() {
        gateway.say("No listeners yet. Waiting for a Gateway.");
    } else if !gateway.ports.values().any(|is_open| *is_open) {
        return Err(anyhow!("no listener's port could be opened"));
    }
    gateway.admin.set_ready(true);
    on_ready(admin_address).await?;

    let issue = async {
        match &issuing {
            Some(issuing) => issuing.acme.run(issuing).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        () = gateway.follow(&mut inputs, signals.next()) => {}
        () = issue => {}
    }
    gateway.admin.set_ready(false);
    let delay = process::begin_drain(&gateway.proxy, serving.drain_delay).await;
    if !delay.is_zero() {
        gateway.say("Draining");
        // A second signal cuts the delay short.
        gateway.follow(&mut inputs, timeout(delay, signals.next())).await;
    }
    gateway.say("Finishing the requests in progress");
    signals.stop(&gateway.proxy, serving.drain_timeout).await;
    Ok(ExitCode::SUCCESS)
}
