//! A host's own listener: for its certificate, for its clients' certificates, or to pass TLS through.

use std::collections::BTreeSet;

use portico_api::{
    Kind, Name,
    ingress::{FALLBACK_CERTIFICATE, Level, Note},
};
use portico_ir::hostname;
use serde_json::{Value, json};

use crate::{
    Lowered, Objects, Role, Setup,
    claims::Member,
    draft::{Draft, target, tidy},
    paths, values,
};

/// The API's limit.
const MOST_CERTIFICATES: usize = 64;
pub(crate) const SECTION: &str = "https";

pub(crate) struct Listener<'a> {
    owner: Member<'a>,
    secrets: Vec<&'a Name>,
    kind: ListenerKind,
}

enum ListenerKind {
    Plain,
    /// With the field `clientCertificate`.
    Verifying(Value),
    /// With its backendRef.
    Passthrough(Value),
}

/// Those of the entry that names the host, or else all of the Ingress's, since the proxy picks one that covers it.
fn secrets_of<'a>(member: Member<'a>, host: &str, only_named: bool) -> Vec<&'a Name> {
    let mut secrets = Vec::new();
    for entry in &member.ingress.spec.tls {
        let is_named = entry.hosts.iter().any(|own| own.eq_ignore_ascii_case(host));
        let is_usable = values::is_dns_name(&entry.secret_name) && !secrets.contains(&&entry.secret_name);
        if (is_named || !only_named) && is_usable {
            secrets.push(&entry.secret_name);
        }
    }
    secrets.truncate(if only_named { 1 } else { MOST_CERTIFICATES });
    secrets
}

fn certificate<'a>(members: &[Member<'a>], host: &str) -> Option<(Member<'a>, Vec<&'a Name>)> {
    for only_named in [true, false] {
        for member in members {
            let secrets = secrets_of(*member, host, only_named);
            if !secrets.is_empty() {
                return Some((*member, secrets));
            }
        }
    }
    None
}

/// A wildcard's listener would take this host's requests, and has none of its routes.
fn is_under_wildcard(objects: &dyn Objects<'_>, host: &str) -> bool {
    let mut above = hostname::candidates(hostname::index_key(host))
        .skip(1)
        .filter(|key| !key.is_empty());
    above.any(|key| !objects.claims(&format!("*{key}").into()).is_empty())
}

impl<'a> Listener<'a> {
    /// `None` if the Gateway's own listener will do. `certified` is the name to look for among the `tls` entries.
    pub fn of(objects: &dyn Objects<'a>, members: &[Member<'a>], certified: &str, host: &str) -> Option<Self> {
        if host.is_empty() {
            return None;
        }
        let (owner, secrets) = match certificate(members, certified) {
            Some(found) => found,
            None if is_under_wildcard(objects, host) => Self::under_wildcard(objects, *members.first()?, host),
            None => return None,
        };
        let kind = ListenerKind::Plain;
        Some(Self { owner, secrets, kind })
    }

    /// It has the wildcard's certificate, as in ingress-nginx.
    fn under_wildcard(objects: &dyn Objects<'a>, oldest: Member<'a>, host: &str) -> (Member<'a>, Vec<&'a Name>) {
        let wildcard = format!("*.{}", host.split_once('.').unwrap_or_default().1);
        let members = Member::all(objects, &wildcard.as_str().into(), &Role::Rules);
        certificate(&members, &wildcard).unwrap_or((oldest, Vec::new()))
    }

    /// A policy can read only its own namespace's Secrets, so the listener goes where the CA is.
    pub fn verifying(plain: Option<Self>, owner: Member<'a>, host: &str) -> Result<Option<Self>, Note> {
        let Some(field) = client_certificate(owner)? else {
            return Ok(plain);
        };
        if host.is_empty() {
            return Err(Level::Closed.note("auth-tls-secret", "it needs a rule with a host"));
        }
        let secrets = match plain {
            Some(plain) if plain.owner.name.namespace == owner.name.namespace => plain.secrets,
            Some(_) | None => certificate(&[owner], host).map(|(_, own)| own).unwrap_or_default(),
        };
        let kind = ListenerKind::Verifying(field);
        Ok(Some(Self { owner, secrets, kind }))
    }

    pub fn passing_through(owner: Member<'a>, backend: Value) -> Self {
        Self {
            owner,
            secrets: Vec::new(),
            kind: ListenerKind::Passthrough(backend),
        }
    }

    pub fn is_verifying(&self) -> bool {
        matches!(self.kind, ListenerKind::Verifying(_))
    }

    /// `namespaces` are those of the host's routes.
    pub fn write(self, setup: &Setup, host: &str, namespaces: &BTreeSet<&Name>, lowered: &mut Lowered) -> Parents {
        let owner = self.owner.owner();
        let is_passthrough = matches!(self.kind, ListenerKind::Passthrough(_));
        let (protocol, tls) = if is_passthrough {
            ("TLS", json!({"mode": "Passthrough"}))
        } else {
            let references: Vec<_> = self.secrets.iter().map(|name| json!({"name": name})).collect();
            (
                "HTTPS",
                tidy(json!({"certificateRefs": references, "options": {FALLBACK_CERTIFICATE: "true"}})),
            )
        };
        let has_guests = !is_passthrough && namespaces.iter().any(|namespace| *namespace != owner.namespace);
        let listener = tidy(json!({
            "name": SECTION,
            "hostname": host,
            "port": setup.entrance.https_port,
            "protocol": protocol,
            "tls": tls,
            "allowedRoutes": has_guests.then(|| routes_from(namespaces.iter().copied())),
        }));
        let spec = json!({"parentRef": setup.entrance.reference(owner.namespace, None), "listeners": [listener]});
        let name = lowered.add(Kind::ListenerSet, owner, host, Draft::of(spec));

        let mut parents = Parents {
            listener_set: Some((owner.namespace.clone(), name.clone())),
            has_gateways_https: false,
        };
        match self.kind {
            ListenerKind::Plain => parents.has_gateways_https = true,
            ListenerKind::Verifying(field) => {
                let mut policy = Draft::of(json!({"targetRefs": [target(Kind::ListenerSet, &name, None)]}));
                policy.set("clientCertificate", field, "auth-tls-secret");
                lowered.add_by_content(Kind::FilterPolicy, owner, "client-certificate", policy);
            }
            ListenerKind::Passthrough(backend) => {
                let spec = json!({
                    "parentRefs": [{"kind": "ListenerSet", "name": name}],
                    "hostnames": [host],
                    "rules": [{"backendRefs": [backend]}],
                });
                lowered.add(Kind::TlsRoute, owner, host, Draft::of(spec));
                parents.listener_set = None;
            }
        }
        parents
    }
}

/// What a host's routes attach to.
pub(crate) struct Parents {
    /// Its namespace and name.
    listener_set: Option<(Name, Name)>,
    /// Otherwise the host must not be served there, even if its own listener is refused.
    has_gateways_https: bool,
}

impl Parents {
    pub const GATEWAY: Self = Self {
        listener_set: None,
        has_gateways_https: true,
    };

    /// From a route in this namespace.
    pub fn references(&self, setup: &Setup, namespace: &Name) -> Vec<Value> {
        let entrance = &setup.entrance;
        let mut references = Vec::new();
        if self.has_gateways_https {
            references.push(entrance.reference(namespace, None));
        } else if entrance.http_port.is_some() {
            references.push(entrance.reference(namespace, entrance.http_port));
        }
        if let Some((home, name)) = &self.listener_set {
            let other = (home != namespace).then_some(home);
            references.push(tidy(json!({"kind": "ListenerSet", "namespace": other, "name": name})));
        }
        references
    }
}

pub(crate) fn routes_from<'a>(namespaces: impl IntoIterator<Item = &'a Name>) -> Value {
    let values: Vec<_> = namespaces.into_iter().collect();
    let requirement = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": values});
    json!({"namespaces": {"from": "Selector", "selector": {"matchExpressions": [requirement]}}})
}

/// `None` if the Ingress asks for no certificate after all.
fn client_certificate(member: Member<'_>) -> Result<Option<Value>, Note> {
    let closed = |annotation: &'static str| move |cause: String| Level::Closed.note(annotation, cause);
    let written = member.get("auth-tls-secret").unwrap_or_default();
    let secret = values::local_name(written, member.name).map_err(closed("auth-tls-secret"))?;
    let mut subject = None;
    if let Some(pattern) = member.get("auth-tls-match-cn") {
        let pattern = paths::searching_pattern(pattern.trim_matches(['"', '\'']), false);
        paths::count_groups(&pattern).map_err(closed("auth-tls-match-cn"))?;
        subject = Some(pattern);
    }
    let mode = match member.get("auth-tls-verify-client") {
        Some("off") if subject.is_none() => return Ok(None),
        Some("optional") => Some("Optional"),
        Some("optional_no_ca") => Some("ReportOnly"),
        _ => None,
    };
    let depth = member
        .get("auth-tls-verify-depth")
        .and_then(|text| values::number(text).ok());
    let is_url = |page: &&str| page.parse::<http::Uri>().is_ok_and(|uri| uri.scheme().is_some()) && !page.contains('$');
    Ok(Some(tidy(json!({
        "caSecretRef": {"name": secret},
        "mode": mode,
        "maxIntermediates": depth.unwrap_or(1).clamp(1, 100),
        "subject": subject,
        "errorURL": member.get("auth-tls-error-page").filter(is_url),
        "forwardCertificate": member.is_true("auth-tls-pass-certificate-to-upstream").then_some(true),
    }))))
}
