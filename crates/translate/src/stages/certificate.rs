//! Key pairs and CA bundles. Each is parsed once, however many objects use it.

use std::sync::Arc;

use portico_api::{
    Kind, NamespacedName, Object, ObjectKey,
    reference::Reference,
    status::{Problem, Reason},
};
use portico_ir as ir;

use super::{Db, Link, reference::permitted};
use crate::{
    engine::{Changed, Cx},
    pem,
};

type KeyPair = Result<Arc<ir::Certificate>, String>;

fn parse_key_pair(object: &Object) -> Option<KeyPair> {
    let Object::Secret(secret) = object else {
        return None;
    };
    Some(pem::key_pair(secret.get("tls.crt"), secret.get("tls.key")).map(Arc::new))
}

pub(super) fn key_pair(cx: &Cx, key: &ObjectKey) -> Option<KeyPair> {
    parse_key_pair(cx.object(key)?)
}

impl Db {
    /// Call it before the Secret is changed to `next`.
    pub fn note_last_good(&mut self, key: &ObjectKey, next: Option<&Object>) -> Changed {
        let Some(present) = self.objects.peek(key) else {
            return Changed::default();
        };
        let last_good = match next.and_then(parse_key_pair) {
            Some(Err(_)) => parse_key_pair(present)
                .and_then(Result::ok)
                .or_else(|| self.last_good.peek(&key.name).cloned()),
            Some(Ok(_)) | None => None,
        };
        self.last_good.set(key.name.clone(), last_good)
    }
}

pub(super) fn ca_bundle(cx: &Cx, key: &ObjectKey) -> Option<Result<Vec<ir::Der>, String>> {
    match cx.object(key)? {
        Object::Secret(secret) => Some(pem::ca_bundle(secret.get("ca.crt"), "ca.crt")),
        Object::ConfigMap(map) => Some(pem::ca_bundle(map.get("ca.crt"), "ca.crt")),
        Object::ClusterTrustBundle(bundle) => {
            Some(pem::ca_bundle(Some(bundle.trust_bundle.as_bytes()), "spec.trustBundle"))
        }
        _ => None,
    }
}

/// A replica that never saw the Secret while it was good leaves the proxies what they have.
pub(super) fn emit(cx: &Cx, gateway: &NamespacedName, secret: &NamespacedName) -> Option<()> {
    let certificate = match cx.get(&cx.db.key_pairs, secret) {
        Some(Ok(current)) => Some(current),
        Some(Err(_)) | None => cx.get(&cx.db.last_good, secret),
    };
    let name = secret.to_string().into();
    match certificate {
        Some(certificate) => {
            let resource = ir::Resource::Certificate(certificate.clone());
            cx.emit_resource(gateway, ir::Kind::Certificate, name, resource);
        }
        None => cx.hold(gateway, ir::Kind::Certificate, name),
    }
    Some(())
}

/// The Secret that a reference may read.
pub(super) fn permitted_secret(
    cx: &Cx,
    from: &ObjectKey,
    reference: &Reference,
    invalid: Reason,
) -> Result<ObjectKey, Problem> {
    if !reference.is(Kind::Secret) {
        return Err(invalid.because(format!("{} is not a Secret", reference.qualified_kind(Kind::Secret))));
    }
    let secret = permitted(cx, from, reference, Kind::Secret)?;
    cx.link(Link::Wanted(secret.clone(), from.clone()));
    Ok(secret)
}

pub(super) fn resolve_key_pair(
    cx: &Cx,
    from: &ObjectKey,
    reference: &Reference,
    invalid: Reason,
) -> Result<Arc<ir::Certificate>, Problem> {
    let secret = permitted_secret(cx, from, reference, invalid)?;
    usable(cx, &secret, cx.get(&cx.db.key_pairs, &secret.name), invalid).cloned()
}

/// The roots of all the usable references, and what is wrong with the others.
pub(super) struct Roots {
    pub certificates: Vec<ir::Der>,
    pub problem: Option<Problem>,
}

/// The references are written in `from`, and read for `user`: a ListenerSet uses those of its Gateway.
pub(super) fn resolve_roots(
    cx: &Cx,
    from: &ObjectKey,
    user: &ObjectKey,
    references: &[Reference],
    invalid_kind: Reason,
) -> Roots {
    let mut certificates = Vec::new();
    let mut problems = Vec::new();
    for (index, reference) in references.iter().enumerate() {
        let roots = ca_source(cx, from, user, reference, invalid_kind).and_then(|source| {
            let row = cx.get(&cx.db.ca_bundles, &source);
            usable(cx, &source, row, Reason::InvalidCACertificateRef)
        });
        match roots {
            Ok(roots) => certificates.extend_from_slice(roots),
            Err(problem) => problems.push(problem.at(format_args!("caCertificateRefs[{index}]"))),
        }
    }
    Roots {
        certificates,
        problem: Problem::join(problems),
    }
}

fn ca_source(
    cx: &Cx,
    from: &ObjectKey,
    user: &ObjectKey,
    reference: &Reference,
    invalid_kind: Reason,
) -> Result<ObjectKey, Problem> {
    if reference.is(Kind::ClusterTrustBundle) {
        if cx.bundle().is_some_and(|bundle| !bundle.has_trust_bundles) {
            return Err(Reason::InvalidKind.because("the cluster does not serve ClusterTrustBundles"));
        }
        return Ok(NamespacedName::new("", reference.name.clone()).of_kind(Kind::ClusterTrustBundle));
    }
    for kind in [Kind::ConfigMap, Kind::Secret] {
        if reference.is(kind) {
            let source = permitted(cx, from, reference, kind)?;
            cx.link(Link::Wanted(source.clone(), user.clone()));
            return Ok(source);
        }
    }
    let kind = reference.qualified_kind(Kind::ConfigMap);
    Err(invalid_kind.because(format!("{kind} is not a ConfigMap, a Secret or a ClusterTrustBundle")))
}

pub(super) fn usable<'a, T>(
    cx: &Cx,
    source: &ObjectKey,
    row: Option<&'a Result<T, String>>,
    invalid: Reason,
) -> Result<&'a T, Problem> {
    match row {
        Some(Ok(parsed)) => Ok(parsed),
        Some(Err(cause)) => Err(invalid.because(format!("{source} is not usable: {cause}"))),
        None => Err(invalid.because(cx.absence(source))),
    }
}
