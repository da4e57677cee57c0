//! One client connection, of either version of HTTP, and a WebSocket.

use std::{convert::Infallible, error::Error, net::SocketAddr, sync::Arc};

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use http::{HeaderMap, Request, Response, request::Builder};
use http_body_util::{BodyExt, Channel, Full, channel::Sender};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::{ClientConfig, pki_types::CertificateDer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_tungstenite::WebSocketStream;
pub use tonic::body::Body;

use crate::{backend::Seen, soon};

pub type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// `target` is a path, with a host in front if that matters.
pub fn request(method: &str, target: &str) -> Builder {
    let host = if target.starts_with('/') { "any.test" } else { "" };
    Request::builder().method(method).uri(format!("http://{host}{target}"))
}

pub fn get(target: &str) -> Builder {
    request("GET", target)
}

pub fn full(data: impl Into<Bytes>) -> Body {
    Body::new(Full::new(data.into()))
}

pub fn streamed() -> (Sender<Bytes, Infallible>, Body) {
    let (sender, body) = Channel::new(16);
    (sender, Body::new(body))
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: HeaderMap,
}

impl Reply {
    pub async fn read(response: Response<Incoming>) -> Result<Self> {
        let (head, body) = response.into_parts();
        let body = body.collect().await?;
        let trailers = body.trailers().cloned().unwrap_or_default();
        Ok(Self {
            status: head.status.as_u16(),
            headers: head.headers,
            trailers,
            body: body.to_bytes(),
        })
    }

    /// Empty if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn seen(&self) -> Seen {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not from a backend: {self:?}"))
    }

    /// The backend's name for a 200, and otherwise the status.
    pub fn outcome(&self) -> String {
        if self.status == 200 {
            self.header("x-backend").into()
        } else {
            self.status.to_string()
        }
    }
}

enum Version {
    One(http1::SendRequest<Body>),
    Two(http2::SendRequest<Body>),
}

pub struct Client {
    version: Version,
    pub certificate: Option<CertificateDer<'static>>,
}

async fn tcp(address: SocketAddr) -> std::io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

pub async fn tls(address: SocketAddr, server_name: &str, config: ClientConfig) -> Result<TlsStream<TcpStream>> {
    Ok(
        soon(TlsConnector::from(Arc::new(config)).connect(server_name.to_owned().try_into()?, tcp(address).await?))
            .await?,
    )
}

impl Client {
    pub async fn http1(address: SocketAddr) -> Self {
        Self::connect(address, false).await.unwrap()
    }

    pub async fn http2(address: SocketAddr) -> Self {
        Self::connect(address, true).await.unwrap()
    }

    pub async fn connect(address: SocketAddr, is_http2: bool) -> Result<Self> {
        Self::over(tcp(address).await?, is_http2).await
    }

    pub async fn https(
        address: SocketAddr,
        server_name: &str,
        mut config: ClientConfig,
        is_http2: bool,
    ) -> Result<Self> {
        config.alpn_protocols = vec![if is_http2 { "h2" } else { "http/1.1" }.into()];
        let stream = tls(address, server_name, config).await?;
        let certificate = stream.get_ref().1.peer_certificates().map(|chain| chain[0].clone());
        Ok(Self {
            certificate,
            ..Self::over(stream, is_http2).await?
        })
    }

    pub async fn over(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, is_http2: bool) -> Result<Self> {
        let version = if is_http2 {
            let (sender, connection) = http2::Builder::new(TokioExecutor::new())
                .max_header_list_size(1 << 20)
                .handshake(TokioIo::new(stream))
                .await?;
            tokio::spawn(connection);
            Version::Two(sender)
        } else {
            let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            Version::One(sender)
        };
        Ok(Self {
            version,
            certificate: None,
        })
    }

    /// Returns as soon as the response's head is in.
    pub async fn start(&mut self, request: Builder, body: Body) -> Result<Response<Incoming>> {
        let mut request = request.body(body)?;
        Ok(match &mut self.version {
            Version::Two(sender) => sender.send_request(request).await?,
            Version::One(sender) => {
                let uri = std::mem::take(request.uri_mut());
                request
                    .headers_mut()
                    .insert("host", uri.authority().unwrap().as_str().parse()?);
                *request.uri_mut() = uri.path_and_query().unwrap().clone().into();
                sender.ready().await?;
                sender.send_request(request).await?
            }
        })
    }

    pub async fn try_send(&mut self, request: Builder, body: Body) -> Result<Reply> {
        tokio::time::timeout(crate::PATIENCE, async {
            Reply::read(self.start(request, body).await?).await
        })
        .await?
    }

    pub async fn send(&mut self, request: Builder) -> Reply {
        self.try_send(request, Body::empty()).await.unwrap()
    }

    pub async fn send_body(&mut self, request: Builder, body: impl Into<Bytes>) -> Reply {
        self.try_send(request, full(body)).await.unwrap()
    }

    pub async fn outcome(&mut self, target: &str) -> String {
        self.send(get(target)).await.outcome()
    }
}

pub struct WebSocket(WebSocketStream<TcpStream>);

impl WebSocket {
    pub async fn open(address: SocketAddr, target: &str) -> Self {
        let host = if target.starts_with('/') { "any.test" } else { "" };
        Self(
            soon(tokio_tungstenite::client_async(
                format!("ws://{host}{target}"),
                tcp(address).await.unwrap(),
            ))
            .await
            .unwrap()
            .0,
        )
    }

    pub async fn is_open(&mut self) -> bool {
        self.0.send("ping".into()).await.is_ok()
            && matches!(soon(self.0.next()).await, Some(Ok(message)) if message == "ping".into())
    }
}
