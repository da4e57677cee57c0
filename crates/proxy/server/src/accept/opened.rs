//! A connection whose protocol is known.

use bytes::{Bytes, BytesMut};
use portico_net::{Stream, relay};
use tokio::time::timeout;

use crate::{connection::Connection, layer4::tcp::Tunnel, sniff::Sniffer};

/// `unread` is what has been read from the stream already.
pub(super) enum Opened {
    Http1 {
        connection: Connection,
        stream: Stream,
        unread: BytesMut,
    },
    Http2 {
        connection: Connection,
        stream: Stream,
        unread: Bytes,
    },
    Tunnel(Tunnel),
    /// A sidecar has no route for it, and has connected to where it was going.
    Passthrough {
        client: relay::Peer,
        server: Stream,
    },
}

impl Opened {
    pub async fn cleartext_http(connection: Connection, mut sniffer: Sniffer) -> Option<Self> {
        let is_http2 = timeout(connection.settings.header_timeout, sniffer.is_http2())
            .await
            .ok()??;
        let (stream, unread) = sniffer.into_parts();
        if is_http2 {
            // It is copied, so that the connection does not keep a whole read buffer for good.
            return Some(Self::Http2 {
                connection,
                stream,
                unread: Bytes::copy_from_slice(&unread),
            });
        }
        Some(Self::Http1 {
            connection,
            stream,
            unread,
        })
    }

    pub fn tunnel(connection: Connection, stream: Stream, server_name: String) -> Self {
        Self::Tunnel(Tunnel {
            connection,
            client: stream.into(),
            server_name,
            is_encrypted: false,
        })
    }
}
