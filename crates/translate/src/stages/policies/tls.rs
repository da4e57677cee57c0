//! How a backend's certificate is verified, for a BackendTLSPolicy or an XBackend.

use portico_api::{
    ObjectKey,
    policy::tls::{SubjectAltNameType, Validation, WellKnownCa},
    status::{Problem, Reason},
};
use portico_ir as ir;

use crate::{engine::Cx, stages::certificate::resolve_roots};

/// The CAs that cannot be found are returned apart, since the others may do.
pub(in crate::stages) fn backend_tls(
    cx: &Cx,
    key: &ObjectKey,
    validation: &Validation,
) -> (Result<ir::BackendTls, Problem>, Option<Problem>) {
    let roots = resolve_roots(cx, key, key, &validation.ca_certificate_refs, Reason::InvalidKind);
    (settings(validation, roots.certificates), roots.problem)
}

fn settings(validation: &Validation, roots: Vec<ir::Der>) -> Result<ir::BackendTls, Problem> {
    let roots = match &validation.well_known_ca_certificates {
        Some(WellKnownCa::System) => ir::Roots::System,
        Some(WellKnownCa::Unknown(name)) => {
            return Err(Reason::Invalid.because(format!("wellKnownCACertificates: {name} is not System")));
        }
        None if roots.is_empty() => {
            return Err(Reason::NoValidCACertificate.because("none of caCertificateRefs is usable"));
        }
        None => ir::Roots::Bundle(roots),
    };
    if rustls::pki_types::ServerName::try_from(&*validation.hostname).is_err() {
        return Err(Reason::Invalid.because("validation.hostname is not a DNS name"));
    }
    let mut subject_alt_names = Vec::new();
    for name in &validation.subject_alt_names {
        subject_alt_names.push(match &name.kind {
            SubjectAltNameType::Hostname => ir::SubjectAltName::Dns(name.hostname.clone()),
            SubjectAltNameType::Uri => ir::SubjectAltName::Uri(name.uri.clone()),
            SubjectAltNameType::Unknown(kind) => {
                return Err(Reason::Invalid.because(format!("subjectAltNames: {kind} is not Hostname or URI")));
            }
        });
    }
    Ok(ir::BackendTls {
        server_name: validation.hostname.clone(),
        roots,
        subject_alt_names,
        withholds_server_name: false,
        client_certificate: None,
    })
}
