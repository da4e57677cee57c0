//! A read-only HTTP port, for probes and scrapers.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::anyhow;
use http::{HeaderValue, Method, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use portico_net::{proxy_protocol, side_port};
use prometheus_client::registry::Registry;
use serde_json::Value;
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};

const CONNECTIONS: side_port::Limits = side_port::Limits {
    connections: 128,
    grace: Duration::from_millis(50),
    silence: CONNECTION_TIMEOUT,
};
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

pub type Request = http::Request<()>;
/// It gets the peer's address too.
pub type Pages = Arc<dyn Fn(&Request, SocketAddr) -> Page + Send + Sync>;

pub struct Page {
    pub status: StatusCode,
    content_type: &'static str,
    body: String,
}

impl Page {
    pub fn text(status: StatusCode, line: &str) -> Self {
        Self {
            status,
            content_type: "text/plain",
            body: format!("{line}\n"),
        }
    }

    pub fn not_found() -> Self {
        Self::text(StatusCode::NOT_FOUND, "not found")
    }

    pub fn json(value: &Value) -> Self {
        Self {
            status: StatusCode::OK,
            content_type: "application/json",
            body: format!("{value:#}\n"),
        }
    }

    pub fn metrics(registry: &Registry) -> Self {
        let mut body = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut body, registry);
        Self {
            status: StatusCode::OK,
            content_type: "application/openmetrics-text; version=1.0.0; charset=utf-8",
            body,
        }
    }
}

pub async fn open(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bound = match TcpListener::bind(address).await {
        // The host has no IPv6.
        Err(_) if address.is_ipv6() && address.ip().is_unspecified() => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    };
    bound.map_err(|error| anyhow!("cannot open the admin port {address}: {error}"))
}

pub async fn serve(listener: TcpListener, pages: Pages) {
    let serve = move |stream, peer, place| serve_connection(pages.clone(), stream, peer, place);
    side_port::serve(listener, CONNECTIONS, serve).await;
}

async fn serve_connection(pages: Pages, mut stream: TcpStream, peer: SocketAddr, _place: side_port::Place) {
    // A balancer that speaks the PROXY protocol does so in its health checks too. The header is not believed.
    if !matches!(
        timeout(CONNECTION_TIMEOUT, proxy_protocol::skip(&mut stream)).await,
        Ok(Ok(()))
    ) {
        return;
    }
    let service = service_fn(|request: http::Request<_>| {
        std::future::ready(Ok::<_, Infallible>(respond(&pages, &request.map(drop), peer)))
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service);
    let _ = timeout(CONNECTION_TIMEOUT, connection).await;
}

fn respond(pages: &Pages, request: &Request, peer: SocketAddr) -> Response<String> {
    let page = match *request.method() {
        Method::GET | Method::HEAD => pages(request, peer),
        _ => Page::text(StatusCode::METHOD_NOT_ALLOWED, "read-only"),
    };
    let mut response = Response::new(page.body);
    *response.status_mut() = page.status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(page.content_type));
    response
}
