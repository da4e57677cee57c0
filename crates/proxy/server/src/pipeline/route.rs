//! Stage 4: finds a request's listener, its rule and its backendRef.

use std::{
    net::{IpAddr, SocketAddr},
    pin::pin,
    slice,
    time::Duration,
};

use http::HeaderValue;
use portico_filters::Forwarding;
use portico_http::{
    Error, RequestHead,
    forwarded::{self, Hop},
    names::{CLIENT_CERT, X_REAL_IP},
    normalize::{self, Normalized},
    tidy,
};
use portico_ir::{Http3, Protocol, mesh::TlsMode};
use portico_net::{rarely, until};
use portico_telemetry::Record;
use portico_upstream::{Backend, SessionPersistence, Upstreams};
use tokio::time::Instant;

use super::request::Scope;
use crate::{
    connection::TlsSession,
    snapshot::{BackendRef, Listener, Rule, Snapshot},
};

pub(super) enum Destination<'a> {
    Listener(&'a Listener),
    /// The Service's last route has left since a sidecar captured this connection.
    Service(SocketAddr),
}

pub(super) struct Route<'a> {
    pub listener: &'a Listener,
    /// The real client's address.
    pub client: IpAddr,
    pub rule: Option<&'a Rule>,
    /// What the rule's match took of the path.
    pub prefix: &'a str,
    pub backend_ref: Option<&'a BackendRef>,
    pub backend: Option<&'a Backend>,
    /// Whether a backend could take the path for another.
    pub is_untidy: bool,
    /// Whether the rule is one for gRPC calls, and the request is not yet one.
    pub is_for_grpc: bool,
    pub forwarding: Forwarding<'a>,
    /// The rule's, or else the backend's.
    pub session: Option<&'a SessionPersistence>,
    /// The endpoint that the request's session is bound to.
    pub pinned: Option<SocketAddr>,
    pub deadline: Option<Instant>,
}

/// Only the routes of the most specific listener for a host are ever consulted.
pub(super) fn destination<'a>(scope: Scope<'a>, host: &str) -> Result<Destination<'a>, Error> {
    let Scope {
        snapshot, connection, ..
    } = scope;
    match connection.destination {
        Some(pod) if connection.visit.is_some() => {
            let inbound = snapshot.mesh.inbound.as_ref().ok_or(Error::InvalidPolicy)?;
            if connection.source().is_none() && inbound.mode(pod.port()) == TlsMode::Strict {
                return Err(Error::PlainConnection);
            }
            Ok(Destination::Listener(inbound.listener(pod.port())))
        }
        Some(service) => Ok(snapshot
            .frontend(service)
            .map_or(Destination::Service(service), Destination::Listener)),
        None => snapshot
            .listeners
            .find(connection.port, host)
            .map(Destination::Listener)
            .ok_or(Error::NoRoute),
    }
}

/// Applies the listener's settings as they are now, since a connection can outlive those that it was made under.
///
/// Returns the real client's address.
pub(super) fn enter_listener(
    scope: Scope<'_>,
    listener: &Listener,
    host: &str,
    normalized: &Normalized,
    head: &mut RequestHead,
    record: &mut Record<'_>,
) -> Result<IpAddr, Error> {
    let connection = scope.connection;
    let mut client = connection.peer.ip();
    // A sidecar is no hop that its pod's peers should see.
    if connection.destination.is_none() {
        let authority = normalized.authority.as_ref();
        let hop = Hop {
            peer: client,
            peer_text: &connection.peer_text,
            scheme: connection.scheme(),
            authority,
        };
        let client_header = listener.client_header.as_ref();
        if let Some(real_ip) = &normalized.real_ip
            && client_header == Some(&X_REAL_IP)
        {
            head.fields.append(&X_REAL_IP, real_ip.clone());
        }
        client = forwarded::add(&mut head.fields, &hop, &listener.settings.port, client_header);
        record.note_client(client);
    }
    match &normalized.upgrade {
        Some(offer) if connection.visit.is_some() => offer.restore_any(&mut head.fields),
        Some(offer) => offer.restore(&listener.settings.upgrades, &mut head.fields),
        None => {}
    }
    if let Some(dry_run) = scope.dry_run {
        dry_run.note_routing_input(host, head);
    }

    if listener.settings.is_broken {
        return Err(Error::InvalidPolicy);
    }
    if listener.settings.strict_paths && normalize::is_ambiguous(&head.target.path()) {
        return Err(Error::InvalidPath);
    }
    if !belongs_to(scope, listener, host) {
        return Err(Error::Misdirected);
    }
    if let Some(dry_run) = scope.dry_run {
        // It has no certificate to show, so it is taken to have the right one.
        dry_run.is_admitted.set(true);
    } else if let Some(session) = &connection.tls {
        check_tls(session, listener, head)?;
    }
    Ok(client)
}

/// Tells a client of HTTP/3. The port in its URL is the one that it uses, whatever maps that to the listener's.
pub(super) fn alt_svc(scope: Scope<'_>, http3: Http3, normalized: &Normalized) -> Option<HeaderValue> {
    let for_quic = Protocol::Udp.port(scope.connection.port.number);
    if !http3.is_advertised || scope.snapshot.unopened.contains(&for_quic) {
        return None;
    }
    let authority = normalized
        .authority
        .as_ref()
        .and_then(|authority| authority.to_str().ok());
    let in_url = authority.and_then(|authority| normalize::split_port(authority).1?.parse().ok());
    match http3.advertised_port.or(in_url) {
        None | Some(443) => Some(HeaderValue::from_static(r#"h3=":443"; ma=86400"#)),
        Some(port) => HeaderValue::try_from(format!(r#"h3=":{port}"; ma=86400"#)).ok(),
    }
}

/// A request must be for the listener that its connection's handshake was made with.
fn belongs_to(scope: Scope<'_>, listener: &Listener, host: &str) -> bool {
    let Some(session) = &scope.connection.tls else {
        // The port may have turned to another protocol since this connection was made.
        return listener.protocol == Protocol::Http;
    };
    let server_name = &session.handshake.server_name;
    // Such a listener serves any client, whatever certificate that was shown.
    if server_name == host || listener.settings.has_fallback_certificate {
        return true;
    }
    match scope.snapshot.listeners.find(scope.connection.port, server_name) {
        Some(own) => own.id == listener.id,
        // It was made with the default certificate, which stands for any listener that has that.
        None => listener.settings.default_certificate.is_some(),
    }
}

/// A connection that would no longer be let in is misdirected, which has the client try a new one.
fn check_tls(session: &TlsSession, listener: &Listener, head: &mut RequestHead) -> Result<(), Error> {
    let (Protocol::Https, Some(terminator)) = (listener.protocol, &listener.terminator) else {
        return Err(Error::Misdirected);
    };
    if listener.settings.requires_tls13 && !session.handshake.is_tls13 {
        return Err(Error::Misdirected);
    }
    if let Some(validation) = &terminator.client_validation {
        match session.trusted_certificate(validation) {
            Some(certificate) => head.fields.set(&CLIENT_CERT, certificate),
            None if validation.insecure_fallback => {}
            None => return Err(Error::Misdirected),
        }
    }
    Ok(())
}

pub(super) fn find_rule<'a>(
    scope: Scope<'a>,
    listener: &'a Listener,
    host: &str,
    head: &mut RequestHead,
    client: IpAddr,
    record: &mut Record<'_>,
) -> Route<'a> {
    let mut route = Route {
        listener,
        client,
        rule: None,
        prefix: "",
        backend_ref: None,
        backend: None,
        is_untidy: tidy::is_untidy(head.target.raw_path()),
        is_for_grpc: false,
        forwarding: Forwarding::default(),
        session: None,
        pinned: None,
        deadline: None,
    };
    let lookup = scope
        .snapshot
        .routes
        .look_up(&scope.snapshot.query(listener, host, head));
    if let Some(found) = &lookup.found {
        found.action.prefetch();
        route.rule = Some(found.action);
        route.prefix = found.prefix;
    }
    if route.is_untidy
        && let Some((rule, _)) = scope.snapshot.find_decoded(listener, host, head, route.rule)
    {
        route.rule = Some(rule);
        route.prefix = "";
    } else if lookup.has_passed_grpc
        && let Some((rule, _)) = scope.snapshot.find_as_grpc(listener, host, head, lookup.found.as_ref())
    {
        route.rule = Some(rule);
        route.prefix = "";
        route.is_for_grpc = true;
    }
    if let Some(rule) = route.rule {
        record.note_rule(&rule.origin);
    }
    record.stamp(&mut head.fields);
    route
}

fn choose_with_failover<'a>(snapshot: &Snapshot, rule: &'a Rule) -> Option<&'a BackendRef> {
    let chosen = rule.choose_backend_ref();
    let can_serve = |backend_ref: &&BackendRef| {
        snapshot
            .backend(backend_ref)
            .is_some_and(|own| own.may_have_endpoints())
    };
    chosen.into_iter().chain(&rule.backend_refs).find(can_serve).or(chosen)
}

impl<'a> Route<'a> {
    /// A session outranks the weights, and so does having signed in to an endpoint. Finding that may wait for DNS.
    pub async fn choose_backend(
        &mut self,
        scope: Scope<'a>,
        upstreams: &Upstreams,
        head: &RequestHead,
        began: Instant,
    ) {
        let Some(rule) = self.rule else {
            return self.set_deadline(began);
        };
        let backend_ref = match scope.dry_run {
            Some(dry_run) => rule.backend_refs.get(dry_run.backend_index),
            None if rule.has_failover => choose_with_failover(scope.snapshot, rule),
            None => rule.choose_backend_ref(),
        };
        self.set_backend_ref(scope.snapshot, backend_ref);
        self.set_deadline(began);
        self.session = rule.session.as_deref().or_else(|| self.backend?.session.as_deref());

        let private_pools = &scope.connection.private_pools;
        let endpoints = match self.session {
            _ if scope.dry_run.is_some() => return,
            Some(session) => session.endpoints(&head.fields),
            None if !private_pools.has_signed_in() => return,
            None => private_pools.endpoints(),
        };
        // A backend's own session is only with that backend, unless the backends stand in for each other.
        let candidates = match backend_ref {
            Some(chosen) if self.session.is_some() && rule.session.is_none() && !rule.has_failover => {
                slice::from_ref(chosen)
            }
            _ => &rule.backend_refs,
        };
        let deadline = self.deadline;
        let resuming = rarely(|| self.resume(scope.snapshot, upstreams, candidates, endpoints));
        // If the deadline passes, a later stage fails the request.
        until(deadline, pin!(resuming)).await;
        self.set_deadline(began);
    }

    fn set_deadline(&mut self, began: Instant) {
        self.deadline = self.request_timeout().map(|timeout| began + timeout);
    }

    fn set_backend_ref(&mut self, snapshot: &'a Snapshot, backend_ref: Option<&'a BackendRef>) {
        self.backend_ref = backend_ref;
        self.backend = backend_ref
            .and_then(|backend_ref| snapshot.backend(backend_ref))
            .map(|backend| &**backend);
        if let Some(backend) = self.backend {
            backend.prefetch();
        }
    }

    /// Pins the request to the first of the session's endpoints that one of the candidates still has.
    async fn resume(
        &mut self,
        snapshot: &'a Snapshot,
        upstreams: &Upstreams,
        candidates: &'a [BackendRef],
        endpoints: Vec<SocketAddr>,
    ) {
        for endpoint in endpoints {
            for candidate in candidates {
                if let Some(backend) = snapshot.backend(candidate)
                    && upstreams.has_endpoint(backend, endpoint).await
                {
                    self.set_backend_ref(snapshot, Some(candidate));
                    self.pinned = Some(endpoint);
                    return;
                }
            }
        }
    }

    /// The rule's, or else the backend's, or else the listener's. Zero is no limit, and hides those after it.
    fn request_timeout(&self) -> Option<Duration> {
        let of_rule = self.rule.and_then(|rule| rule.request_timeout_ms);
        let of_backend = self.backend.and_then(|backend| backend.settings().timeouts.request_ms);
        match of_rule
            .or(of_backend)
            .or(self.listener.settings.backend_timeouts.request_ms)
        {
            None | Some(0) => None,
            Some(millis) => Some(Duration::from_millis(millis)),
        }
    }

    /// It is asked for only after the filters, since one of them may answer for a rule that has no backend.
    pub fn require_backend(&self) -> Result<&'a Backend, Error> {
        match (self.rule, self.backend) {
            (_, Some(backend)) => Ok(backend),
            (Some(_), None) => Err(Error::InvalidRule),
            (None, None) => Err(Error::NoRoute),
        }
    }
}
