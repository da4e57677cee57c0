//! The commands that work with a cluster: `controller`, `proxy` and `wait`.

use std::{
    cell::Cell,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    num::NonZeroUsize,
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use portico_api::Kind;
use portico_controller::{Controller, PROXY_ADMIN_PORT, WaitError};
use portico_delivery::{Client, ClientOptions};
use portico_ir::Resource;
use portico_proxy::Proxy;
use prometheus_client::registry::Registry;
use tokio::sync::Mutex;

use crate::{
    admin::Admin,
    process::{self, Signals, parse_duration},
    report::{complain, say},
};

const ADMIN: SocketAddr = SocketAddr::new(IpAddr::V6(Ipv6Addr::UNSPECIFIED), PROXY_ADMIN_PORT);

#[derive(clap::Args)]
pub struct ControllerArgs {
    /// The namespace of the Lease and of the CA's Secret.
    #[arg(long, env = "POD_NAMESPACE")]
    namespace: String,
    /// Names the Lease and the Secret.
    #[arg(long, default_value = "portico")]
    name: String,
    /// This replica's name in the Lease.
    #[arg(long, env = "POD_NAME")]
    pod_name: String,
    /// The address at which proxies reach this replica.
    #[arg(long, env = "POD_IP")]
    pod_ip: IpAddr,
    /// The port of the config stream.
    #[arg(long, default_value_t = 18443)]
    port: u16,
    /// The Service through which proxies reach any replica.
    #[arg(long, value_name = "HOST:PORT")]
    service: String,
    /// The image that proxies run, unless their class names another.
    #[arg(long, value_name = "IMAGE")]
    proxy_image: String,
    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"], value_name = "POLICY")]
    proxy_pull_policy: String,
    /// Ends the full names of Services in policies.
    #[arg(long, default_value = "cluster.local", value_name = "DOMAIN")]
    cluster_domain: String,
    /// Let routes use ExternalName Services, and policies IP addresses and outside names.
    #[arg(long)]
    allow_external_addresses: bool,
    /// Serve /healthz, /readyz and /metrics here.
    #[arg(long, default_value_t = ADMIN, value_name = "ADDR:PORT")]
    admin: SocketAddr,
}

pub async fn controller(args: ControllerArgs) -> anyhow::Result<ExitCode> {
    let (mut signals, mut registry) = (Signals::listen()?, Registry::with_prefix("portico_controller"));
    let options = portico_controller::Options {
        namespace: args.namespace,
        name: args.name,
        pod_name: args.pod_name,
        advertise: SocketAddr::new(args.pod_ip, args.port),
        service: args.service,
        cluster_domain: args.cluster_domain,
        proxy_image: args.proxy_image,
        proxy_pull_policy: args.proxy_pull_policy,
        allow_external_addresses: args.allow_external_addresses,
    };
    let controller = Controller::start(options, &mut registry).await?;
    let admin = Admin::start(Some(args.admin), registry).await?;
    let on_ready = || {
        tracing::info!("ready");
        admin.set_ready(true);
    };
    controller.run(on_ready, signals.next()).await?;
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
pub struct ProxyArgs {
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
    /// Serve /healthz, /readyz, /metrics and /config here.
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

pub async fn proxy(args: ProxyArgs) -> anyhow::Result<ExitCode> {
    let (mut signals, mut registry) = (Signals::listen()?, Registry::with_prefix("portico_proxy"));
    let options = portico_proxy::Options { bind: args.bind, threads: process::threads(args.threads) };
    let proxy = Mutex::new(Proxy::start(&options, &mut registry)?);
    let options = ClientOptions {
        controller: args.controller,
        roots: args.controller_ca,
        token_file: args.token_file,
        cache_file: args.cache_file,
    };
    let client = Client::new(options, &mut registry)?;
    let admin = Admin::start(Some(args.admin), registry).await?;
    let is_draining = Cell::new(false);
    let follow = client.run(async |transaction| {
        let mut proxy = proxy.lock().await;
        let failures = proxy.apply(transaction).await;
        admin.set_resources(proxy.resources());
        admin.set_ready(!is_draining.get());
        process::follow_log_level(&proxy);
        let mut unopened = Vec::new();
        for (port, error) in failures {
            tracing::error!(%port, %error, "cannot listen");
            let is_on_it =
                |resource: &Resource| matches!(resource, Resource::Listener(l) if l.protocol.port(l.port) == port);
            unopened.extend(
                proxy.resources().iter().filter(|(_, resource)| is_on_it(resource)).map(|(key, _)| key.clone()),
            );
        }
        unopened
    });
    // Config goes on arriving during the delay, since backends may be leaving too.
    let drain = async {
        signals.next().await;
        tracing::info!("draining");
        is_draining.set(true);
        admin.set_ready(false);
        let delay = process::begin_drain(&*proxy.lock().await, args.drain_delay).await;
        let _ = tokio::time::timeout(delay, signals.next()).await;
    };
    tokio::select! {
        () = follow => {}
        () = drain => {}
    }
    signals.stop(&proxy.into_inner(), args.drain_timeout).await;
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
pub struct WaitArgs {
    /// The route, such as httproute/shop.
    #[arg(value_name = "KIND/NAME", value_parser = parse_route)]
    route: (Kind, String),
    /// The default is the kubeconfig context's.
    #[arg(short, long)]
    namespace: Option<String>,
    /// Exit with 1 after this long.
    #[arg(long, default_value = "60s", value_parser = parse_duration, value_name = "DURATION")]
    timeout: Duration,
}

fn parse_route(text: &str) -> Result<(Kind, String), &'static str> {
    let advice = "write it like httproute/NAME, with httproute, grpcroute, tlsroute, tcproute or udproute";
    let (given, name) = text.split_once('/').ok_or(advice)?;
    // `kubectl -o name` adds the group.
    let given = given.split('.').next().unwrap_or(given);
    let is_named = |kind: &Kind| {
        kind.is_route() && [kind.name(), kind.plural()].iter().any(|known| known.eq_ignore_ascii_case(given))
    };
    Ok((Kind::ALL.into_iter().find(is_named).ok_or(advice)?, name.to_owned()))
}

pub async fn wait(WaitArgs { route: (kind, name), namespace, timeout }: WaitArgs) -> anyhow::Result<ExitCode> {
    match portico_controller::wait_until_live(kind, namespace, &name, timeout).await {
        Ok(()) => say(format_args!("{kind} {name} is live")),
        Err(error @ WaitError::TimedOut(_)) => {
            complain(error);
            return Ok(ExitCode::FAILURE);
        }
        Err(error) => return Err(error.into()),
    }
    Ok(ExitCode::SUCCESS)
}
