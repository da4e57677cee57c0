//! What is done with the requests for one path: its annotations, as filters, policies and backends.

mod access;
mod backend;
mod canary;
mod cors;
mod external_auth;
mod handling;
mod limits;
mod redirects;
mod site;

use portico_api::{
    Kind, Name, NamespacedName,
    ingress::{LOWERED_MARK, Level, Note, ServiceBackend},
};
use serde_json::{Value, json};

pub(crate) use self::{
    redirects::{add_slash, redirect_status},
    site::Site,
};
use crate::{
    Config, Lowered, Objects, Setup, annotations,
    claims::Member,
    draft::{Draft, Origins, Owner, extension},
    edits::{self, Edits},
    routes::{Action, port_number},
    snippet::Snippet,
    values::{self, Parser},
    variables::Known,
};

/// A path of an Ingress, on one host.
#[derive(Clone)]
pub(crate) struct Location<'a> {
    pub member: Member<'a>,
    /// As it is declared.
    pub path: &'a str,
    pub is_exact: bool,
    pub service: Option<&'a ServiceBackend>,
    /// Nobody has declared it.
    pub is_last_resort: bool,
    /// Why the path itself cannot be served.
    pub closure: Option<String>,
}

impl Location<'_> {
    pub fn rewrite_target(&self) -> Option<&str> {
        self.member.get("rewrite-target").filter(|target| *target != self.path)
    }

    pub fn needs_regex(&self) -> bool {
        self.member.is_true("use-regex") || self.rewrite_target().is_some()
    }

    pub fn service_name(&self, service: &ServiceBackend) -> NamespacedName {
        NamespacedName::new(self.member.name.namespace.clone(), service.name.clone())
    }

    pub fn port(&self, objects: &dyn Objects<'_>, service: &ServiceBackend) -> u16 {
        port_number(objects, &self.service_name(service), &service.port)
    }

    pub fn note(&self, lowered: &mut Lowered, level: Level, message: &str) {
        let note = level.note(format!("path {:.200}", self.path), message);
        lowered.notes.insert((self.member.name.clone(), note));
    }

    pub fn note_missing_port(&self, objects: &dyn Objects<'_>, lowered: &mut Lowered) {
        let Some(service) = self.service.filter(|service| service.port.number == 0) else {
            return;
        };
        let name = self.service_name(service);
        let port = &service.port.name;
        match objects.service(&name) {
            Some(found) if found.ports.iter().any(|own| own.name == *port) => {}
            Some(_) => self.note(
                lowered,
                Level::Unresolved,
                &format!("Service {name} has no port named {port}"),
            ),
            None => {
                let number = self.port(objects, service);
                let message = format!("without Service {name}, its port {port} is taken to have the number {number}");
                self.note(lowered, Level::Warning, &message);
            }
        }
    }
}

/// The filter that every rule of the nginx classes begins with.
pub(crate) fn defaults(setup: &Setup, namespace: &Name, lowered: &mut Lowered) -> Vec<Value> {
    let Some(manifest) = &setup.config.defaults else {
        return Vec::new();
    };
    let name = format!("{LOWERED_MARK}nginx-defaults");
    let filter = extension(Kind::FilterPolicy, &name);
    let key = NamespacedName::new(namespace.clone(), name).of_kind(Kind::FilterPolicy);
    lowered.manifests.entry(key).or_insert_with(|| manifest.clone());
    vec![filter]
}

/// The filter for a policy that gives every request the same answer.
fn fixed_answer(namespace: &Name, name: &str, status: u16, body: &str, lowered: &mut Lowered) -> Value {
    let policy = Draft::of(json!({"directResponse": {"status": status, "body": body}}));
    extension(
        Kind::FilterPolicy,
        &lowered.add(Kind::FilterPolicy, Owner::shared(namespace), name, policy),
    )
}

fn closed(namespace: &Name, lowered: &mut Lowered) -> Value {
    fixed_answer(namespace, "closed", 503, "503 Service Unavailable: closed\n", lowered)
}

/// Of several actions that fit a request, the first wins.
pub(crate) fn lower<'a>(
    objects: &dyn Objects<'a>,
    site: &Site<'_, 'a>,
    location: &Location<'a>,
    lowered: &mut Lowered,
) -> (Vec<Action>, Origins) {
    let member = location.member;
    let port = location.service.map(|service| match service.port.number {
        0 => service.port.name.to_string(),
        number => number.to_string(),
    });
    let mut builder = Builder {
        objects,
        site,
        location,
        config: &site.setup.config,
        known: Known {
            namespace: &member.name.namespace,
            ingress: &member.name.name,
            service: location.service.map_or("", |service| &service.name),
            service_port: port.as_deref().unwrap_or_default(),
            path: location.path,
            host: "",
        },
        notes: annotations::survey(member.ingress, member.dialect),
        lowered: Lowered::default(),
        snippets: Snippet::default(),
        policy: Draft::default(),
        request: Edits::default(),
        response: Edits::default(),
        filters: Vec::new(),
        origins: Origins::new(),
    };
    builder.notes.retain(|note| note.level == Level::Closed);
    if let Some(cause) = &location.closure {
        builder
            .notes
            .push(Level::Closed.note(format!("path {:.200}", location.path), cause));
    }
    let mut actions = if member.is_nginx() {
        builder.for_nginx()
    } else {
        builder.for_specification()
    };

    if builder.notes.iter().any(|note| note.level == Level::Closed) {
        let filters = vec![closed(&member.name.namespace, lowered)];
        actions = vec![Action {
            filters,
            ..Action::default()
        }];
        let causes = builder.notes.iter().filter(|note| note.level == Level::Closed);
        builder.origins = causes
            .map(|note| ("directResponse", note.subject.clone()))
            .filter(|(_, subject)| !subject.is_empty())
            .collect();
    } else {
        lowered.manifests.extend(builder.lowered.manifests);
    }
    lowered.notes.extend(builder.lowered.notes);
    for note in builder.notes {
        lowered.notes.insert((member.name.clone(), note));
    }
    (actions, builder.origins)
}

struct Builder<'b, 'a> {
    objects: &'b dyn Objects<'a>,
    site: &'b Site<'b, 'a>,
    location: &'b Location<'a>,
    config: &'b Config,
    known: Known<'b>,
    /// One that is `Closed` closes the path.
    notes: Vec<Note>,
    lowered: Lowered,
    /// What the host's and the path's snippets leave for the other steps.
    snippets: Snippet,
    policy: Draft,
    request: Edits,
    response: Edits,
    /// Those that follow the two policies which most paths have.
    filters: Vec<Value>,
    /// Of the rule's own filters.
    origins: Origins,
}

impl<'b, 'a> Builder<'b, 'a> {
    fn for_specification(&mut self) -> Vec<Action> {
        let Some(service) = self.location.service else {
            self.close("defaultBackend", "it is not a Service".into());
            return Vec::new();
        };
        let backends = vec![json!({"name": service.name, "port": self.location.port(self.objects, service)})];
        // Kubernetes' conformance suite requires every response to name a server.
        let policy = Draft::of(json!({"headers": {"response": {"set": [{"name": "Server", "value": "Portico"}]}}}));
        let owner = Owner::shared(&self.location.member.name.namespace);
        let name = self.lowered.add(Kind::FilterPolicy, owner, "server-header", policy);
        vec![Action {
            filters: vec![extension(Kind::FilterPolicy, &name)],
            backends,
            ..Action::default()
        }]
    }

    fn for_nginx(&mut self) -> Vec<Action> {
        self.inherit_closures();
        self.read_snippets();
        self.redirects();
        self.access();
        self.limits();
        self.cors();
        self.handling();
        let mut actions = self.backends();
        if let Err(cause) = edits::write(&self.request, &self.response, &mut self.policy) {
            self.close("", cause);
        }

        let owner = self.location.member.owner();
        let mut filters = defaults(self.site.setup, owner.namespace, &mut self.lowered);
        let policy = std::mem::take(&mut self.policy);
        filters.extend(self.lowered.add_policy(Kind::FilterPolicy, owner, "", policy));
        filters.append(&mut self.filters);
        for action in &mut actions {
            action.filters = filters.clone();
        }
        actions
    }

    fn get(&self, annotation: &str) -> Option<&'a str> {
        self.location.member.get(annotation)
    }

    /// A value that cannot be read counts as left out, as in ingress-nginx.
    fn parse<T>(&mut self, annotation: &str, parser: Parser<T>) -> Option<T> {
        match parser(self.get(annotation)?) {
            Ok(value) => Some(value),
            Err(cause) => {
                self.notes
                    .push(Level::Warning.note(annotation, format!("{cause}, so the default applies")));
                None
            }
        }
    }

    /// The annotation, or else the ConfigMap's key of the same name.
    fn setting<T>(&mut self, name: &str, parser: Parser<T>) -> Option<T> {
        self.parse(name, parser)
            .or_else(|| parser(self.config.default_for(name)?).ok())
    }

    fn is_set(&mut self, name: &str) -> bool {
        self.setting(name, values::boolean).unwrap_or(false)
    }

    /// The text of a setting, with where it is from.
    fn text(&self, name: &str) -> Option<(&'b str, String)> {
        match self.get(name) {
            Some(text) => Some((text, name.into())),
            None => Some((self.config.default_for(name)?, Config::origin(name))),
        }
    }

    /// For a setting that can have no variables. A wildcard's host stays unknown.
    fn known_with_host(&self) -> Known<'b> {
        let host = self.site.host;
        Known {
            host: if host.starts_with('*') { "" } else { host },
            ..self.known
        }
    }

    fn close(&mut self, subject: &str, cause: String) {
        self.notes.push(Level::Closed.note(subject, cause));
    }

    /// For what may be a guard.
    fn or_close<T>(&mut self, subject: &str, outcome: Result<T, String>) -> Option<T> {
        outcome.map_err(|cause| self.close(subject, cause)).ok()
    }

    fn differs(&mut self, subject: &str, how: impl Into<String>) {
        self.notes.push(Level::Differs.note(subject, how));
    }

    /// For a part that keeps counts of its own, or that differs from path to path.
    fn add_policy(&mut self, purpose: &str, policy: Draft) {
        let owner = self.location.member.owner();
        self.filters
            .extend(self.lowered.add_policy(Kind::FilterPolicy, owner, purpose, policy));
    }

    /// `settings` is the name of the field that goes with the type.
    fn add_filter(&mut self, kind: &'static str, settings: &str, value: Value, origin: &str) {
        self.filters.push(json!({"type": kind, settings: value}));
        self.origins.insert((kind, origin.into()));
    }
}
