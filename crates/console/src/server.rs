//! The console's HTTP server.

use std::{convert::Infallible, future::ready, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::StreamExt;
use http::{
    HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri,
    header::{self, CONTENT_TYPE, HOST},
};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{body::Frame, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use portico_net::side_port;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{mpsc, oneshot},
};

use crate::{
    Message, hosts,
    query::Query,
    tail::{Tailer, Tails},
};

const CONNECTIONS: side_port::Limits = side_port::Limits {
    connections: 256,
    grace: Duration::from_secs(1),
    silence: IDLE_TIMEOUT,
};
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const LARGEST_HEAD: usize = 64 << 10;

const TEXT: &str = "text/plain; charset=utf-8";
const ASSETS: [(&str, &str, &str); 3] = [
    (
        "/console.css",
        "text/css; charset=utf-8",
        include_str!("../assets/console.css"),
    ),
    (
        "/console.js",
        "text/javascript; charset=utf-8",
        include_str!("../assets/console.js"),
    ),
    ("/icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];
const GUARDS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

type Body = UnsyncBoxBody<Bytes, Infallible>;

pub(crate) struct Server {
    messages: mpsc::Sender<Message>,
    hosts: Vec<String>,
    tails: Option<Tails>,
}

impl Server {
    pub fn new(messages: mpsc::Sender<Message>, hosts: Vec<String>, tailer: Option<Tailer>) -> Self {
        Self {
            messages,
            hosts,
            tails: tailer.map(Tails::new),
        }
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let serve = move |stream, _, place| self.clone().serve_connection(stream, place);
        side_port::serve(listener, CONNECTIONS, serve).await;
    }

    async fn serve_connection(self: Arc<Self>, stream: TcpStream, _place: side_port::Place) {
        let _ = stream.set_nodelay(true);
        side_port::limit_stalls(&stream);
        let service = service_fn(|request: Request<_>| {
            let server = self.clone();
            async move { Ok::<_, Infallible>(server.respond(request.map(drop)).await) }
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(LARGEST_HEAD)
            .serve_connection(TokioIo::new(stream), service);
        let _ = connection.await;
    }

    async fn respond(&self, request: Request<()>) -> Response<Body> {
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        if !hosts::is_allowed(header(HOST.as_str()).unwrap_or_default(), &self.hosts) {
            let advice = "The console does not answer to this name. Use localhost, or allow the name with --host.\n";
            return whole(StatusCode::MISDIRECTED_REQUEST, TEXT, advice);
        }
        // The right to ask proxies how they are must not lead around the console's login.
        if header("x-forwarded-uri").is_some_and(|uri| uri.starts_with("/api/v1/namespaces/")) {
            return whole(
                StatusCode::FORBIDDEN,
                TEXT,
                "The console is not served through the API server's proxy.\n",
            );
        }
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return whole(StatusCode::METHOD_NOT_ALLOWED, TEXT, "The console is read-only.\n");
        }
        let path = request.uri().path();
        if let Some((_, content_type, content)) = ASSETS.iter().find(|asset| asset.0 == path) {
            return whole(StatusCode::OK, content_type, *content);
        }
        match (path, &self.tails) {
            ("/healthz", _) => whole(StatusCode::OK, TEXT, "ok\n"),
            // Another site cannot read the stream, but it could have one started.
            ("/tail/events", _) if matches!(header("sec-fetch-site"), Some("cross-site" | "same-site")) => whole(
                StatusCode::FORBIDDEN,
                TEXT,
                "Only the console's own page may ask for this.\n",
            ),
            ("/tail/events", Some(tails)) => {
                let events = tails.events(&Query::parse(request.uri().query()));
                let frames = events.then(|event| ready(Ok(Frame::data(Bytes::from(event)))));
                response(
                    StatusCode::OK,
                    "text/event-stream",
                    StreamBody::new(frames).boxed_unsync(),
                )
            }
            _ => self.page(request.uri().clone()).await,
        }
    }

    async fn page(&self, uri: Uri) -> Response<Body> {
        let (reply, rendered) = oneshot::channel();
        let _ = self.messages.send(Message::Render(uri, reply)).await;
        match rendered.await {
            Ok(page) => whole(page.status, "text/html; charset=utf-8", page.html),
            Err(_) => whole(
                StatusCode::INTERNAL_SERVER_ERROR,
                TEXT,
                "The console has failed. Start it again.\n",
            ),
        }
    }
}

fn whole(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response<Body> {
    response(status, content_type, Full::new(body.into()).boxed_unsync())
}

fn response(status: StatusCode, content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    for (name, value) in GUARDS.into_iter().chain([(CONTENT_TYPE, content_type)]) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
