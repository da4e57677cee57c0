//! Says what a proxy with some config would do, by running its pipeline dry. It opens no socket.

use std::{
    net::{IpAddr, SocketAddr},
    rc::Rc,
    sync::Arc,
};

use futures::FutureExt;
use http::StatusCode;
pub use portico_filters::StepDescription;
use portico_filters::Verdict;
use portico_http::{Error, Fields, InterimResponses, RequestBody, RequestHead};
use portico_ir::{self as ir, Family, Key, Port, Protocol, Resource, SpiffeId, mesh::PortProtocol};
use portico_net::{SharedState, tls::Handshake, tls::TicketKeys};
pub use portico_router::{Contender, DeadRule};
use portico_telemetry::{Record, ThreadIndex};
use portico_upstream::Delivery;

use crate::{
    connection::{Connection, PortSettings, TlsSession, Visit},
    layer4,
    pipeline::{DryRun, Pipeline, Request, Scope},
    snapshot::{BackendRef, Listener, OpenPort, Rule, Snapshot, SnapshotBuilder},
};

pub struct Inspector {
    snapshot: Snapshot,
    pipeline: Pipeline,
}

/// A request, or the start of a connection.
#[derive(Clone)]
pub struct Probe {
    pub port: Port,
    pub is_secure: bool,
    /// It matters only where a port takes any protocol, as a sidecar's pod's may.
    pub is_http: bool,
    /// The server name, in lower case.
    pub host: String,
    pub client: IpAddr,
    pub head: RequestHead,
}

#[derive(Default)]
pub struct Preview {
    pub listener: Option<Key>,
    /// The route, and the rule's index as written.
    pub rule: Option<(Key, u16)>,
    /// The filters of the listener and the rule, in the order in which they run.
    pub steps: Vec<StepDescription>,
    /// One for each of the rule's backendRefs, or else just one. There is none if no connection can be made.
    pub branches: Vec<Branch>,
    /// The winner first, if there is one.
    pub contenders: Vec<Contender>,
}

/// What comes of a request that takes one backendRef.
pub struct Branch {
    /// The backendRef's own filters.
    pub steps: Vec<StepDescription>,
    pub outcome: Outcome,
}

pub enum Outcome {
    /// With the request that the backend gets, if it is HTTP.
    Forwarded(Option<Box<RequestHead>>),
    /// A filter answers in the backend's place.
    Answered {
        status: StatusCode,
        fields: Fields,
    },
    Failed(Error, StatusCode),
    /// A sidecar refuses the connection, with no answer.
    Reset(Error),
}

impl From<Error> for Branch {
    fn from(error: Error) -> Self {
        Self {
            steps: Vec::new(),
            outcome: Outcome::Failed(error, error.status()),
        }
    }
}

/// Whether to find the matches that lose. That reads every route.
#[derive(Clone, Copy, PartialEq)]
pub enum Rivals {
    Find,
    Skip,
}

impl Inspector {
    pub fn new(resources: impl IntoIterator<Item = (Key, Resource)>) -> Self {
        let transaction = resources
            .into_iter()
            .map(|(key, resource)| (key, Some(resource)))
            .collect();
        Self {
            snapshot: SnapshotBuilder::new(None, TicketKeys::NONE).apply(transaction),
            pipeline: Pipeline::new(ThreadIndex { index: 0, count: 1 }, Arc::default()),
        }
    }

    /// The rules that no request can reach.
    pub fn dead_rules(&self) -> Vec<DeadRule> {
        self.snapshot.routes.dead_rules()
    }

    /// Checks that need a server, a credential or a count are taken to pass.
    pub fn preview(&self, probe: &Probe, rivals: Rivals) -> Preview {
        let Some(open_port) = self.snapshot.ports.get(&probe.port) else {
            return Preview::default();
        };
        let server_name = if open_port.family == Family::Opaque {
            ""
        } else {
            &probe.host
        };
        let protocol = self
            .snapshot
            .listeners
            .find(probe.port, server_name)
            .map(|listener| listener.protocol);
        match (open_port.family, protocol) {
            (Family::Http, _) if probe.is_secure => Preview::default(),
            (Family::Tls, _) if !probe.is_secure || protocol.is_none() => Preview::default(),
            (_, None | Some(Protocol::Http | Protocol::Https)) => self.preview_request(probe, open_port, rivals),
            (_, Some(_)) => self.preview_connection(probe, server_name, rivals),
        }
    }

    /// What a sidecar with this config does with a call to its pod.
    pub fn preview_inbound(&self, probe: &Probe, source: Option<&SpiffeId>) -> Branch {
        let Some(inbound) = &self.snapshot.mesh.inbound else {
            return Error::InvalidPolicy.into();
        };
        let port = probe.port.number;
        let steps = self.snapshot.chain(Some(inbound.listener(port)), None, None).describe();
        let is_http = probe.is_http && !probe.is_secure && inbound.protocol(port) != PortProtocol::Opaque;
        let verdict = self.snapshot.judge_caller(port, probe.client, source);
        if !is_http || verdict == Verdict::Refused(Error::PlainConnection) {
            let outcome = match verdict {
                Verdict::Admitted => Outcome::Forwarded(None),
                Verdict::NeedsRequest => Outcome::Reset(Error::Denied),
                Verdict::Refused(error) => Outcome::Reset(error),
            };
            return Branch { steps, outcome };
        }
        let settings = PortSettings::new(probe.port, &ir::PortSettings::default(), &mut SharedState::default());
        let mut connection = Connection::new(probe.port, SocketAddr::new(probe.client, 0), Arc::new(settings));
        let pod = SocketAddr::new(probe.client, port);
        let delivery = Rc::new(Delivery::new(probe.client));
        connection.destination = Some(pod);
        connection.visit = Some(Box::new(Visit::new(
            source.cloned(),
            pod,
            delivery,
            &self.pipeline.telemetry,
        )));
        let outcome = self.run_dry(&connection, probe, &DryRun::default());
        Branch { steps, outcome }
    }

    fn preview_request(&self, probe: &Probe, open_port: &OpenPort, rivals: Rivals) -> Preview {
        let mut connection = Connection::new(probe.port, SocketAddr::new(probe.client, 0), open_port.settings.clone());
        if probe.is_secure {
            let handshake = Handshake {
                server_name: probe.host.clone(),
                is_http2: false,
                is_tls13: true,
                client_chain: Vec::new(),
            };
            connection.tls = Some(Box::new(TlsSession::new(handshake)));
        }
        let first_run = DryRun::default();
        let first_outcome = self.run_dry(&connection, probe, &first_run);

        let mut preview = Preview::default();
        let mut backend_refs: &[BackendRef] = &[];
        if let Some(input) = first_run.routing_input.take()
            && let Some(listener) = self.snapshot.listeners.find(probe.port, &input.host)
            && let Some(rule) =
                self.describe_route(&mut preview, probe.port, listener, &input.host, &input.head, rivals)
            && first_run.is_admitted.get()
        {
            backend_refs = &rule.backend_refs;
        }
        preview.branches.push(self.branch(backend_refs.first(), first_outcome));
        for (backend_index, backend_ref) in backend_refs.iter().enumerate().skip(1) {
            let outcome = self.run_dry(
                &connection,
                probe,
                &DryRun {
                    backend_index,
                    ..DryRun::default()
                },
            );
            preview.branches.push(self.branch(Some(backend_ref), outcome));
        }
        preview
    }

    fn run_dry(&self, connection: &Connection, probe: &Probe, dry_run: &DryRun) -> Outcome {
        let interim = InterimResponses::default();
        let scope = Scope {
            snapshot: &self.snapshot,
            connection,
            interim: &interim,
            dry_run: Some(dry_run),
        };
        let mut request = Request::new(probe.head.clone(), RequestBody::EMPTY);
        let mut record = Record::new(&self.pipeline.telemetry, None, connection.logged_peer());
        let Some(reply) = self.pipeline.answer(scope, &mut request, &mut record).now_or_never() else {
            // Only a filter that is wrongly declared fit for a dry run could wait.
            return Branch::from(Error::InvalidPolicy).outcome;
        };
        match (reply.error, dry_run.forwarded.take()) {
            // A gRPC call fails with the status 200.
            (Some(error), _) if reply.response.head.status.is_success() => Outcome::Failed(error, error.status()),
            (Some(error), _) => Outcome::Failed(error, reply.response.head.status),
            (None, Some(head)) => Outcome::Forwarded(Some(Box::new(head))),
            (None, None) => Outcome::Answered {
                status: reply.response.head.status,
                fields: reply.response.head.fields,
            },
        }
    }

    fn branch(&self, backend_ref: Option<&BackendRef>, outcome: Outcome) -> Branch {
        Branch {
            steps: self.snapshot.chain(None, None, backend_ref).describe(),
            outcome,
        }
    }

    fn preview_connection(&self, probe: &Probe, server_name: &str, rivals: Rivals) -> Preview {
        let mut preview = Preview::default();
        if let Some(listener) = self.snapshot.listeners.find(probe.port, server_name) {
            self.describe_route(
                &mut preview,
                probe.port,
                listener,
                server_name,
                &RequestHead::default(),
                rivals,
            );
            preview.steps.retain(|step| step.phase.is_for_connection());
        }
        let backend_refs = match layer4::route(&self.snapshot, probe.port, server_name, probe.client) {
            Ok(route) if route.rule.backend_refs.is_empty() => Err(Error::InvalidRule),
            Ok(route) => Ok(&route.rule.backend_refs),
            Err(error) => Err(error),
        };
        preview.branches = match backend_refs {
            Ok(backend_refs) => backend_refs
                .iter()
                .map(|backend_ref| self.connection_branch(backend_ref))
                .collect(),
            Err(error) => vec![error.into()],
        };
        preview
    }

    fn connection_branch(&self, backend_ref: &BackendRef) -> Branch {
        match self.snapshot.backend(backend_ref) {
            None => Error::InvalidRule.into(),
            Some(backend) if !backend.may_have_endpoints() => Error::NoEndpoints.into(),
            Some(_) => Branch {
                steps: Vec::new(),
                outcome: Outcome::Forwarded(None),
            },
        }
    }

    /// Fills in all but the branches, and returns the rule that wins.
    fn describe_route<'a>(
        &'a self,
        preview: &mut Preview,
        port: Port,
        listener: &'a Listener,
        host: &str,
        head: &RequestHead,
        rivals: Rivals,
    ) -> Option<&'a Rule> {
        preview.listener = Some(listener.key.clone());
        if let Some(login) = self.snapshot.login_for(listener, host, head) {
            preview.steps = self.snapshot.chain(Some(listener), None, None).for_login().describe();
            let place = preview.steps.partition_point(|step| !step.phase.is_for_response());
            preview.steps.insert(place, login.describe_answer(head));
            return None;
        }
        let found = self.snapshot.routes.find(&self.snapshot.query(listener, host, head));
        let literal = found.as_ref().map(|found| found.action);
        let mut decoded = self.snapshot.find_decoded(listener, host, head, literal);
        if decoded.is_none() {
            decoded = self.snapshot.find_as_grpc(listener, host, head, found.as_ref());
        }
        let query = self
            .snapshot
            .query(listener, host, decoded.as_ref().map_or(head, |(_, head)| head));
        let rule = self.snapshot.routes.find(&query).map(|found| found.action);
        preview.rule = rule.map(|rule| (rule.origin.route.key.clone(), rule.origin.index));
        let (mut steps, for_response): (Vec<_>, Vec<_>) = (self.snapshot.chain_before_routing(listener).describe())
            .into_iter()
            .partition(|step| !step.phase.is_for_response());
        steps.extend(self.snapshot.chain(Some(listener), rule, None).describe());
        steps.extend(for_response);
        preview.steps = steps;
        if rivals == Rivals::Find {
            let listeners: Vec<_> = self
                .snapshot
                .listeners
                .find_all(port, host)
                .map(|listener| listener.id)
                .collect();
            preview.contenders = self.snapshot.routes.contest(&query, &listeners);
        }
        rule
    }
}
