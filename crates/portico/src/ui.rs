//! `portico ui`: serves the console, and feeds it from files or from a cluster.

mod cluster;
pub mod files;

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};
use portico_api::{Kind, Object};
use portico_console::{Console, Entry, Options, Origin, Tailer};
use portico_controller::Proxies;
use portico_inspect::Item;
use portico_net::side_port;
use serde_json::Value;
use tokio::{net::TcpListener, sync::watch, time::timeout};

use crate::{
    ingress,
    process::Signals,
    report::{complain, say},
    source::{self, Context},
};

pub const USUAL_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8090);
/// Between two questions to the proxies.
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const TIME_TO_END_TAILS: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// Files and folders of manifests. With none, the cluster is read.
    #[arg(value_name = "PATH", conflicts_with = "context")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    context: Context,
    /// Where to serve the console. It has no login, so whoever can reach this address can read it.
    #[arg(long, default_value_t = USUAL_ADDRESS, value_name = "ADDR:PORT")]
    listen: SocketAddr,
    /// Also answer to this name, beside localhost and IP addresses. Give it once for each.
    #[arg(long = "host", value_name = "NAME")]
    hosts: Vec<String>,
    /// Show the traffic of the `portico run` that serves these files, by the address of its --admin flag.
    #[arg(long, requires = "paths", value_name = "ADDR:PORT")]
    admin: Option<SocketAddr>,
    #[command(flatten)]
    ingress: ingress::Args,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let mut signals = Signals::listen()?;
    for path in &args.paths {
        ensure!(
            path.as_os_str() == "-" || path.exists(),
            "{} does not exist",
            path.display()
        );
    }
    let listener = listen(args.listen).await?;
    let address = listener.local_addr()?;
    if !address.ip().is_loopback() {
        complain(format_args!(
            "warning: the console has no login, and anyone who can reach {address} can read it"
        ));
    }
    let announce = || say(format_args!("The console is at http://{address}"));
    let has_stopped = watch::Sender::new(false);
    let feed = async {
        if args.paths.is_empty() {
            let survey = source::take_survey(&args.context, &args.ingress).await?;
            let options = Options {
                origin: Origin::Cluster,
                hosts: args.hosts,
                tailer: Some(tailer(survey.proxies(), has_stopped.clone())),
            };
            let console = Console::start(listener, options)?;
            announce();
            cluster::feed(&console, survey, &args.context, &args.ingress).await;
        } else {
            let names: Vec<_> = args.paths.iter().map(|path| path.display().to_string()).collect();
            let feed = files::Feed::start(listener, names.join(", "), args.hosts, args.admin)?;
            feed.follow(args.paths, args.ingress).await?;
            announce();
            feed.ask_proxy().await;
        }
        Ok(ExitCode::SUCCESS)
    };
    let outcome = tokio::select! {
        outcome = feed => outcome,
        () = signals.next() => Ok(ExitCode::SUCCESS),
    };
    // Each running tail holds a receiver until it has deleted its Tail.
    has_stopped.send_replace(true);
    let _ = timeout(TIME_TO_END_TAILS, has_stopped.closed()).await;
    outcome
}

pub async fn listen(address: SocketAddr) -> Result<TcpListener> {
    let bound = side_port::bind(address).await;
    bound.map_err(|error| anyhow!("cannot serve the console on {address}: {error}"))
}

fn tailer(proxies: Proxies, has_stopped: watch::Sender<bool>) -> Tailer {
    Box::new(move |filter, lines| {
        let proxies = proxies.clone();
        let mut has_stopped = has_stopped.subscribe();
        Box::pin(async move {
            let stop = async {
                tokio::select! {
                    () = lines.closed() => {}
                    _ = has_stopped.wait_for(|has_stopped| *has_stopped) => {}
                }
            };
            proxies.tail(None, filter, &lines, stop).await
        })
    })
}

/// Of `json`, only the names of a policy's fields are kept.
fn entry(kind: Kind, object: Arc<Object>, json: &Value) -> Entry {
    let mut fields = Vec::new();
    if kind.is_policy()
        && let Some(spec) = json["spec"].as_object()
    {
        fields.extend(spec.keys().filter(|field| *field != "targetRefs").cloned());
    }
    Entry {
        item: Item { object, status: None },
        place: None,
        fields,
    }
}
