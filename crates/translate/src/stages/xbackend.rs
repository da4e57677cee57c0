//! XBackend: an outside hostname or a set of pods, with the protocol and the TLS that reach it.

use std::sync::Arc;

use portico_api::{
    Kind, Name, NamespacedName, ObjectKey, Owner, Resource,
    backend::{BackendType, Protocol, Tls, TlsMode, XBackendSpec},
    reference::Reference,
    status::{Condition, Detail, ParentStatus, Problem, Reason},
};
use portico_ir::{self as ir, BackendProtocol};

use super::{
    certificate::resolve_key_pair,
    destination::{Place, Target, check_outside, cluster_domain},
    mesh, policies, session,
};
use crate::{
    Selection,
    engine::{Cx, Emission},
};

/// The API's limit on `status.ancestors`.
const MAX_ANCESTORS: usize = 32;

#[derive(PartialEq)]
pub(crate) struct XBackend {
    pub compiled: Result<Compiled, Problem>,
    /// It needs a Secret or a ConfigMap that is not read yet.
    pub is_waiting: bool,
}

#[derive(PartialEq)]
pub(crate) struct Compiled {
    /// `None` if it selects pods.
    pub hostname: Option<Name>,
    pub tls: Option<Arc<ir::BackendTls>>,
    pub session: Option<ir::Session>,
}

pub(super) fn run(cx: &Cx, key: &ObjectKey) -> Option<XBackend> {
    let compiled = compile(cx, key, cx.xbackend(&key.name)?);
    Some(XBackend {
        compiled,
        is_waiting: cx.take_unread(),
    })
}

fn compile(cx: &Cx, key: &ObjectKey, backend: &Resource<XBackendSpec>) -> Result<Compiled, Problem> {
    let spec = &backend.spec;
    if let Some(cause) = &backend.undecodable {
        return Err(Reason::Invalid.because(cause));
    }
    if let Some(field) = backend.unknown_field(Owner::Object) {
        return Err(Reason::UnsupportedValue.because(field.to_string()));
    }
    let hostname = match &spec.kind {
        BackendType::ExternalHostname => {
            let hostname = outside_name(cx, &spec.external_hostname.hostname);
            Some(hostname.map_err(|cause| Reason::Invalid.because(cause).at("spec.externalHostname.hostname"))?)
        }
        BackendType::EndpointSelector => None,
        BackendType::Unknown(kind) => {
            return Err(Reason::UnsupportedValue.because(format!("spec.type: Portico does not know {kind}")));
        }
    };
    let owner = session::Owner {
        identity: &key.to_string(),
        uid: &backend.meta.uid,
    };
    let session = spec.session_persistence.as_ref().map(|spec| owner.compile(spec));
    Ok(Compiled {
        hostname,
        tls: tls(cx, key, &spec.tls)?,
        session: session
            .transpose()
            .map_err(|cause| Reason::Invalid.because(format!("spec.{cause}")))?,
    })
}

fn outside_name(cx: &Cx, hostname: &Name) -> Result<Name, String> {
    check_outside(cx, hostname)?;
    if rustls::pki_types::DnsName::try_from(&**hostname).is_err() {
        return Err("not a DNS name".into());
    }
    if !cx.in_cluster() {
        return Ok(hostname.clone());
    }
    if hostname.ends_with(&format!(".{}", cluster_domain(cx))) {
        return Err("it is inside the cluster, so refer to its Service".into());
    }
    // The final dot keeps the pod's search domains from turning it into the name of a Service.
    Ok(format!("{hostname}.").into())
}

fn tls(cx: &Cx, key: &ObjectKey, spec: &Tls) -> Result<Option<Arc<ir::BackendTls>>, Problem> {
    let client_certificate = match (&spec.mode, &spec.client_certificate_ref) {
        (TlsMode::None, _) => return Ok(None),
        (TlsMode::ServerOnly, _) => None,
        (TlsMode::ClientAndServer, Some(reference)) => {
            let found = resolve_key_pair(cx, key, reference, Reason::InvalidClientCertificateRef);
            Some(found.map_err(|problem| problem.at("spec.tls.clientCertificateRef"))?)
        }
        (TlsMode::ClientAndServer, None) => {
            return Err(Reason::Invalid.because("spec.tls.clientCertificateRef: the mode needs it"));
        }
        (TlsMode::Unknown(mode), _) => {
            return Err(Reason::UnsupportedValue.because(format!("spec.tls.mode: Portico does not know {mode}")));
        }
    };
    let Some(validation) = &spec.validation else {
        return Err(Reason::Invalid.because("spec.tls.validation: the mode needs it"));
    };
    let (verified, unresolved) = policies::backend_tls(cx, key, validation);
    let mut tls = verified.map_err(|problem| unresolved.unwrap_or(problem).at("spec.tls.validation"))?;
    tls.client_certificate = client_certificate;
    Ok(Some(tls.into()))
}

/// `spoken` is what the one who refers to it speaks.
pub(super) fn resolve(
    cx: &Cx,
    from: &ObjectKey,
    reference: &Reference,
    spoken: BackendProtocol,
    in_mesh: bool,
) -> Result<Target, Problem> {
    let name = reference.target(&from.name.namespace);
    // It holds a client's credentials, so unlike a Service it is not its owner's to grant.
    if name.namespace != from.name.namespace {
        return Err(Reason::RefNotPermitted.because("an XBackend serves only its own namespace"));
    }
    let key = name.of_kind(Kind::XBackend);
    let Some(backend) = cx.xbackend(&name) else {
        return Err(Reason::BackendNotFound.because(format!("{key} does not exist")));
    };
    let spec = &backend.spec;
    if in_mesh && spec.tls.client_certificate_ref.is_some() {
        let message = format!("{key} has a client certificate, and the sidecars that serve a Service parent hold none");
        return Err(Reason::RefNotPermitted.because(message));
    }
    let Some(protocol) = protocol(spec, spoken) else {
        let message = format!("the protocol or the TLS of {key} does not suit this traffic");
        return Err(Reason::UnsupportedProtocol.because(message));
    };
    Ok(Target {
        place: Place::XBackend(name),
        port: spec.port.number,
        protocol,
        server_name: None,
        variant: None,
    })
}

fn protocol(spec: &XBackendSpec, spoken: BackendProtocol) -> Option<BackendProtocol> {
    let has_tls = spec.tls.mode != TlsMode::None;
    match (spoken, &spec.protocol) {
        (_, Some(Protocol::Unknown(_))) => None,
        (BackendProtocol::Udp, None) if !has_tls => Some(spoken),
        (BackendProtocol::Udp, _) => None,
        (BackendProtocol::Tcp, _) if has_tls => Some(BackendProtocol::Stream),
        (BackendProtocol::Tcp | BackendProtocol::Stream, _) => Some(spoken),
        // MCP is plain HTTP to a proxy.
        (_, None | Some(Protocol::Http | Protocol::Mcp | Protocol::Tcp)) => Some(spoken),
        (_, Some(Protocol::Http2 | Protocol::H2c | Protocol::Grpc)) => Some(BackendProtocol::Http2),
        // gRPC cannot do without HTTP/2.
        (BackendProtocol::Http2, Some(Protocol::Http11 | Protocol::Wss)) => None,
        (_, Some(Protocol::Http11 | Protocol::Wss)) => Some(BackendProtocol::Http1),
    }
}

/// One that no Gateway of ours reaches may be another controller's, and is left alone.
pub(super) fn report(cx: &Cx, key: &ObjectKey) -> Option<()> {
    let backend = cx.xbackend(&key.name)?;
    let row = cx.get(&cx.db.xbackends, &key.name)?;
    let mut ancestors: Vec<ParentStatus> = Vec::new();
    for user in cx.members(&cx.db.reached_by, key) {
        let reference = mesh::ancestor(&user.gateway);
        if ancestors.len() < MAX_ANCESTORS && ancestors.iter().all(|known| known.reference != reference) {
            ancestors.push(ParentStatus {
                reference,
                gateway: user.gateway.clone(),
                listeners: Box::default(),
                is_tenants: false,
                conditions: vec![Condition::accepted(row.compiled.as_ref().err())],
            });
        }
    }
    if ancestors.is_empty() {
        return None;
    }
    emit_selection(cx, &key.name, backend);
    let release = cx.bundle().and_then(|bundle| bundle.crds.get(&Kind::XBackend));
    let detail = match release {
        Some(release) if release.is_before_1_7() => Detail::OldBackend { parents: ancestors },
        _ => Detail::Policy { ancestors },
    };
    cx.emit_status(key, backend.meta.generation, detail);
    Some(())
}

fn emit_selection(cx: &Cx, name: &NamespacedName, backend: &Resource<XBackendSpec>) {
    let spec = &backend.spec;
    if cx.in_cluster() && spec.kind == BackendType::EndpointSelector {
        let selection = Selection {
            uid: backend.meta.uid.clone(),
            labels: spec.endpoint_selector.match_labels.clone(),
            port: spec.port.number,
        };
        cx.emit(Emission::Selection(name.clone(), selection.into()));
    }
}
