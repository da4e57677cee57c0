//! Stands for the internet. Portico reaches it as its `HTTPS_PROXY`, and it ends TLS for the CA and the DNS providers.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Instant,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use futures::future::BoxFuture;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use portico_testkit::{
    client::{Client, request},
    pki::Pair,
    raw,
};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio_rustls::TlsAcceptor;

pub type Reply = Response<Full<Bytes>>;
type Server = Arc<dyn Fn(Call) -> BoxFuture<'static, Reply> + Send + Sync>;
type Fault = Box<dyn FnMut(&Call) -> Option<Reply> + Send>;

#[derive(Clone)]
pub struct Call {
    pub time: Instant,
    pub method: String,
    pub host: String,
    pub target: http::Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Call {
    pub fn query(&self, name: &str) -> Option<String> {
        let mut pairs = form_urlencoded::parse(self.target.query()?.as_bytes());
        pairs.find(|(own, _)| own == name).map(|(_, value)| value.into())
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Of a request to the CA.
    pub fn payload(&self) -> Value {
        let payload = BASE64_URL_SAFE_NO_PAD.decode(self.json()["payload"].as_str().unwrap());
        serde_json::from_slice(&payload.unwrap()).unwrap()
    }

    /// Passes it on as it is, with its `Host`.
    pub async fn forward(&self, mut client: Client) -> Reply {
        let mut head = request(&self.method, &format!("{}{}", self.host, self.target));
        head.headers_mut().unwrap().extend(self.headers.clone());
        let answer = client.send_body(head, self.body.clone()).await;
        let mut reply = Response::builder().status(answer.status);
        reply.headers_mut().unwrap().extend(answer.headers);
        reply.headers_mut().unwrap().remove("transfer-encoding");
        reply.body(answer.body.into()).unwrap()
    }
}

pub fn reply(status: u16, headers: &[(&str, &str)], body: impl ToString) -> Reply {
    let mut reply = Response::builder().status(status);
    for (name, value) in headers {
        reply = reply.header(*name, *value);
    }
    reply.body(body.to_string().into()).unwrap()
}

#[derive(Default)]
struct Shared {
    servers: Vec<(&'static str, Server)>,
    fault: Option<Fault>,
    /// With the status that each got.
    calls: Vec<(Call, u16)>,
}

pub struct Outside {
    pub address: SocketAddr,
    shared: Arc<Mutex<Shared>>,
}

async fn answer(shared: Arc<Mutex<Shared>>, request: Request<Incoming>) -> Result<Reply, Infallible> {
    let (head, body) = request.into_parts();
    let call = Call {
        time: Instant::now(),
        method: head.method.to_string(),
        host: head.headers["host"].to_str().unwrap().into(),
        target: head.uri,
        headers: head.headers,
        body: body.collect().await.unwrap().to_bytes(),
    };
    let (faulty, server) = {
        let mut shared = shared.lock().unwrap();
        let server = shared
            .servers
            .iter()
            .find(|(host, _)| *host == call.host)
            .unwrap()
            .1
            .clone();
        (shared.fault.as_mut().and_then(|fault| fault(&call)), server)
    };
    let reply = match faulty {
        Some(reply) => reply,
        None => server(call.clone()).await,
    };
    shared.lock().unwrap().calls.push((call, reply.status().as_u16()));
    Ok(reply)
}

impl Outside {
    /// The certificate is for all the hosts that it will serve.
    pub async fn start(certificate: &Pair) -> Self {
        let shared = Arc::<Mutex<Shared>>::default();
        let mut config = certificate.server(None);
        config.alpn_protocols.clear();
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let state = shared.clone();
        let address = raw::serve(move |mut client, _| {
            let acceptor = acceptor.clone();
            let state = state.clone();
            async move {
                assert!(raw::read_head(&mut client).await?.starts_with("CONNECT "));
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.ok()?;
                let stream = TokioIo::new(acceptor.accept(client).await.ok()?);
                let service = service_fn(|request| answer(state.clone(), request));
                http1::Builder::new().serve_connection(stream, service).await.ok()
            }
        });
        Self {
            address: address.await,
            shared,
        }
    }

    pub fn serve<F>(&self, host: &'static str, server: impl Fn(Call) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        let server: Server = Arc::new(move |call| Box::pin(server(call)));
        self.shared.lock().unwrap().servers.push((host, server));
    }

    /// It may answer any call in the server's place.
    pub fn set_fault(&self, fault: impl FnMut(&Call) -> Option<Reply> + Send + 'static) {
        self.shared.lock().unwrap().fault = Some(Box::new(fault));
    }

    /// Those whose path has this in it, and that got this status.
    pub fn calls(&self, part: &str, status: u16) -> Vec<Call> {
        let shared = self.shared.lock().unwrap();
        let matching = shared
            .calls
            .iter()
            .filter(|(call, own)| call.target.path().contains(part) && *own == status);
        matching.map(|(call, _)| call.clone()).collect()
    }
}
