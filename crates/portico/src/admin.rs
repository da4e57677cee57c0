//! The admin port: health, readiness, metrics, recent failures, live requests and the running config. It changes nothing.

mod expiry;
pub mod port;
mod tail;

use std::{
    net::{IpAddr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use http::StatusCode;
use portico_api::running::{Failure, ProxyReport};
use portico_ir::Private;
use portico_net::warnings::{self, Subject};
use portico_server::{Health, Proxy, Resources};
use portico_telemetry::{RouteMetrics, Tap};
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch};

use self::port::{Page, Request};
pub use self::tail::Watchers;

/// Where it is in a cluster.
pub const ADMIN: SocketAddr = SocketAddr::new(IpAddr::V6(Ipv6Addr::UNSPECIFIED), portico_controller::PROXY_ADMIN_PORT);
const BIND_AGAIN: Duration = Duration::from_millis(250);

pub struct Admin {
    registry: Registry,
    is_ready: watch::Sender<bool>,
    resources: watch::Sender<Option<Resources>>,
    problems: watch::Sender<Vec<String>>,
    /// A controller has none.
    proxy: Option<ProxyView>,
}

/// What the port tells of a proxy.
pub struct ProxyView {
    health: Health,
    routes: RouteMetrics,
    tap: Tap,
    watchers: Watchers,
    outage: Option<Outage>,
}

impl ProxyView {
    pub fn new(proxy: &Proxy, watchers: Watchers, outage: Option<Outage>) -> Self {
        Self {
            health: proxy.health(),
            routes: proxy.route_metrics(),
            tap: proxy.tap(),
            watchers,
            outage,
        }
    }
}

/// Why a proxy has no config stream, while it has none.
pub type Outage = watch::Receiver<Option<String>>;

impl Admin {
    pub fn new(mut registry: Registry, proxy: Option<ProxyView>) -> Arc<Self> {
        let resources = watch::Sender::new(None);
        registry.register_collector(Box::new(expiry::Expiry(resources.subscribe())));
        Arc::new(Self {
            registry,
            is_ready: watch::Sender::new(false),
            resources,
            problems: watch::Sender::default(),
            proxy,
        })
    }

    /// Returns the address that it has got.
    pub async fn listen(self: &Arc<Self>, address: SocketAddr) -> anyhow::Result<SocketAddr> {
        let listener = port::open(address).await?;
        let bound = listener.local_addr()?;
        tokio::spawn(self.clone().serve_port(listener));
        Ok(bound)
    }

    /// For the host's network, where one port must do for a proxy and its successor. It has it from when it is ready and
    /// the port is free, until it begins to drain.
    pub async fn serve_while_ready(self: Arc<Self>, address: SocketAddr) {
        let mut readiness = self.is_ready.subscribe();
        let _ = readiness.wait_for(|is_ready| *is_ready).await;
        let serving = async {
            loop {
                match port::open(address).await {
                    Ok(listener) => self.clone().serve_port(listener).await,
                    Err(_) => tokio::time::sleep(BIND_AGAIN).await,
                }
            }
        };
        tokio::select! {
            () = serving => {}
            _ = readiness.wait_for(|is_ready| !*is_ready) => {}
        }
    }

    async fn serve_port(self: Arc<Self>, listener: TcpListener) {
        port::serve(listener, Arc::new(move |request, peer| self.respond(request, peer))).await;
    }

    pub fn set_ready(&self, is_ready: bool) {
        self.is_ready.send_replace(is_ready);
    }

    /// For `/status`.
    pub fn set_problems(&self, problems: Vec<String>) {
        self.problems.send_replace(problems);
    }

    pub fn why_not_alive(&self) -> Option<String> {
        Some(self.proxy.as_ref()?.health.problem()?.to_string())
    }

    pub fn why_not_ready(&self) -> Option<String> {
        if !*self.is_ready.borrow() {
            return Some("not ready".into());
        }
        self.why_not_alive()
    }

    pub fn set_resources(&self, resources: &Resources) {
        self.resources.send_replace(Some(resources.clone()));
    }

    fn respond(&self, request: &Request, peer: SocketAddr) -> Page {
        match request.uri().path() {
            "/readyz" => verdict(self.why_not_ready()),
            "/healthz" => verdict(self.why_not_alive()),
            "/metrics" => Page::metrics(&self.registry),
            "/status" if request.uri().query() == Some("traffic") => Page::compact_json(&ProxyReport {
                traffic: self.proxy.as_ref().map(|proxy| proxy.routes.traffic()),
                ..self.report()
            }),
            "/status" => Page::json(&json!(self.report())),
            "/tail" if let Some(proxy) = &self.proxy => {
                tail::respond(&proxy.tap, proxy.watchers, self.resources.subscribe(), request, peer)
            }
            "/config" if !port::is_from_this_machine(request, peer) => {
                Page::text(StatusCode::FORBIDDEN, "only for loopback callers")
            }
            "/config" if self.resources.borrow().is_some() => Page::json(&self.config()),
            _ => Page::not_found(),
        }
    }

    fn report(&self) -> ProxyReport {
        let mut failures = Vec::new();
        for (warning, cause) in warnings::recent() {
            let mut failure = Failure {
                reason: warning.reason.into(),
                message: match cause {
                    Some(cause) => format!("{} ({cause})", warning.text),
                    None => warning.text.into(),
                },
                ..Failure::default()
            };
            match warning.subject {
                Subject::Backend(address) => failure.endpoint = Some(address),
                Subject::Port(number) => failure.port = Some(number),
                Subject::Caller(..) | Subject::Server(_) | Subject::Policy(_) | Subject::Proxy => {}
            }
            failures.push(failure);
        }
        let outage = self.proxy.as_ref().and_then(|proxy| proxy.outage.as_ref());
        ProxyReport {
            outage: outage.and_then(|outage| outage.borrow().clone()),
            problems: self.problems.borrow().clone(),
            failures,
            traffic: None,
        }
    }

    fn config(&self) -> Value {
        let resources = self.resources.borrow().clone().unwrap_or_default();
        let entry = |(key, resource): (&portico_ir::Key, _)| json!({"gateway": key.gateway, "kind": key.kind, "name": key.name, "resource": resource});
        let mut all: Value = resources.iter().map(entry).collect();
        Private::redact(&mut all);
        all
    }
}

fn verdict(problem: Option<String>) -> Page {
    match problem {
        Some(problem) => Page::text(StatusCode::SERVICE_UNAVAILABLE, &problem),
        None => Page::text(StatusCode::OK, "ok"),
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use tokio::runtime::Builder;

    use super::*;

    #[test]
    fn a_dead_traffic_thread_fails_both_probes() {
        let traffic = Builder::new_current_thread()
            .enable_all()
            .build_local(Default::default())
            .unwrap();
        let (admin, _proxy) = traffic.block_on(async {
            let mut proxy = Proxy::start_here(Ipv4Addr::LOCALHOST.into(), &mut Registry::default()).unwrap();
            proxy.apply(Vec::new()).await;
            let view = ProxyView::new(&proxy, Watchers::OnThisMachine, None);
            (Admin::new(Registry::default(), Some(view)), proxy)
        });
        admin.set_ready(true);
        let probe = |path| admin.respond(&http::Request::get(path).body(()).unwrap(), ADMIN).status;
        assert_eq!(["/healthz", "/readyz"].map(probe), [200, 200]);
        // A panic unwinds through the runtime in the same way.
        drop(traffic);
        assert_eq!(["/healthz", "/readyz"].map(probe), [503, 503]);
    }
}
