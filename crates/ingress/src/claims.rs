//! The hosts that an Ingress has a part in.

use std::{cmp::Reverse, collections::BTreeSet};

use portico_api::{Name, NamespacedName, ingress::Ingress};
use portico_ir::hostname;

use crate::{Dialect, Objects, annotations::Annotations, draft::Owner, values};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim {
    pub role: Role,
    pub ingress: NamespacedName,
}

/// A host is served by the first of these that any Ingress gives it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Rules,
    /// It is another name of this host.
    AliasOf(Name),
    /// It redirects to this host, which is the same with or without `www`.
    TwinOf(Name),
}

pub fn claims(ingress: &Ingress, dialect: Dialect) -> BTreeSet<(Name, Role)> {
    let spec = &ingress.spec;
    let mut claims = BTreeSet::new();
    for rule in &spec.rules {
        claims.insert((rule.host.clone(), Role::Rules));
    }
    if spec.default_backend.is_some() && (spec.rules.is_empty() || dialect == Dialect::Specification) {
        claims.insert((Name::default(), Role::Rules));
    }
    if dialect == Dialect::Specification {
        // Such a name needs a listener for its certificate, and there gets the rules that have no host.
        for host in spec.tls.iter().flat_map(|tls| &tls.hosts) {
            if !spec
                .rules
                .iter()
                .any(|rule| hostname::certifies(&rule.host, host) || hostname::certifies(host, &rule.host))
            {
                claims.insert((host.clone(), Role::Rules));
            }
        }
        return claims;
    }

    let annotations = Annotations(ingress);
    let hosts = || spec.rules.iter().map(|rule| &rule.host).filter(|host| !host.is_empty());
    if let Some(host) = hosts().next() {
        for alias in aliases(annotations).flatten() {
            claims.insert((alias.into(), Role::AliasOf(host.clone())));
        }
    }
    if annotations.is_true("from-to-www-redirect") {
        for host in hosts().filter(|host| !host.starts_with('*')) {
            let twin = host
                .strip_prefix("www.")
                .map_or_else(|| format!("www.{host}"), String::from);
            claims.insert((twin.into(), Role::TwinOf(host.clone())));
        }
    }
    claims
}

/// The error is one that is no hostname.
pub(crate) fn aliases(annotations: Annotations<'_>) -> impl Iterator<Item = Result<String, &str>> {
    let written = annotations.get("server-alias").unwrap_or_default();
    values::list(written).flat_map(str::split_whitespace).map(|alias| {
        let name = alias.to_ascii_lowercase();
        let is_name = values::is_dns_name(name.strip_prefix("*.").unwrap_or(&name));
        if is_name && name.parse::<std::net::IpAddr>().is_err() {
            Ok(name)
        } else {
            Err(alias)
        }
    })
}

/// An Ingress, as one of those that make up a host.
#[derive(Clone, Copy)]
pub(crate) struct Member<'a> {
    pub name: &'a NamespacedName,
    pub ingress: &'a Ingress,
    pub dialect: Dialect,
}

impl<'a> Member<'a> {
    pub fn find(objects: &dyn Objects<'a>, name: &'a NamespacedName) -> Option<Self> {
        let (ingress, dialect) = objects.ingress(name)?;
        Some(Self { name, ingress, dialect })
    }

    /// Those with this role, the oldest first. Of two that are equally old, ingress-nginx prefers the greater name.
    pub fn all(objects: &dyn Objects<'a>, host: &Name, role: &Role) -> Vec<Self> {
        let claims = objects.claims(host).iter().filter(|claim| claim.role == *role);
        let mut members: Vec<_> = claims.filter_map(|claim| Self::find(objects, &claim.ingress)).collect();
        members.sort_by_cached_key(|member| {
            (
                &member.ingress.meta.creation_timestamp,
                Reverse(member.name.to_string()),
            )
        });
        members
    }

    pub fn is_nginx(self) -> bool {
        self.dialect == Dialect::Nginx
    }

    pub fn annotations(self) -> Annotations<'a> {
        Annotations(self.ingress)
    }

    /// `None` in a class that does not read annotations.
    pub fn get(self, annotation: &str) -> Option<&'a str> {
        self.annotations().get(annotation).filter(|_| self.is_nginx())
    }

    pub fn is_true(self, annotation: &str) -> bool {
        self.is_nginx() && self.annotations().is_true(annotation)
    }

    pub fn owner(self) -> Owner<'a> {
        Owner {
            namespace: &self.name.namespace,
            name: &self.name.name,
            meta: Some(&self.ingress.meta),
        }
    }
}
