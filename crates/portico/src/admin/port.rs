//! A read-only HTTP port, for probes and scrapers.

use std::{
    convert::Infallible,
    net::SocketAddr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::anyhow;
use bytes::Bytes;
use futures::{Stream, StreamExt, stream::BoxStream};
use http::{HeaderValue, Method, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use hyper::{body::Frame, server::conn::http1, service::service_fn};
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
    body: Body,
}

enum Body {
    Whole(String),
    Stream(BoxStream<'static, Bytes>),
}

impl Page {
    pub fn text(status: StatusCode, line: &str) -> Self {
        Self {
            status,
            content_type: "text/plain",
            body: Body::Whole(format!("{line}\n")),
        }
    }

    pub fn not_found() -> Self {
        Self::text(StatusCode::NOT_FOUND, "not found")
    }

    pub fn json(value: &Value) -> Self {
        Self {
            status: StatusCode::OK,
            content_type: "application/json",
            body: Body::Whole(format!("{value:#}\n")),
        }
    }

    /// For programs that ask every second.
    pub fn compact_json(value: &impl serde::Serialize) -> Self {
        Self {
            status: StatusCode::OK,
            content_type: "application/json",
            body: Body::Whole(serde_json::to_string(value).unwrap_or_default()),
        }
    }

    pub fn json_lines(lines: impl Stream<Item = Bytes> + Send + 'static) -> Self {
        Self {
            status: StatusCode::OK,
            content_type: "application/x-ndjson",
            body: Body::Stream(lines.boxed()),
        }
    }

    pub fn metrics(registry: &Registry) -> Self {
        let mut body = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut body, registry);
        Self {
            status: StatusCode::OK,
            content_type: "application/openmetrics-text; version=1.0.0; charset=utf-8",
            body: Body::Whole(body),
        }
    }
}

/// A request that came through a route has a loopback peer too.
pub fn is_from_this_machine(request: &Request, peer: SocketAddr) -> bool {
    peer.ip().to_canonical().is_loopback() && !request.headers().contains_key("x-forwarded-proto")
}

pub async fn open(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bound = side_port::bind(address).await;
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
    side_port::limit_stalls(&stream);
    let is_stream = AtomicBool::new(false);
    let service = service_fn(|request: http::Request<_>| {
        let page = match *request.method() {
            Method::GET | Method::HEAD => pages(&request.map(drop), peer),
            _ => Page::text(StatusCode::METHOD_NOT_ALLOWED, "read-only"),
        };
        is_stream.store(matches!(page.body, Body::Stream(_)), Relaxed);
        std::future::ready(Ok::<_, Infallible>(response(page)))
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection);
    let is_unfinished = timeout(CONNECTION_TIMEOUT, &mut connection).await.is_err();
    if is_unfinished && is_stream.load(Relaxed) {
        let _ = connection.await;
    }
}

fn response(page: Page) -> Response<UnsyncBoxBody<Bytes, Infallible>> {
    let mut response = Response::new(match page.body {
        Body::Whole(text) => text.boxed_unsync(),
        Body::Stream(pieces) => StreamBody::new(pieces.map(|piece| Ok(Frame::data(piece)))).boxed_unsync(),
    });
    *response.status_mut() = page.status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(page.content_type));
    response
}
