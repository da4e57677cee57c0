//! Reads a ClientHello, finds its listener by SNI, and then terminates TLS or passes it through.

use std::{cell::RefCell, io};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::HeaderValue;
use portico_ir::{Port, Protocol};
use rustls::{
    pki_types::CertificateDer,
    server::{Accepted, Acceptor},
};
use tokio::{io::AsyncReadExt, net::TcpStream};
use tokio_rustls::server::StartHandshake;

use crate::{
    Stream,
    error::Error,
    limits,
    snapshot::{Id, Listener},
    worker::Worker,
};

pub(crate) enum Opened {
    Http(Stream, Option<Box<Session>>),
    /// `hello` is what was read from a connection that stays encrypted.
    Bytes {
        stream: Stream,
        server_name: String,
        hello: Option<Bytes>,
    },
}

pub(crate) async fn accept(worker: &Worker, port: Port, mut stream: TcpStream) -> io::Result<Opened> {
    let (accepted, hello) = read_hello(&mut stream).await?;
    let server_name = accepted
        .client_hello()
        .server_name()
        .unwrap_or_default()
        .trim_end_matches('.')
        .to_ascii_lowercase();
    let snapshot = worker.snapshot();
    let listener = snapshot
        .listener(port, &server_name)
        .ok_or_else(|| io::Error::other("no listener has this name"))?;
    let protocol = listener.protocol;
    if protocol == Protocol::TlsPassthrough {
        return Ok(Opened::Bytes {
            stream: Stream::Left(stream),
            server_name,
            hello: Some(hello.into()),
        });
    }
    if protocol == Protocol::TlsTerminate && snapshot.stream_rule(port, &server_name).is_none() {
        return Err(io::Error::other("no route has this name"));
    }
    let config = listener
        .tls
        .as_ref()
        .and_then(|tls| tls.config(&snapshot, &accepted.client_hello()));
    let config = config.ok_or_else(|| io::Error::other("the listener has no usable certificate"))?;
    drop(snapshot);
    let stream = StartHandshake::from_parts(accepted, stream).into_stream(config).await?;
    let connection = stream.get_ref().1;
    let is_http2 = connection.alpn_protocol() == Some(b"h2");
    let is_tls13 = connection.protocol_version() == Some(rustls::ProtocolVersion::TLSv1_3);
    let chain = connection.peer_certificates().unwrap_or_default().to_vec();
    let stream = Stream::Right(Box::new(stream.into()));
    Ok(match protocol {
        Protocol::Https => Opened::Http(
            stream,
            Some(
                Session {
                    server_name,
                    is_http2,
                    is_tls13,
                    chain,
                    verdict: RefCell::default(),
                }
                .into(),
            ),
        ),
        _ => Opened::Bytes {
            stream,
            server_name,
            hello: None,
        },
    })
}

async fn read_hello(stream: &mut TcpStream) -> io::Result<(Accepted, Vec<u8>)> {
    let (mut acceptor, mut hello) = (Acceptor::default(), Vec::with_capacity(4096));
    while hello.len() < limits::HEADER_BYTES {
        let start = hello.len();
        if stream.read_buf(&mut hello).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut fresh = &hello[start..];
        while !fresh.is_empty() && acceptor.read_tls(&mut fresh)? > 0 {}
        if let Some(accepted) = acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
            return Ok((accepted, hello));
        }
    }
    Err(io::Error::other("the ClientHello is too long"))
}

/// What the handshake established about an HTTPS client.
pub(crate) struct Session {
    pub server_name: String,
    pub is_http2: bool,
    is_tls13: bool,
    chain: Vec<CertificateDer<'static>>,
    /// The rules that the chain was last checked against, and the `Client-Cert` value if it passed.
    verdict: RefCell<Option<(Id, Option<HeaderValue>)>>,
}

impl Session {
    /// For a request that is only thought of.
    pub fn imagined(server_name: &str) -> Self {
        Self {
            server_name: server_name.into(),
            is_http2: false,
            is_tls13: true,
            chain: Vec::new(),
            verdict: RefCell::default(),
        }
    }

    /// Checked for each request, since a connection can outlive the rules that it was made under. Returns the
    /// certificate if it is trusted, in the form of RFC 9440.
    pub fn admit(&self, listener: &Listener) -> Result<Option<HeaderValue>, Error> {
        let terminator = listener
            .tls
            .as_ref()
            .filter(|_| listener.protocol == Protocol::Https)
            .ok_or(Error::Misdirected)?;
        if listener.settings.requires_tls13 && !self.is_tls13 {
            return Err(Error::Misdirected);
        }
        let Some(validation) = &terminator.validation else {
            return Ok(None);
        };
        let mut verdict = self.verdict.borrow_mut();
        verdict.take_if(|(id, _)| *id != validation.id);
        let (_, certificate) = verdict.get_or_insert_with(|| {
            let leaf = self.chain.first().filter(|_| validation.trusts(&self.chain));
            (
                validation.id,
                leaf.and_then(|leaf| format!(":{}:", BASE64_STANDARD.encode(leaf)).parse().ok()),
            )
        });
        if certificate.is_some() || validation.insecure_fallback {
            Ok(certificate.clone())
        } else {
            Err(Error::Misdirected)
        }
    }
}
