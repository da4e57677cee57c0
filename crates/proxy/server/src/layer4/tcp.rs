//! One connection of a TCPRoute or a TLSRoute.

use portico_http::{Error, Fields};
use portico_net::{Stream, budget, limits, relay};
use portico_telemetry::Record;
use portico_upstream::{Lease, PickOptions, Picker, open_tunnel};

use super::{Layer4, choose_backend, route};
use crate::connection::Connection;

pub(crate) struct Tunnel {
    pub connection: Connection,
    pub client: relay::Peer,
    /// Empty for TCP.
    pub server_name: String,
    /// Whether it is TLS that is passed through.
    pub is_encrypted: bool,
}

pub(crate) async fn serve(layer4: &Layer4, tunnel: Tunnel) {
    let observers = layer4.snapshot.get().observers.clone();
    let mut record = Record::new(&layer4.telemetry, observers.as_ref(), tunnel.connection.logged_peer());
    record.note_server_name(&tunnel.server_name);
    budget::set_idle(false);
    // Connecting is boxed, so that an established connection does not keep its memory.
    match Box::pin(connect(layer4, &tunnel, &mut record)).await {
        Ok((backend, lease)) => {
            let idle_timeout = lease.idle_timeout().unwrap_or(limits::STREAM_IDLE);
            relay::run(tunnel.client, backend.into(), idle_timeout).await;
        }
        Err(error) => {
            record.note_error(error);
            // A backend's refusal must not look like one that had nothing to say.
            tunnel.client.stream.set_reset_on_close(error.is_unprocessed());
        }
    }
}

async fn connect(layer4: &Layer4, tunnel: &Tunnel, record: &mut Record<'_>) -> Result<(Stream, Lease), Error> {
    let snapshot = layer4.snapshot.get();
    let client = tunnel.connection.peer.ip();
    let route = route(&snapshot, tunnel.connection.port, &tunnel.server_name, client)?;
    snapshot.note_gateway(route.listener, &Fields::default(), record);
    record.note_rule(&route.rule.origin);
    let backend = choose_backend(&snapshot, route.rule)?;
    let options = PickOptions {
        caller: Some(tunnel.connection.caller(client)),
        connect_timeout_ms: route.listener.settings.backend_timeouts.connect_ms,
        attempts: record.attempts(),
        ..PickOptions::default()
    };
    open_tunnel(Picker::new(&layer4.upstreams, backend, options), tunnel.is_encrypted).await
}
