//! Calls a proxy's admin port. In a cluster the API server relays the call, so no controller is needed.

use std::{net::SocketAddr, pin::pin, time::Duration};

use futures::{AsyncBufReadExt, AsyncReadExt};
use kube::Client;
use portico_api::{
    NamespacedName,
    running::{ProxyReport, TailLine},
};
use portico_ir::tail::{Event, Filter, TOKEN_HEADER};
use portico_reconcile::backoff;
use tokio::{sync::mpsc, time::timeout};

use crate::PROXY_ADMIN_PORT;

/// A proxy sends a line every second.
const SILENCE: Duration = Duration::from_secs(5);
const LONGEST_LINE: u64 = 64 << 10;

#[derive(Clone)]
pub struct AdminPort {
    client: Client,
    /// What comes before the port's own paths.
    prefix: String,
    /// The pod's name, or the port's address.
    pub name: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Question {
    Troubles,
    TroublesAndTraffic,
}

/// Why a stream of requests has ended.
pub(crate) enum End {
    NeverStarted(kube::Error),
    Interrupted(String),
}

impl AdminPort {
    /// For `portico run --admin`.
    pub fn at(address: SocketAddr) -> Result<Self, String> {
        let url = format!("http://{address}").parse();
        let mut config = kube::Config::new(url.map_err(|_| format!("{address} cannot stand in a URL"))?);
        config.root_cert = Some(Vec::new());
        config.default_retry = false;
        Ok(Self {
            client: config.try_into().map_err(|error| backoff::describe(&error))?,
            prefix: String::new(),
            name: address.to_string(),
        })
    }

    pub(crate) fn of_pod(client: &Client, pod: &NamespacedName) -> Self {
        let NamespacedName { namespace, name } = pod;
        Self {
            client: client.clone(),
            prefix: format!("/api/v1/namespaces/{namespace}/pods/{name}:{PROXY_ADMIN_PORT}/proxy"),
            name: name.to_string(),
        }
    }

    pub async fn report(&self, question: Question) -> kube::Result<ProxyReport> {
        let path = match question {
            Question::Troubles => "/status",
            Question::TroublesAndTraffic => "/status?traffic",
        };
        let request = http::Request::get(format!("{}{path}", self.prefix)).body(Vec::new());
        self.client.request(request.map_err(kube::Error::HttpError)?).await
    }

    /// Passes the proxy's requests on for as long as it sends them.
    pub(crate) async fn tail(&self, filter: &Filter, token: &str, lines: &mpsc::Sender<TailLine>) -> End {
        let query = serde_urlencoded::to_string(filter).unwrap_or_default();
        let request = http::Request::get(format!("{}/tail?{query}", self.prefix)).header(TOKEN_HEADER, token);
        let opening = async {
            let request = request.body(Vec::new()).map_err(kube::Error::HttpError)?;
            self.client.request_stream(request).await
        };
        let mut stream = pin!(match timeout(SILENCE, opening).await {
            Ok(Ok(stream)) => stream,
            Ok(Err(error)) => return End::NeverStarted(error),
            Err(elapsed) => return End::NeverStarted(kube::Error::Service(elapsed.into())),
        });
        let mut text = Vec::new();
        let mut has_started = false;
        loop {
            text.clear();
            let mut limited = (&mut stream).take(LONGEST_LINE);
            match timeout(SILENCE, limited.read_until(b'\n', &mut text)).await {
                Ok(Ok(1..)) => {}
                Ok(_) => return End::Interrupted("the connection has ended".into()),
                Err(_) => return End::Interrupted("it has gone silent".into()),
            }
            let proxy = self.name.clone();
            let line = match serde_json::from_slice(&text) {
                Ok(Event::Started) => TailLine::Watching { proxy },
                Ok(Event::Request(request)) => TailLine::Request { proxy, request },
                Ok(Event::Lost(count)) => TailLine::Lost { proxy, count },
                Ok(Event::Heartbeat) => continue,
                Err(_) if has_started => return End::Interrupted("it sent a line that cannot be read".into()),
                Err(_) => return End::NeverStarted(kube::Error::Service("this is not Portico's admin port".into())),
            };
            has_started = true;
            // Whoever started the tail ends it when nobody reads.
            let _ = lines.send(line).await;
        }
    }
}

/// With the innermost cause, such as a refused connection.
pub fn describe_failure(error: &kube::Error) -> String {
    if backoff::code(error).is_some() {
        return backoff::describe(error).trim_end().into();
    }
    let mut cause: &dyn std::error::Error = error;
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    cause.to_string()
}
