//! `/tail` on the admin port: who may watch, and the stream that they get.

use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;
use futures::stream;
use http::{StatusCode, header::HOST};
use jiff::Timestamp;
use portico_ir::{
    Key, Kind, Resource,
    tail::{Event, Filter, TOKEN_HEADER, token_digest},
};
use portico_server::Resources;
use portico_telemetry::{Tail, Tap};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::port::{self, Page, Request};

/// With the size of a watcher's queue, this bounds the rate of its lines.
const PACE: Duration = Duration::from_millis(100);
const HEARTBEAT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Watchers {
    /// For `portico run`.
    OnThisMachine,
    /// In a cluster, any pod can reach the port, and on the host's network so can any process of the node.
    WithTicket,
}

/// What lets a watcher go on.
enum Leave {
    Lasting,
    Ticket {
        gateway: Key,
        token_digest: String,
        resources: watch::Receiver<Option<Resources>>,
    },
}

impl Leave {
    fn holds(&self) -> bool {
        let Self::Ticket {
            gateway,
            token_digest,
            resources,
        } = self
        else {
            return true;
        };
        let resources = resources.borrow();
        let Some(Resource::Gateway(settings)) = resources.as_ref().and_then(|resources| resources.get(gateway)) else {
            return false;
        };
        let now = Timestamp::now().as_second();
        let mut tickets = settings.tail_tickets.iter();
        tickets.any(|ticket| *ticket.token_digest == **token_digest && now < ticket.expires_at)
    }
}

pub fn respond(
    tap: &Tap,
    watchers: Watchers,
    resources: watch::Receiver<Option<Resources>>,
    request: &Request,
    peer: SocketAddr,
) -> Page {
    let mut filter: Filter = match serde_urlencoded::from_str(request.uri().query().unwrap_or_default()) {
        Ok(filter) => filter,
        Err(error) => return Page::text(StatusCode::BAD_REQUEST, &error.to_string()),
    };
    let leave = match (watchers, request.headers().get(TOKEN_HEADER), &filter.gateway) {
        (Watchers::OnThisMachine, ..) if port::is_from_this_machine(request, peer) && names_no_site(request) => {
            Leave::Lasting
        }
        (Watchers::OnThisMachine, ..) => return Page::text(StatusCode::FORBIDDEN, "only for loopback callers"),
        (Watchers::WithTicket, Some(token), Some(gateway)) => Leave::Ticket {
            gateway: Key {
                gateway: gateway.as_str().into(),
                kind: Kind::Gateway,
                name: "".into(),
            },
            token_digest: token_digest(token.as_bytes()),
            resources: resources.clone(),
        },
        (Watchers::WithTicket, ..) => return Page::text(StatusCode::FORBIDDEN, "it needs a Gateway and a token"),
    };
    if !leave.holds() {
        return Page::text(StatusCode::FORBIDDEN, "the Gateway has no Tail for this token");
    }
    let is_asked_for = |key: &Key| filter.takes_gateway(Some(&key.gateway));
    if let Some(gateway) = &filter.gateway
        && !resources.borrow().iter().flat_map(Resources::keys).any(is_asked_for)
    {
        return Page::text(StatusCode::BAD_REQUEST, &format!("it serves no Gateway {gateway}"));
    }
    let is_of_fleet = |resource: &Resource| matches!(resource, Resource::Gateway(own) if own.is_shared_fleet);
    filter.is_fleet_shared = resources.borrow().iter().flat_map(Resources::values).any(is_of_fleet);
    match tap.watch(filter) {
        Some(tail) => Page::json_lines(stream::unfold((tail, leave), next_lines)),
        None => Page::text(StatusCode::TOO_MANY_REQUESTS, "this proxy has too many watchers"),
    }
}

/// A web page can have its own name resolve to this machine, and its requests then come from loopback.
fn names_no_site(request: &Request) -> bool {
    let host = request.headers().get(HOST).and_then(|host| host.to_str().ok());
    host.is_some_and(portico_console::is_local_host)
}

async fn next_lines((mut tail, leave): (Tail, Leave)) -> Option<(Bytes, (Tail, Leave))> {
    let began = Instant::now();
    let mut events = Vec::new();
    while events.is_empty() {
        sleep(PACE).await;
        if !leave.holds() {
            return None;
        }
        events = tail.take();
        if events.is_empty() && began.elapsed() >= HEARTBEAT {
            events.push(Event::Heartbeat);
        }
    }
    let mut lines = Vec::new();
    for event in events {
        serde_json::to_writer(&mut lines, &event).ok()?;
        lines.push(b'\n');
    }
    Some((lines.into(), (tail, leave)))
}
