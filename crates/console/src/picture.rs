//! The tree of `portico status`, with its problems in one list, and its routes and policies by name.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use portico_api::{Kind, ObjectKey};
use portico_inspect::{
    Finding, World,
    facts::{Attachment, ServedCertificate},
    lints::Lint,
    tree::{self, Node, Running},
};
use portico_manifest::{Diagnostic, Place, Severity};

use crate::links::object_named;

/// The gravest comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Health {
    Problem,
    Warning,
    #[default]
    Good,
}

/// One finding, however many places of the tree show it.
pub(crate) struct Issue {
    pub health: Health,
    /// The object to change.
    pub object: Option<ObjectKey>,
    /// A part of that object, such as a listener, or else what has the problem.
    pub subject: String,
    pub finding: Finding,
    /// Of a mistake in a file.
    pub place: Option<Place>,
    /// The routes that lead to the object.
    pub routes: BTreeSet<ObjectKey>,
}

#[derive(Default)]
pub(crate) struct RouteSummary {
    pub hostnames: String,
    /// With its backends'.
    pub health: Health,
}

#[derive(Default)]
pub(crate) struct Picture {
    pub roots: Vec<Node>,
    /// The gravest come first.
    pub issues: Vec<Issue>,
    pub routes: BTreeMap<ObjectKey, RouteSummary>,
    /// By target.
    pub attachments: BTreeMap<ObjectKey, Vec<Attachment>>,
    pub certificates: Vec<ServedCertificate>,
    health: BTreeMap<ObjectKey, Health>,
}

pub(crate) fn is_route(key: &ObjectKey) -> bool {
    key.kind.is_route() || key.kind == Kind::Ingress
}

pub(crate) fn own_health(node: &Node) -> Health {
    if !node.problems.is_empty() {
        Health::Problem
    } else if !node.warnings.is_empty() {
        Health::Warning
    } else {
        Health::Good
    }
}

/// The objects above a node.
#[derive(Clone, Copy, Default)]
struct Above<'a> {
    object: Option<&'a ObjectKey>,
    route: Option<&'a ObjectKey>,
}

type Found<'a> = BTreeMap<(Health, Option<&'a ObjectKey>, String, &'a Finding), BTreeSet<ObjectKey>>;

impl Picture {
    pub fn new(world: &World, running: &Running, lints: &[Lint], diagnostics: &[Diagnostic], now: Timestamp) -> Self {
        let roots = tree::tree(world, running, now);
        let mut picture = Self::default();
        picture.issues.extend(diagnostics.iter().map(Issue::of_diagnostic));
        let mut found = Found::new();
        for root in &roots {
            picture.visit(root, Above::default(), &mut found);
        }
        for ((health, object, subject, finding), routes) in found {
            picture.issues.push(Issue {
                health,
                object: object.cloned(),
                subject,
                finding: finding.clone(),
                place: None,
                routes,
            });
        }
        picture.add_lints(lints);
        picture.issues.sort_by_key(|issue| issue.health);
        for issue in &picture.issues {
            if let Some(object) = &issue.object {
                picture.health.entry(object.clone()).or_insert(issue.health);
            }
        }
        for (key, route) in &mut picture.routes {
            route.health = route.health.min(picture.health.get(key).copied().unwrap_or_default());
        }
        for attachment in world.attachments() {
            let attached = picture.attachments.entry(attachment.target.clone()).or_default();
            if !attached.contains(&attachment) {
                attached.push(attachment);
            }
        }
        picture.certificates = world.served_certificates(now);
        picture.roots = roots;
        picture
    }

    pub fn health_of(&self, key: &ObjectKey) -> Health {
        match self.routes.get(key) {
            Some(route) => route.health,
            None => self.health.get(key).copied().unwrap_or_default(),
        }
    }

    pub fn count(&self, health: Health) -> usize {
        self.issues.iter().filter(|issue| issue.health == health).count()
    }

    fn visit<'a>(&mut self, node: &'a Node, above: Above<'a>, found: &mut Found<'a>) {
        let object = node.object.as_ref().or(above.object);
        let own_route = node.object.as_ref().filter(|key| is_route(key));
        let route = own_route.or(above.route);
        if let Some(route) = route {
            let summary = self.routes.entry(route.clone()).or_default();
            summary.health = summary.health.min(own_health(node));
            if own_route.is_some() && summary.hostnames.is_empty() {
                summary.hostnames.clone_from(&node.detail);
            }
        }
        let subject = match node.object {
            Some(_) => String::new(),
            None => format!("{} {}", node.kind, node.name),
        };
        for (health, findings) in [(Health::Problem, &node.problems), (Health::Warning, &node.warnings)] {
            for finding in findings.iter().filter(|finding| !finding.is_repeat) {
                let object = finding.object.as_ref().or(object);
                let routes = found.entry((health, object, subject.clone(), finding)).or_default();
                routes.extend(route.filter(|route| Some(*route) != object).cloned());
            }
        }
        for child in &node.children {
            self.visit(child, Above { object, route }, found);
        }
    }

    fn add_lints(&mut self, lints: &[Lint]) {
        let mut known = BTreeSet::new();
        for issue in &self.issues {
            known.extend(issue.object.clone().zip(issue.finding.field.clone()));
        }
        for lint in lints {
            // The tree has its own words for a parent that is missing.
            let list = lint.place.split('[').next().unwrap_or_default();
            let is_known = |field: &str| known.contains(&(lint.object.clone(), field.to_owned()));
            if is_known(&lint.place) || is_known(list) {
                continue;
            }
            self.issues.push(Issue {
                health: Health::Warning,
                object: Some(lint.object.clone()),
                subject: String::new(),
                finding: Finding::new(&lint.message, &lint.suggestion).in_field(&lint.place),
                place: None,
                routes: BTreeSet::new(),
            });
        }
    }
}

impl Issue {
    fn of_diagnostic(diagnostic: &Diagnostic) -> Self {
        let mut finding = Finding::new(&diagnostic.message, &diagnostic.suggestion);
        let (subject, field) = diagnostic.subject.split_once(": ").unwrap_or((&diagnostic.subject, ""));
        finding.field = Some(field.to_owned()).filter(|field| !field.is_empty());
        let health = match diagnostic.severity {
            Severity::Error => Health::Problem,
            Severity::Warning => Health::Warning,
        };
        if health == Health::Problem {
            finding.label = Some("Refused. The last good version stays, if there is one".into());
        }
        let object = object_named(subject);
        Self {
            health,
            subject: match subject {
                _ if object.is_some() => String::new(),
                "" => diagnostic.place.to_string(),
                _ => subject.into(),
            },
            object,
            finding,
            place: Some(diagnostic.place.clone()),
            routes: BTreeSet::new(),
        }
    }
}
