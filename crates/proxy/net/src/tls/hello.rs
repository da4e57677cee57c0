//! Reads a ClientHello, so that its server name can decide whether TLS is terminated or passed through.

use std::{io, sync::Arc};

use rustls::{
    ProtocolVersion, ServerConfig,
    pki_types::CertificateDer,
    server::{Accepted, Acceptor},
};
use tokio::{io::AsyncReadExt, net::TcpStream};
use tokio_rustls::server::StartHandshake;

use super::Certificate;
use crate::{Stream, budget::Charge, limits, relay::Peer, stream::TLS_SESSION_BYTES};

/// What rustls may hold of a handshake that is unfinished.
const HANDSHAKE_BYTES: usize = 48 << 10;

/// A connection whose ClientHello has been read and not yet answered.
pub struct Hello {
    /// In lower case, with no final dot. It is empty if the client gave none.
    pub server_name: String,
    accepted: Accepted,
    bytes: Vec<u8>,
    socket: TcpStream,
}

/// What a handshake established about a client.
pub struct Handshake {
    pub server_name: String,
    pub is_http2: bool,
    pub is_tls13: bool,
    /// The leaf first. Under an insecure fallback, nothing has verified it yet.
    pub client_chain: Vec<CertificateDer<'static>>,
}

impl Hello {
    /// What is not a ClientHello fails with [`io::ErrorKind::InvalidData`].
    pub async fn read(mut socket: TcpStream) -> io::Result<Self> {
        let mut acceptor = Acceptor::default();
        let mut bytes = Vec::with_capacity(4096);
        let mut charge = Charge::default();
        while bytes.len() < limits::HEADER_BYTES {
            // rustls has a copy.
            charge.set(2 * bytes.capacity());
            let start = bytes.len();
            if socket.read_buf(&mut bytes).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let mut fresh = &bytes[start..];
            while !fresh.is_empty() && acceptor.read_tls(&mut fresh)? > 0 {}
            match acceptor.accept() {
                Ok(None) => {}
                Ok(Some(accepted)) => {
                    let hello = accepted.client_hello();
                    let server_name = hello
                        .server_name()
                        .unwrap_or_default()
                        .trim_end_matches('.')
                        .to_ascii_lowercase();
                    return Ok(Self {
                        server_name,
                        accepted,
                        bytes,
                        socket,
                    });
                }
                Err((error, _)) => return Err(io::Error::new(io::ErrorKind::InvalidData, error)),
            }
        }
        Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "the ClientHello is too long",
        ))
    }

    /// The first of those that suit the client's algorithms and server name best.
    pub fn choose<'a>(&self, candidates: impl DoubleEndedIterator<Item = &'a Certificate>) -> Option<&'a Certificate> {
        let hello = self.accepted.client_hello();
        // Of equals, `max_by_key` takes the last.
        candidates.rev().max_by_key(|certificate| certificate.fit(&hello))
    }

    pub fn pass_through(self) -> Peer {
        Peer {
            stream: Stream::plain(self.socket),
            unread: self.bytes.into(),
        }
    }

    pub async fn terminate(self, config: Arc<ServerConfig>) -> io::Result<(Stream, Handshake)> {
        let mut charge = Charge::new(self.bytes.capacity() + HANDSHAKE_BYTES);
        let stream = StartHandshake::from_parts(self.accepted, self.socket)
            .into_stream(config)
            .await?;
        let connection = stream.get_ref().1;
        let handshake = Handshake {
            server_name: self.server_name,
            is_http2: connection.alpn_protocol() == Some(b"h2"),
            is_tls13: connection.protocol_version() == Some(ProtocolVersion::TLSv1_3),
            client_chain: connection.peer_certificates().unwrap_or_default().to_vec(),
        };
        // Both rustls and the handshake have the chain.
        let chain_bytes: usize = handshake.client_chain.iter().map(|der| der.len()).sum();
        charge.set(TLS_SESSION_BYTES + 2 * chain_bytes);
        Ok((Stream::tls(stream.into(), charge), handshake))
    }
}
