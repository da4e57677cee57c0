//! Says what a proxy with some config would do, by the code that a running one uses. It opens no socket.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    rc::Rc,
};

use http::{HeaderMap, StatusCode, request::Parts};
use portico_ir::{self as ir, Key, Name, Port, Protocol, Resource};

use crate::{
    accept::Accepted,
    error::Error,
    snapshot::{Backend, Builder, Listener, Rule, Snapshot},
    worker::Worker,
};

pub struct Inspector {
    snapshot: Snapshot,
    worker: Rc<Worker>,
}

/// A request, or the start of a connection.
#[derive(Clone)]
pub struct Probe {
    pub port: Port,
    pub is_secure: bool,
    /// The server name, in lower case.
    pub host: String,
    pub client: IpAddr,
    pub head: Parts,
}

#[derive(Default)]
pub struct Preview {
    pub listener: Option<Key>,
    /// The route, and the rule's index as written.
    pub rule: Option<(Key, u16)>,
    /// One for each of the rule's backends, or else just one. None if no connection can be made.
    pub fates: Vec<Fate>,
    /// The winner first, if there is one.
    pub contenders: Vec<Contender>,
}

pub enum Fate {
    /// With the request that the backend gets, if it is HTTP.
    Forwarded(Option<Box<Parts>>),
    Answered {
        status: StatusCode,
        headers: HeaderMap,
    },
    Failed {
        status: StatusCode,
        reason: &'static str,
    },
}

/// One match of a rule, for one of its route's hostnames.
pub struct Contender {
    pub route: Key,
    pub rule: ir::Rule,
    pub matched: ir::Match,
    pub hostname: Name,
    pub loss: Option<String>,
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [namespace, name, kind] = self.route.route();
        write!(f, "{kind} {namespace}/{name} rules[{}]", self.rule.index)
    }
}

impl From<Error> for Fate {
    fn from(error: Error) -> Self {
        Self::Failed {
            status: error.status(),
            reason: error.reason(),
        }
    }
}

impl Fate {
    pub(crate) fn of(backend: &Backend, request: Option<Parts>) -> Self {
        let is_empty = backend.addresses.is_empty() && backend.query.is_none() && backend.gate.is_none();
        if is_empty {
            Error::NoEndpoints.into()
        } else {
            Self::Forwarded(request.map(Box::new))
        }
    }
}

impl Inspector {
    pub fn new(resources: impl IntoIterator<Item = (Key, Resource)>) -> Result<Self, rustls::Error> {
        let snapshot = Builder::new(None)?.apply(
            resources
                .into_iter()
                .map(|(key, resource)| (key, Some(resource)))
                .collect(),
        );
        Ok(Self {
            snapshot,
            worker: Rc::default(),
        })
    }

    /// The rules that no request can reach, each with the cause.
    pub fn dead_rules(&self) -> Vec<(Contender, String)> {
        self.snapshot.dead_rules()
    }

    /// Checks that need a server, a credential or a count are taken to pass. Finding the rivals reads every route.
    pub fn preview(
        &self,
        Probe {
            port,
            is_secure,
            host,
            client,
            head,
        }: &Probe,
        with_rivals: bool,
    ) -> Preview {
        let (snapshot, mut preview) = (&self.snapshot, Preview::default());
        let Some((family, settings)) = snapshot.port(*port) else {
            return preview;
        };
        let mut note = |listener: &Listener, host: &str, head: &Parts, rule: Option<&Rule>| {
            preview.listener = Some(listener.key.clone());
            preview.rule = rule
                .and_then(|rule| rule.origin.as_ref())
                .map(|origin| (origin.route.key.clone(), origin.index));
            preview.contenders = if with_rivals {
                snapshot.contest(listener, host, head)
            } else {
                Vec::new()
            };
        };
        let server_name = if family == ir::Family::Opaque { "" } else { host };
        let listener = snapshot.listener(*port, server_name);
        let fates = match (listener.map(|listener| listener.protocol), family) {
            (_, ir::Family::Http) if *is_secure => Ok(Vec::new()),
            (found, ir::Family::Tls) if !is_secure || found.is_none() => Ok(Vec::new()),
            (None | Some(Protocol::Http | Protocol::Https), _) => {
                let accepted = Accepted {
                    worker: self.worker.clone(),
                    port: *port,
                    peer: SocketAddr::new(*client, 0),
                    settings,
                    destination: None,
                };
                crate::http::preview(snapshot, (accepted, is_secure.then_some(host)), head.clone(), note)
            }
            _ => {
                let rule = snapshot.stream_rule(*port, server_name).map(|rule| &**rule);
                listener.inspect(|listener| note(listener, server_name, &http::Request::new(()).into_parts().0, rule));
                snapshot.admit_stream(*port, server_name, *client).map(|(_, rule)| {
                    let backends = rule
                        .backends
                        .iter()
                        .map(|chosen| snapshot.backend(chosen.backend?))
                        .chain(rule.backends.is_empty().then_some(None));
                    backends
                        .map(|backend| backend.map_or(Error::InvalidRule.into(), |backend| Fate::of(backend, None)))
                        .collect()
                })
            }
        };
        Preview {
            fates: fates.unwrap_or_else(|error| vec![error.into()]),
            ..preview
        }
    }
}
