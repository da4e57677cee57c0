//! BackendTLSPolicy.

use portico_api::{
    ObjectKey,
    policy::tls::{SubjectAltNameType, Validation, WellKnownCa},
    status::{Problem, Reason},
};
use portico_ir as ir;

use super::{Compiled, Policy};
use crate::{engine::Cx, stages::certificate::resolve_roots};

pub(super) fn compile(cx: &Cx, key: &ObjectKey, validation: &Validation) -> Policy {
    let (roots, unresolved) = resolve_roots(cx, (key, key), &validation.ca_certificate_refs, Reason::InvalidKind);
    Policy {
        compiled: settings(validation, roots).map(Compiled::Tls),
        unresolved,
    }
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
    let names = validation.subject_alt_names.iter().map(|name| match &name.kind {
        SubjectAltNameType::Hostname => Ok(ir::SubjectAltName::Dns(name.hostname.clone())),
        SubjectAltNameType::Uri => Ok(ir::SubjectAltName::Uri(name.uri.clone())),
        SubjectAltNameType::Unknown(kind) => {
            Err(Reason::Invalid.because(format!("subjectAltNames: {kind} is not Hostname or URI")))
        }
    });
    let subject_alt_names = names.collect::<Result<_, _>>()?;
    Ok(ir::BackendTls {
        server_name: validation.hostname.clone(),
        roots,
        subject_alt_names,
        client_certificate: None,
    })
}
