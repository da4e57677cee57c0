//! `portico proxy`: a Gateway's proxy, or a sidecar.

use std::{
    cell::Cell,
    net::{IpAddr, SocketAddr},
    num::NonZeroUsize,
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use portico_delivery::{Client, ClientOptions, Role};
use portico_ir::{Resource, mesh::KubeletProbes};
use portico_server::{Proxy, Sidecar};
use prometheus_client::registry::Registry;
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use tokio::sync::{Mutex, watch};

use crate::{
    admin::{ADMIN, Admin, ProxyView, Watchers},
    allocator::{self, PromptReturn},
    controller::parse_json,
    probe,
    process::{self, Signals, parse_duration},
    sidecar,
};

#[derive(clap::Args)]
pub struct Args {
    /// Where the config comes from.
    #[arg(long, value_name = "HOST:PORT")]
    controller: String,
    /// The CAs that the controller's certificate may come from, in PEM.
    #[arg(long, env = "PORTICO_CONTROLLER_CA", hide_env_values = true, value_name = "PEM")]
    controller_ca: String,
    /// Holds the pod's token for the controller.
    #[arg(long, value_name = "PATH")]
    token_file: PathBuf,
    /// Keeps the last config, with its keys, for a restart while no controller is up.
    #[arg(long, value_name = "PATH")]
    cache_file: Option<PathBuf>,
    /// The address to listen on. The default is all.
    #[arg(long, value_name = "ADDR")]
    bind: Option<IpAddr>,
    /// Be a sidecar, which takes the connections that `portico capture` redirects to this port.
    #[arg(long, value_name = "PORT")]
    capture_port: Option<u16>,
    /// As a sidecar, take the connections to the pod here.
    #[arg(long, requires = "capture_port", value_name = "PORT")]
    inbound_port: Option<u16>,
    /// The application's probes and hooks, which the sidecar runs for the kubelet.
    #[arg(long, env = "PORTICO_PROBES", hide_env_values = true, default_value = "{}", value_parser = parse_json::<KubeletProbes>, value_name = "JSON")]
    probes: KubeletProbes,
    /// Run on the host's network, and share the node's ports with the other proxies of this name.
    #[arg(long, value_name = "NAME")]
    host_network: Option<String>,
    /// Answer `portico probe` here.
    #[arg(long, value_name = "PATH")]
    probe_socket: Option<PathBuf>,
    /// Serve /healthz, /readyz, /metrics, /status and /config here.
    #[arg(long, default_value_t = ADMIN, value_name = "ADDR:PORT")]
    admin: SocketAddr,
    /// Traffic threads. The default is one for each CPU that the container may use, up to 8.
    #[arg(long, env = "PORTICO_THREADS", value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// How long to keep accepting after a signal to stop, while the load balancer catches up.
    #[arg(long, default_value = "10s", value_parser = parse_duration, value_name = "DURATION")]
    drain_delay: Duration,
    /// How long to wait after that for the work in progress.
    #[arg(long, default_value = "45s", value_parser = parse_duration, value_name = "DURATION")]
    drain_timeout: Duration,
}

/// The image permits the program to bind low ports, and this puts that into effect. If the image did that itself, the
/// program could not even start in a container that lacks the capability. Threads inherit it, so it comes before any.
pub fn take_up_low_ports() {
    if let Ok(mut sets) = capabilities(None) {
        sets.effective |= sets.permitted & CapabilitySet::NET_BIND_SERVICE;
        // If this fails, opening such a port does, and is reported.
        let _ = set_capabilities(None, sets);
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::listen()?;
    let mut registry = Registry::with_prefix("portico_proxy");
    let mut role = Role::Proxy;
    if let (Some(outbound_port), Some(_)) = (args.capture_port, args.inbound_port) {
        role = sidecar::test_capture(outbound_port, &args.controller).await?;
    }
    let options = portico_server::Options {
        bind: args.bind,
        threads: process::threads(args.threads),
        sidecar: args.capture_port.map(|outbound_port| Sidecar {
            outbound_port,
            inbound_port: args.inbound_port,
            probes: args.probes,
        }),
        host_network: args.host_network.clone().map(|fleet| portico_server::HostNetwork {
            fleet,
            internal_port: portico_api::INTERNAL_PORT,
        }),
    };
    let proxy = Proxy::start(&options, &mut registry)?;
    let activator = proxy.activator();
    let (report, demand) = watch::channel(Vec::new());
    let (directives, directed) = watch::channel(Vec::new());
    tokio::spawn(async move { activator.run(directed, report).await });
    let options = ClientOptions {
        role,
        controller: args.controller,
        roots: args.controller_ca,
        token_file: args.token_file,
        cache_file: args.cache_file,
        demand,
        directives,
    };
    let client = Client::new(options, &mut registry)?;
    let view = ProxyView::new(&proxy, Watchers::WithTicket, Some(client.outage()));
    let admin = Admin::new(registry, Some(view));
    let proxy = Mutex::new(proxy);
    if args.host_network.is_some() {
        tokio::spawn(admin.clone().serve_while_ready(args.admin));
    } else {
        admin.listen(args.admin).await?;
    }
    if let Some(path) = &args.probe_socket {
        probe::answer(path, admin.clone())?;
    }
    let is_draining = Cell::new(false);
    let mut until_first_config = Some(PromptReturn::begin());
    let follow = client.run(async |transaction| {
        let mut proxy = proxy.lock().await;
        let failures = proxy.apply(transaction).await;
        drop(until_first_config.take());
        admin.set_resources(proxy.resources());
        // A pod can do nothing without its sidecar's ports.
        let mut is_ready = !is_draining.get() && (args.capture_port.is_none() || failures.is_empty());
        if let Role::Sidecar { is_bypassed } = role {
            is_ready &= sidecar::follow(&proxy, &admin, is_bypassed).await;
        }
        admin.set_ready(is_ready);
        process::follow_log_level(&proxy);
        let mut unopened = Vec::new();
        for (port, error) in failures {
            tracing::error!(%port, %error, "cannot listen");
            for (key, resource) in proxy.resources().iter() {
                if let Resource::Listener(listener) = resource
                    && listener.protocol.port(listener.port) == port
                {
                    unopened.push(key.clone());
                }
            }
        }
        unopened
    });
    // The stream stays to the end: backends may be leaving too, and the scaler must know of the requests that are left.
    let drain = async {
        signals.next().await;
        tracing::info!("draining");
        is_draining.set(true);
        admin.set_ready(false);
        let delay = process::begin_drain(&*proxy.lock().await, args.drain_delay).await;
        let _ = tokio::time::timeout(delay, signals.next()).await;
        proxy.lock().await.hand_over().await;
        let stopped = signals.stop(&*proxy.lock().await, args.drain_timeout);
        stopped.await;
    };
    tokio::select! {
        () = follow => {}
        () = drain => {}
        () = allocator::keep_returning_memory() => {}
    }

    Ok(ExitCode::SUCCESS)
}
