//! Finds a TLS connection's listener by its server name, and then terminates TLS or passes it through.

use std::{io, sync::Arc};

use bytes::{Bytes, BytesMut};
use portico_http::Error;
use portico_ir::{Port, Protocol};
use portico_net::{
    Stream, relay,
    tls::{Handshake, Hello},
    warnings::{Subject, Warning},
};
use rustls::ServerConfig;
use tokio::net::TcpStream;

use super::opened::Opened;
use crate::{
    connection::{Connection, TlsSession},
    layer4::tcp::Tunnel,
    snapshot::{CurrentSnapshot, Listener, Snapshot},
};

pub(super) enum Accepted {
    Https(Stream, Handshake),
    Terminated(Stream, Handshake),
    PassedThrough { client: relay::Peer, server_name: String },
}

pub(super) async fn accept(current: &CurrentSnapshot, port: Port, socket: TcpStream) -> io::Result<Accepted> {
    let hello = Hello::read(socket).await?;
    let snapshot = current.get();
    let listener = snapshot.listeners.find(port, &hello.server_name);
    let Some(listener) = listener else {
        let Some(config) = snapshot.default_tls(port) else {
            return Err(refuse(
                port,
                &hello,
                "a TLS client asked for a name that no listener has",
            ));
        };
        drop(snapshot);
        let (stream, handshake) = hello.terminate(config).await?;
        return Ok(Accepted::Https(stream, handshake));
    };
    let protocol = listener.protocol;
    if protocol == Protocol::TlsPassthrough {
        return Ok(Accepted::PassedThrough {
            server_name: hello.server_name.clone(),
            client: hello.pass_through(),
        });
    }
    if protocol == Protocol::TlsTerminate && snapshot.stream_rule(listener, &hello.server_name).is_none() {
        return Err(refuse(port, &hello, "a TLS client asked for a name that no route has"));
    }
    let Some(config) = config(&snapshot, listener, &hello) else {
        return Err(refuse(
            port,
            &hello,
            "a TLS client asked for a name that has no usable certificate",
        ));
    };
    // A slow handshake must not keep an old config alive.
    drop(snapshot);
    let (stream, handshake) = hello.terminate(config).await?;
    if protocol == Protocol::Https {
        return Ok(Accepted::Https(stream, handshake));
    }
    Ok(Accepted::Terminated(stream, handshake))
}

fn refuse(port: Port, hello: &Hello, text: &'static str) -> io::Error {
    let warning = Warning {
        subject: Subject::Port(port.number),
        reason: Error::InvalidHandshake.reason(),
        text,
    };
    if hello.server_name.is_empty() {
        warning.report(Some(&"it sent no server name"));
    } else {
        warning.report(Some(&hello.server_name));
    }
    io::Error::other(text)
}

fn config(snapshot: &Snapshot, listener: &Listener, hello: &Hello) -> Option<Arc<ServerConfig>> {
    Some(
        listener
            .terminator
            .as_ref()?
            .config_with(snapshot.certificate(listener, hello)?),
    )
}

impl Accepted {
    pub fn open(self, mut connection: Connection) -> Opened {
        match self {
            Self::Https(stream, handshake) => {
                let is_http2 = handshake.is_http2;
                connection.tls = Some(Box::new(TlsSession::new(handshake)));
                if is_http2 {
                    Opened::Http2 {
                        connection,
                        stream,
                        unread: Bytes::new(),
                    }
                } else {
                    Opened::Http1 {
                        connection,
                        stream,
                        unread: BytesMut::new(),
                    }
                }
            }
            Self::Terminated(stream, handshake) => Opened::tunnel(connection, stream, handshake.server_name),
            Self::PassedThrough { client, server_name } => Opened::Tunnel(Tunnel {
                connection,
                client,
                server_name,
                is_encrypted: true,
            }),
        }
    }
}
