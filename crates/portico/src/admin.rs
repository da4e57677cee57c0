//! The admin port: health, readiness, metrics, recent failures and the running config. It changes nothing.

mod expiry;

use std::{
    convert::Infallible,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::anyhow;
use http::{Method, Request, Response, StatusCode, header};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use portico_api::running::{Failure, ProxyReport};
use portico_ir::Private;
use portico_net::{
    proxy_protocol,
    side_port::{self, Place},
    warnings::{self, Subject},
};
use portico_server::{Health, Resources};
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};

/// Where it is in a cluster.
pub const ADMIN: SocketAddr = SocketAddr::new(IpAddr::V6(Ipv6Addr::UNSPECIFIED), portico_controller::PROXY_ADMIN_PORT);
const CONNECTIONS: side_port::Limits = side_port::Limits {
    connections: 128,
    grace: Duration::from_millis(50),
    silence: CONNECTION_TIMEOUT,
};
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const BIND_AGAIN: Duration = Duration::from_millis(250);
const TEXT: &str = "text/plain";

pub struct Admin {
    registry: Registry,
    health: Health,
    is_ready: watch::Sender<bool>,
    resources: watch::Sender<Option<Resources>>,
    outage: Option<Outage>,
}

/// Why a proxy has no config stream, while it has none.
pub type Outage = watch::Receiver<Option<String>>;

impl Admin {
    pub async fn start(
        address: Option<SocketAddr>,
        mut registry: Registry,
        health: Health,
        outage: Option<Outage>,
    ) -> anyhow::Result<Arc<Self>> {
        let resources = watch::Sender::new(None);
        registry.register_collector(Box::new(expiry::Expiry(resources.subscribe())));
        let admin = Arc::new(Self {
            registry,
            health,
            is_ready: watch::Sender::new(false),
            resources,
            outage,
        });
        if let Some(address) = address {
            let listener = bind(address).await;
            let listener = listener.map_err(|error| anyhow!("cannot open the admin port {address}: {error}"))?;
            tokio::spawn(admin.clone().serve_port(listener));
        }
        Ok(admin)
    }

    /// For the host's network, where one port must do for a proxy and its successor. It has it from when it is ready and
    /// the port is free, until it begins to drain.
    pub async fn serve_while_ready(self: Arc<Self>, address: SocketAddr) {
        let mut readiness = self.is_ready.subscribe();
        let _ = readiness.wait_for(|is_ready| *is_ready).await;
        let serving = async {
            loop {
                match bind(address).await {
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
        let serve = move |stream, peer, place| self.clone().serve(stream, peer, place);
        side_port::serve(listener, CONNECTIONS, serve).await;
    }

    pub fn set_ready(&self, is_ready: bool) {
        self.is_ready.send_replace(is_ready);
    }

    pub fn why_not_alive(&self) -> Option<String> {
        self.health.problem().map(|problem| problem.to_string())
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

    async fn serve(self: Arc<Self>, mut stream: TcpStream, peer: SocketAddr, _place: Place) {
        // A balancer that speaks the PROXY protocol does so in its health checks too. The header is not believed.
        let skipping = tokio::time::timeout(CONNECTION_TIMEOUT, proxy_protocol::skip(&mut stream));
        if !matches!(skipping.await, Ok(Ok(()))) {
            return;
        }
        let service = service_fn(|request| std::future::ready(Ok::<_, Infallible>(self.respond(&request, peer))));
        let connection = http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        let _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
    }

    fn respond<B>(&self, request: &Request<B>, peer: SocketAddr) -> Response<String> {
        let (status, kind, body) = match request.uri().path() {
            _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
                (StatusCode::METHOD_NOT_ALLOWED, TEXT, "read-only\n".into())
            }
            "/readyz" => verdict(self.why_not_ready()),
            "/healthz" => verdict(self.why_not_alive()),
            "/metrics" => {
                let mut text = String::new();
                let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
                (
                    StatusCode::OK,
                    "application/openmetrics-text; version=1.0.0; charset=utf-8",
                    text,
                )
            }
            "/status" => (
                StatusCode::OK,
                "application/json",
                format!("{:#}\n", json!(self.report())),
            ),
            // A request that came through a route has a loopback peer too.
            "/config"
                if !peer.ip().to_canonical().is_loopback() || request.headers().contains_key("x-forwarded-proto") =>
            {
                (StatusCode::FORBIDDEN, TEXT, "only for loopback callers\n".into())
            }
            "/config" if self.resources.borrow().is_some() => (StatusCode::OK, "application/json", self.config()),
            _ => (StatusCode::NOT_FOUND, TEXT, "not found\n".into()),
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(header::CONTENT_TYPE, header::HeaderValue::from_static(kind));
        response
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
                Subject::Server(_) | Subject::Policy(_) | Subject::Proxy => {}
            }
            failures.push(failure);
        }
        ProxyReport {
            outage: self.outage.as_ref().and_then(|outage| outage.borrow().clone()),
            failures,
        }
    }

    fn config(&self) -> String {
        let resources = self.resources.borrow().clone().unwrap_or_default();
        let entry = |(key, resource): (&portico_ir::Key, _)| json!({"gateway": key.gateway, "kind": key.kind, "name": key.name, "resource": resource});
        let mut all: Value = resources.iter().map(entry).collect();
        Private::redact(&mut all);
        format!("{all:#}\n")
    }
}

async fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    match TcpListener::bind(address).await {
        // The host has no IPv6.
        Err(_) if address.is_ipv6() && address.ip().is_unspecified() => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    }
}

fn verdict(problem: Option<String>) -> (StatusCode, &'static str, String) {
    match problem {
        Some(problem) => (StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{problem}\n")),
        None => (StatusCode::OK, TEXT, "ok\n".into()),
    }
}

#[cfg(test)]
mod tests {
    use portico_server::Proxy;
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
            let admin = Admin::start(None, Registry::default(), proxy.health(), None)
                .await
                .unwrap();
            (admin, proxy)
        });
        admin.set_ready(true);
        let probe = |path| admin.respond(&Request::get(path).body(()).unwrap(), ADMIN).status();
        assert_eq!(["/healthz", "/readyz"].map(probe), [200, 200]);
        // A panic unwinds through the runtime in the same way.
        drop(traffic);
        assert_eq!(["/healthz", "/readyz"].map(probe), [503, 503]);
    }
}
