//! A backend for HTTP/1.1, HTTP/2, WebSocket and gRPC. It answers with what it saw, unless a header says otherwise:
//!
//! - `x-status`: that status. `x-fail-first`: 503 for the backend's first so many requests.
//! - `x-delay-first`: no answer ever, for its first so many requests.
//! - `x-respond`: a `name=value` header to add.
//! - `x-echo`: the request's body and trailers, as they arrive.
//! - `x-sleep`: the answer comes after so many milliseconds.
//! - `x-ticks`: so many lines, one a second.
//!
//! For a caller that cannot set headers, the paths `/status/NUMBER`, `/sleep/NUMBER` and `/ticks/NUMBER` stand for those.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Channel, Full};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use rustls::ServerConfig;
use serde::{Deserialize, Serialize};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{JoinHandle, JoinSet},
};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::{WebSocketStream, tungstenite};
use tokio_util::either::Either;
use tonic::body::Body;

use crate::{grpc, library, soon};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Seen {
    pub backend: String,
    pub method: String,
    pub target: String,
    pub host: String,
    pub is_http2: bool,
    pub headers: BTreeMap<String, String>,
    pub trailers: BTreeMap<String, String>,
    pub body: String,
    pub peer_address: String,
    pub peer_port: u16,
    /// Tells this backend from others of its name.
    pub instance: u64,
    /// How many requests it had before this one, and how many were sleeping along with it.
    pub earlier: usize,
    pub sleeping: usize,
}

struct State {
    name: String,
    instance: u64,
    hits: AtomicUsize,
    sleeping: AtomicUsize,
    last: watch::Sender<Option<Seen>>,
}

pub struct Backend {
    pub address: SocketAddr,
    state: Arc<State>,
    stopping: watch::Sender<()>,
    task: JoinHandle<()>,
}

impl Backend {
    pub async fn start(name: &str) -> Self {
        Self::start_on(name, "127.0.0.1:0", None).await
    }

    pub async fn start_tls(name: &str, tls: ServerConfig) -> Self {
        Self::start_on(name, "127.0.0.1:0", Some(tls)).await
    }

    pub async fn start_on(name: &str, address: &str, tls: Option<ServerConfig>) -> Self {
        let listener = TcpListener::bind(address).await.unwrap();
        let state = Arc::new(State {
            name: name.into(),
            instance: fastrand::u64(..),
            hits: 0.into(),
            sleeping: 0.into(),
            last: watch::Sender::new(None),
        });
        let (stopping, stopped) = watch::channel(());
        Self {
            address: listener.local_addr().unwrap(),
            state: state.clone(),
            stopping,
            task: tokio::spawn(accept(listener, state, tls, stopped)),
        }
    }

    pub fn hits(&self) -> usize {
        self.state.hits.load(Relaxed)
    }

    /// Waits for a whole request, and returns the latest.
    pub async fn last(&self) -> Seen {
        soon(self.state.last.subscribe().wait_for(Option::is_some))
            .await
            .unwrap()
            .clone()
            .unwrap()
    }

    /// Stops listening, and finishes the requests in progress.
    pub async fn stop(self) {
        self.stopping.send_replace(());
        self.task.await.unwrap();
    }
}

async fn accept(listener: TcpListener, state: Arc<State>, tls: Option<ServerConfig>, mut stopped: watch::Receiver<()>) {
    let tls = tls.map(|config| TlsAcceptor::from(Arc::new(config)));
    let mut connections = JoinSet::new();
    loop {
        let (stream, peer) = tokio::select! {
            Ok(accepted) = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
            _ = stopped.changed() => break,
        };
        connections.spawn(serve(stream, peer, state.clone(), tls.clone(), stopped.clone()));
    }
    drop(listener);
    connections.join_all().await;
}

async fn serve(
    stream: TcpStream,
    peer: SocketAddr,
    state: Arc<State>,
    tls: Option<TlsAcceptor>,
    mut stopped: watch::Receiver<()>,
) {
    if stream.set_nodelay(true).is_err() {
        return;
    }
    let stream = match tls {
        Some(tls) => match tls.accept(stream).await {
            Ok(stream) => Either::Right(stream),
            Err(_) => return,
        },
        None => Either::Left(stream),
    };
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http2().max_concurrent_streams(10).max_header_list_size(1 << 20);
    let service = service_fn(move |request| respond(state.clone(), peer, request));
    let mut connection = std::pin::pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => return,
        _ = stopped.changed() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

fn flatten(headers: &HeaderMap) -> BTreeMap<String, String> {
    let mut flat = BTreeMap::new();
    for name in headers.keys() {
        let mut values = Vec::new();
        for value in headers.get_all(name) {
            values.push(String::from_utf8_lossy(value.as_bytes()));
        }
        flat.insert(name.to_string(), values.join("|"));
    }
    flat
}

fn number_after(prefix: &str, path: &str) -> usize {
    path.strip_prefix(prefix)
        .and_then(|rest| rest.parse().ok())
        .unwrap_or(0)
}

async fn respond(
    state: Arc<State>,
    peer: SocketAddr,
    request: Request<Incoming>,
) -> Result<Response<Body>, hyper::Error> {
    let earlier = state.hits.fetch_add(1, Relaxed);
    let headers = flatten(request.headers());
    let path = request.uri().path().to_owned();
    let number = |name: &str| match (headers.get(name), name) {
        (Some(text), _) => text.parse::<usize>().unwrap(),
        (None, "x-status") => number_after("/status/", &path),
        (None, "x-sleep") => number_after("/sleep/", &path),
        (None, "x-ticks") => number_after("/ticks/", &path),
        (None, _) => 0,
    };
    if earlier < number("x-delay-first") {
        return std::future::pending().await;
    }
    let mut sleeping = 0;
    if number("x-sleep") > 0 {
        sleeping = state.sleeping.fetch_add(1, Relaxed) + 1;
        tokio::time::sleep(Duration::from_millis(number("x-sleep") as u64)).await;
        state.sleeping.fetch_sub(1, Relaxed);
    }
    let mut response = Response::builder().header("x-backend", &state.name);
    if let Some((name, value)) = headers.get("x-respond").and_then(|pair| pair.split_once('=')) {
        response = response.header(name, value);
    }
    if path.starts_with("/test.") {
        return Ok(grpc::serve(state.name.clone(), request).await);
    }
    if library::has_path(&path) {
        return Ok(library::serve(request).await);
    }
    if headers.contains_key("sec-websocket-key") {
        return Ok(websocket(request));
    }
    if headers.contains_key("x-echo") {
        if let Some(names) = headers.get("trailer") {
            response
                .headers_mut()
                .unwrap()
                .insert("trailer", names.parse().unwrap());
        }
        return Ok(response.body(Body::new(request.into_body())).unwrap());
    }
    if number("x-ticks") > 0 {
        return Ok(response.body(ticks(number("x-ticks"))).unwrap());
    }

    let status = if earlier < number("x-fail-first") {
        503
    } else {
        number("x-status").max(200)
    };
    let (head, body) = request.into_parts();
    let body = body.collect().await?;
    let host = match head.uri.authority() {
        Some(authority) => authority.to_string(),
        None => headers.get("host").cloned().unwrap_or_default(),
    };
    let seen = Seen {
        backend: state.name.clone(),
        method: head.method.to_string(),
        target: head.uri.path_and_query().unwrap().to_string(),
        host,
        is_http2: head.version == http::Version::HTTP_2,
        trailers: body.trailers().map(flatten).unwrap_or_default(),
        body: String::from_utf8_lossy(&body.to_bytes()).into(),
        peer_address: peer.ip().to_canonical().to_string(),
        peer_port: peer.port(),
        instance: state.instance,
        earlier,
        sleeping,
        headers,
    };
    let json = serde_json::to_vec(&seen).unwrap();
    state.last.send_replace(Some(seen));
    let body = if head.method == http::Method::HEAD {
        Body::empty()
    } else {
        Body::new(Full::new(Bytes::from(json)))
    };
    Ok(response.status(status as u16).body(body).unwrap())
}

fn ticks(count: usize) -> Body {
    let (mut sender, body) = Channel::<Bytes, Infallible>::new(1);
    tokio::spawn(async move {
        let mut clock = tokio::time::interval(Duration::from_secs(1));
        for _ in 0..count {
            clock.tick().await;
            if sender.send_data("tick\n".into()).await.is_err() {
                break;
            }
        }
    });
    Body::new(body)
}

fn websocket(request: Request<Incoming>) -> Response<Body> {
    let accept = tungstenite::handshake::derive_accept_key(request.headers()["sec-websocket-key"].as_bytes());
    tokio::spawn(async move {
        let Ok(upgraded) = hyper::upgrade::on(request).await else {
            return;
        };
        let upgraded = TokioIo::new(upgraded);
        let mut socket = WebSocketStream::from_raw_socket(upgraded, tungstenite::protocol::Role::Server, None).await;
        while let Some(Ok(message)) = socket.next().await {
            if socket.send(message).await.is_err() {
                break;
            }
        }
    });
    Response::builder()
        .status(101)
        .header("connection", "upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-accept", accept)
        .body(Body::empty())
        .unwrap()
}
