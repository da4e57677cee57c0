//! Key pairs and CA bundles. Each is parsed once, however many objects use it.

use std::sync::Arc;

use portico_api::{
    Kind, NamespacedName, Object, ObjectKey,
    reference::Reference,
    status::{Problem, Reason},
};
use portico_ir as ir;

use super::{Link, reference::permitted};
use crate::{engine::Cx, pem};

pub(super) fn key_pair(cx: &Cx, key: &ObjectKey) -> Option<Result<Arc<ir::Certificate>, String>> {
    let Object::Secret(secret) = cx.object(key)? else {
        return None;
    };
    Some(pem::key_pair(secret.get("tls.crt"), secret.get("tls.key")).map(Arc::new))
}

pub(super) fn ca_bundle(cx: &Cx, key: &ObjectKey) -> Option<Result<Vec<ir::Der>, String>> {
    match cx.object(key)? {
        Object::Secret(secret) => Some(pem::ca_bundle(secret.get("ca.crt"))),
        Object::ConfigMap(map) => Some(pem::ca_bundle(map.ca_crt.as_deref())),
        _ => None,
    }
}

pub(super) fn emit(cx: &Cx, gateway: &NamespacedName, secret: &NamespacedName) -> Option<()> {
    let certificate = cx.get(&cx.db.key_pairs, secret)?.clone().ok()?;
    cx.emit_resource(
        gateway,
        ir::Kind::Certificate,
        secret.to_string().into(),
        ir::Resource::Certificate(certificate),
    );
    Some(())
}

pub(super) fn resolve_key_pair(
    cx: &Cx,
    from: &ObjectKey,
    reference: &Reference,
    invalid: Reason,
) -> Result<(NamespacedName, Arc<ir::Certificate>), Problem> {
    if !reference.is(Kind::Secret) {
        return Err(invalid.because(format!("{} is not a Secret", reference.qualified_kind(Kind::Secret))));
    }
    let secret = permitted(cx, from, reference, Kind::Secret)?;
    let certificate = usable(cx, from, &secret, cx.get(&cx.db.key_pairs, &secret.name), invalid)?;
    Ok((secret.name, certificate.clone()))
}

/// The roots of all the usable references, and what is wrong with the others. They are written in `from`, and
/// read for `user`: a ListenerSet uses those of its Gateway.
pub(super) fn resolve_roots(
    cx: &Cx,
    (from, user): (&ObjectKey, &ObjectKey),
    references: &[Reference],
    invalid_kind: Reason,
) -> (Vec<ir::Der>, Option<Problem>) {
    let resolve = |reference: &Reference| {
        let kind = [Kind::ConfigMap, Kind::Secret]
            .into_iter()
            .find(|kind| reference.is(*kind))
            .ok_or_else(|| {
                invalid_kind.because(format!(
                    "{} is not a ConfigMap or a Secret",
                    reference.qualified_kind(Kind::ConfigMap)
                ))
            })?;
        let source = permitted(cx, from, reference, kind)?;
        usable(
            cx,
            user,
            &source,
            cx.get(&cx.db.ca_bundles, &source),
            Reason::InvalidCACertificateRef,
        )
    };
    let (mut roots, mut problems) = (Vec::new(), Vec::new());
    for (at, reference) in references.iter().enumerate() {
        match resolve(reference) {
            Ok(more) => roots.extend_from_slice(more),
            Err(problem) => problems.push(problem.at(format_args!("caCertificateRefs[{at}]"))),
        }
    }
    (roots, Problem::join(problems))
}

fn usable<'a, T>(
    cx: &Cx,
    user: &ObjectKey,
    source: &ObjectKey,
    row: Option<&'a Result<T, String>>,
    invalid: Reason,
) -> Result<&'a T, Problem> {
    cx.link(Link::Wanted(source.clone(), user.clone()));
    let row = row.ok_or_else(|| invalid.because(format!("{source} does not exist")))?;
    row.as_ref()
        .map_err(|cause| invalid.because(format!("{source} is not usable: {cause}")))
}
