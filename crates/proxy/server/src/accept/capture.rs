//! A sidecar's connections. They follow the routes of the address that they were made to, or go on as they are.

use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;
use portico_http::Error;
use portico_net::{Stream, limits, relay, socket};
use portico_upstream::Upstreams;
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};

use super::opened::Opened;
use crate::{connection::Connection, layer4::Layer4, sniff::Sniffer};

/// How long a client may stay silent before the server is given the chance to speak first.
const HEAD_START: Duration = Duration::from_millis(50);

pub(super) async fn open(layer4: &Layer4, mut connection: Connection, socket: TcpStream) -> Option<Opened> {
    let Some(destination) = socket::original_destination(&socket) else {
        layer4.telemetry.counters.connections_refused.increment();
        return None;
    };
    let mut client = Sniffer::new(Stream::plain(socket));
    let mut server = Server {
        upstreams: &layer4.upstreams,
        address: destination,
        connected: None,
    };
    let needs_sniffing = layer4
        .snapshot
        .get()
        .frontend(destination)
        .map(|listener| listener.needs_sniffing);
    let is_http = match needs_sniffing {
        None => false,
        Some(false) => true,
        // Silence alone decides nothing, or a client that connects ahead of time would escape its routes.
        Some(true) => tokio::select! {
            _ = client.read_more() => client.is_http().await,
            () = server.until_it_speaks(connection.settings.header_timeout) => false,
        },
    };
    if is_http {
        drop(server);
        connection.destination = Some(destination);
        connection.port.number = destination.port();
        return Opened::cleartext_http(connection, client).await;
    }

    let (stream, unread) = client.into_parts();
    match server.into_stream().await {
        Ok(server) => Some(Opened::Passthrough {
            client: relay::Peer {
                stream,
                unread: Bytes::copy_from_slice(&unread),
            },
            server,
        }),
        Err(error) => {
            layer4.telemetry.count_error(error, connection.peer.ip());
            // A reset is the nearest thing to the refusal that the client would have got.
            stream.set_reset_on_close(true);
            None
        }
    }
}

/// Where the connection was going.
struct Server<'a> {
    upstreams: &'a Upstreams,
    address: SocketAddr,
    /// Set once connecting has been tried.
    connected: Option<Result<Stream, Error>>,
}

impl Server<'_> {
    /// If it cannot be reached, the client still has `grace` to begin a request, which a route may send elsewhere.
    async fn until_it_speaks(&mut self, grace: Duration) {
        sleep(HEAD_START).await;
        let connected = self.connected.insert(self.upstreams.connect_to(self.address).await);
        match connected.as_ref().map(Stream::as_plain) {
            Ok(Some(socket)) => {
                let _ = timeout(limits::PASSTHROUGH_IDLE, socket.peek(&mut [0])).await;
            }
            _ => sleep(grace).await,
        }
    }

    async fn into_stream(self) -> Result<Stream, Error> {
        match self.connected {
            Some(connected) => connected,
            None => self.upstreams.connect_to(self.address).await,
        }
    }
}
