//! The config as traffic threads read it. A snapshot never changes, and shares what it can with the one before.

mod builder;
mod fallback;
mod listener;
mod logins;
mod mesh;
mod rule;

use std::{
    cell::RefCell,
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    ops::Deref,
    rc::Rc,
    sync::Arc,
};

use http::header::CONTENT_TYPE;
use portico_filters::{Chain, Policies, Verdict};
use portico_http::{Error, Fields, RequestHead, grpc, tidy};
use portico_ir::{self as ir, Family, Name, Port, SpiffeId, Transport};
use portico_net::{Id, ShardedMap, tls};
use portico_router::{Found, HostTable, Query, RouteTable};
use portico_telemetry::{Observers, Record};
use portico_upstream::{Backend, Backends};
use rustls::ServerConfig;
use tokio::sync::Notify;

pub(crate) use self::{
    builder::SnapshotBuilder,
    listener::{Certificates, Listener},
    rule::{BackendRef, Rule},
};
use self::{fallback::Fallback, logins::Logins, mesh::Mesh};
use crate::connection::PortSettings;

/// The resources of a proxy at one moment. Cloning it is cheap.
pub type Resources = imbl::OrdMap<ir::Key, ir::Resource>;

/// What a sidecar is told when it starts.
#[derive(Clone, Default)]
pub struct Sidecar {
    /// Where its pod's own connections are redirected.
    pub outbound_port: u16,
    /// Where those that come to its pod are.
    pub inbound_port: Option<u16>,
    pub probes: ir::mesh::KubeletProbes,
}

#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    pub version: u64,
    pub sidecar: Option<Arc<Sidecar>>,
    pub mesh: Mesh,
    pub observers: Option<Arc<Observers>>,
    pub ports: BTreeMap<Port, OpenPort>,
    /// Those of them that the proxy could not open.
    pub unopened: Vec<Port>,
    pub listeners: HostTable<Port, Listener>,
    /// A sidecar's listeners.
    frontends: ShardedMap<FrontendKey, Arc<Listener>>,
    /// By Gateway.
    hosts: HostTable<Id, ClaimedHost>,
    certificates: ShardedMap<Id, Arc<tls::Certificate>>,
    /// It is made once a listener may need it.
    self_signed: Option<Arc<tls::Certificate>>,
    policies: Policies,
    logins: Logins,
    pub routes: RouteTable<Rule>,
    pub backends: Backends,
}

#[derive(Clone)]
pub(crate) struct OpenPort {
    pub family: Family,
    pub settings: Arc<PortSettings>,
    fallback: Arc<Fallback>,
    listeners: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FrontendKey {
    service: SocketAddr,
    is_consumers: bool,
}

/// A hostname on a tenant's Gateway.
struct ClaimedHost {
    owner: Name,
    certificate: Option<Id>,
}

impl Snapshot {
    /// Whether it is a UDP port that serves the HTTPS listeners of its number.
    pub fn is_for_quic(&self, port: Port) -> bool {
        port.transport == Transport::Udp && self.ports.get(&port).is_some_and(|open| open.family == Family::Tls)
    }

    /// The listener for a Service's address. A consumer's routes take the place of the producer's.
    pub fn frontend(&self, service: SocketAddr) -> Option<&Listener> {
        let of = |is_consumers| self.frontends.get(&FrontendKey { service, is_consumers });
        of(true).or_else(|| of(false)).map(Arc::as_ref)
    }

    /// Tells the record which Gateway the request has turned out to be for.
    #[inline]
    pub fn note_gateway(&self, listener: &Listener, request: &Fields, record: &mut Record<'_>) {
        record.note_gateway(
            self.observers.as_deref(),
            listener.gateway,
            &listener.key.gateway,
            request,
        );
    }

    /// What can be said of one who calls a sidecar's pod, before any request.
    pub fn judge_caller(&self, port: u16, address: IpAddr, source: Option<&SpiffeId>) -> Verdict {
        match &self.mesh.inbound {
            Some(inbound) => inbound.judge(&self.policies, port, address, source),
            None => Verdict::Refused(Error::InvalidPolicy),
        }
    }

    /// Certificates are looked up for each handshake, so that rotating one touches no listener.
    pub fn certificate(&self, listener: &Listener, hello: &tls::ClientOffer) -> Option<&tls::Certificate> {
        let get = |id: &Id| self.certificates.get(id).map(Arc::as_ref);
        let default = || {
            get(&Id::of(
                &listener.key.gateway,
                listener.settings.default_certificate.as_ref()?,
            ))
        };
        match &listener.certificates {
            Certificates::Listed(ids) => {
                let own = hello.choose(ids.iter().filter_map(get));
                if !listener.settings.has_fallback_certificate
                    || own.is_some_and(|own| own.certifies(&hello.server_name))
                {
                    return own;
                }
                default().or(own).or(self.self_signed.as_deref())
            }
            Certificates::ByHost => {
                let host = self.hosts.find(listener.gateway, &hello.server_name);
                host.and_then(|host| get(&host.certificate?)).or_else(default)
            }
        }
    }

    /// For a handshake that is for none of the port's listeners.
    pub fn default_tls(&self, port: Port) -> Option<Arc<ServerConfig>> {
        let default = self.ports.get(&port)?.fallback.tls.as_ref()?;
        let certificate = self.certificates.get(&default.certificate)?;
        Some(default.terminator.config_with(certificate))
    }

    /// For a request that has ended before it was routed. Without a listener, it meets what all of the port's share.
    pub fn unrouted_chain<'a>(&'a self, port: Port, listener: Option<&'a Listener>) -> Chain<'a> {
        let policies = match (listener, self.ports.get(&port)) {
            (Some(listener), _) => &*listener.policies,
            (None, Some(open)) => &open.fallback.policies,
            (None, None) => &[],
        };
        Chain::new(&self.policies, policies, None)
    }

    /// What to ask the route table for a request on this listener.
    pub fn query<'a>(&'a self, listener: &'a Listener, host: &'a str, request: &'a RequestHead) -> Query<'a> {
        let owner =
            listener
                .settings
                .default_owner
                .as_ref()
                .map(|default| match self.hosts.find(listener.gateway, host) {
                    Some(claimed) => &*claimed.owner,
                    None => &**default,
                });
        Query {
            listener: listener.id,
            host,
            owner,
            request,
        }
    }

    /// A rule with `ingressNginx` matches the decoded path. If that leads to one, this gives the head that it matched.
    ///
    /// The backend gets the path as it was sent, so the rule that this matched, `literal`, keeps it if it has a guard.
    #[cold]
    pub fn find_decoded<'a>(
        &'a self,
        listener: &Listener,
        host: &str,
        request: &RequestHead,
        literal: Option<&Rule>,
    ) -> Option<(&'a Rule, RequestHead)> {
        let is_nginx = |rule| self.chain(Some(listener), Some(rule), None).is_nginx();
        if literal.is_some_and(|rule| !is_nginx(rule) || (self.is_guarded(rule) && !rule.backend_refs.is_empty())) {
            return None;
        }
        let mut decoded = request.clone();
        decoded.target = request
            .target
            .with_path(tidy::decoded(&request.target.path()).as_bytes())
            .ok()?;
        let rule = self.routes.find(&self.query(listener, host, &decoded))?.action;
        is_nginx(rule).then_some((rule, decoded))
    }

    /// A GRPCRoute also takes the requests that its policies turn into calls. This gives the head that it matched.
    ///
    /// Against the rule that the request has `found` as it is, only a more specific hostname wins.
    #[cold]
    pub fn find_as_grpc<'a>(
        &'a self,
        listener: &Listener,
        host: &str,
        request: &RequestHead,
        found: Option<&Found<'_, Rule>>,
    ) -> Option<(&'a Rule, RequestHead)> {
        let mut call = request.clone();
        call.fields.set(&CONTENT_TYPE, grpc::CONTENT);
        let as_call = self.routes.find(&self.query(listener, host, &call))?;
        let chain = self.chain(Some(listener), Some(as_call.action), None);
        let wins = match found {
            Some(found) => as_call.hostname_rank < found.hostname_rank && chain.stands_in_for_grpc(request),
            // The policy that is invalid may be the one that would.
            None => chain.stands_in_for_grpc(request) || chain.has_invalid_policy(),
        };
        wins.then_some((as_call.action, call))
    }

    /// The rule for a TCP or TLS connection, or a UDP session.
    pub fn stream_rule(&self, listener: &Listener, server_name: &str) -> Option<&Rule> {
        let no_request = RequestHead::default();
        Some(
            self.routes
                .find(&self.query(listener, server_name, &no_request))?
                .action,
        )
    }

    /// `None` if the reference is invalid.
    pub fn backend(&self, backend_ref: &BackendRef) -> Option<&Arc<Backend>> {
        self.backends.get(backend_ref.backend?)
    }

    /// Whether the rule keeps requests from its backends that its listener would let through.
    pub fn is_guarded(&self, rule: &Rule) -> bool {
        // It answers 500, as a rule does whose auth filter is invalid.
        let is_closed = rule.backend_refs.is_empty() && rule.filters.is_empty();
        let is_guarded = |backend_ref| self.chain(None, Some(rule), backend_ref).is_guarded();
        is_closed || is_guarded(None) || rule.backend_refs.iter().map(Some).any(is_guarded)
    }

    pub fn chain_before_routing<'a>(&'a self, listener: &'a Listener) -> Chain<'a> {
        Chain::in_order(&self.policies, &listener.filters)
    }

    /// The policies and filters of all these levels. A request with no rule still meets its listener's.
    #[inline]
    pub fn chain<'a>(
        &'a self,
        listener: Option<&'a Listener>,
        rule: Option<&'a Rule>,
        backend_ref: Option<&'a BackendRef>,
    ) -> Chain<'a> {
        let is_challenge = rule.is_some_and(|rule| rule.is_challenge);
        let listener_policies = match listener {
            Some(listener) if !is_challenge => &*listener.policies,
            _ => &[],
        };
        let policies = [
            listener_policies,
            rule.map_or(&[], |rule| &rule.policies),
            backend_ref.map_or(&[], |backend_ref| &backend_ref.policies),
        ];
        let filters = [
            rule.map_or(&[][..], |rule| &rule.filters),
            backend_ref.map_or(&[], |backend_ref| &backend_ref.filters),
        ];
        if policies.iter().all(|level| level.is_empty()) && filters.iter().all(|level| level.is_empty()) {
            return Chain::default();
        }
        Chain::new(
            &self.policies,
            policies.into_iter().flatten(),
            filters.into_iter().flatten(),
        )
    }
}

/// One thread's newest snapshot.
#[derive(Default)]
pub(crate) struct CurrentSnapshot {
    snapshot: RefCell<LocalSnapshot>,
    rules_changed: Notify,
}

/// The `Rc` spares each request an atomic operation on a cache line that all threads share.
#[derive(Clone, Default)]
#[expect(clippy::redundant_allocation)]
pub(crate) struct LocalSnapshot(Rc<Arc<Snapshot>>);

impl CurrentSnapshot {
    pub fn get(&self) -> LocalSnapshot {
        self.snapshot.borrow().clone()
    }

    pub fn set(&self, snapshot: Arc<Snapshot>) {
        let rules_version = snapshot.mesh.rules_version;
        let earlier = self.snapshot.replace(LocalSnapshot(Rc::new(snapshot)));
        if earlier.mesh.rules_version != rules_version {
            self.rules_changed.notify_waiters();
        }
    }

    /// Returns when what a sidecar's pod lets in may have changed.
    pub async fn until_rules_change(&self) {
        self.rules_changed.notified().await;
    }
}

impl LocalSnapshot {
    pub fn to_shared(&self) -> Arc<Snapshot> {
        Arc::clone(&self.0)
    }
}

impl Deref for LocalSnapshot {
    type Target = Snapshot;

    fn deref(&self) -> &Snapshot {
        &self.0
    }
}
