//! Which Gateways are ours, and the parts of each that concern all of its listeners.

use std::sync::Arc;

use portico_api::{
    Name, ObjectKey,
    gateway::{AddressType, DefaultScope, GatewaySpec},
    parameters::GatewayParametersSpec,
    status::{Problem, Reason},
};
use portico_ir as ir;

use super::{Link, certificate::resolve_key_pair, parameters, policies};
use crate::{Mode, engine::Cx};

#[derive(PartialEq)]
pub(crate) struct Gateway {
    /// The error is why the Gateway is not accepted. Its traffic goes on all the same.
    pub parameters: Result<GatewayParametersSpec, Problem>,
    pub client_certificate: Result<Option<Arc<ir::Certificate>>, Problem>,
}

pub(super) fn run(cx: &Cx, key: &ObjectKey) -> Option<Gateway> {
    let gateway = cx.gateway(&key.name)?;
    let spec = &gateway.spec;
    let class = cx.get(&cx.db.classes, &spec.gateway_class_name);
    let is_ours = match &cx.settings.mode {
        Mode::Cluster => class.is_some(),
        Mode::Files { class, .. } => class.as_ref().is_none_or(|class| *class == spec.gateway_class_name),
    };
    if !is_ours {
        return None;
    }
    cx.emit_resource(
        &key.name,
        ir::Kind::Gateway,
        Name::default(),
        ir::Resource::Gateway(policies::process_settings(cx, key).into()),
    );
    if spec.default_scope == DefaultScope::All {
        cx.link(Link::DefaultGateway((), key.name.clone()));
    }
    let of_class = class.map_or(Ok(GatewayParametersSpec::default()), |class| class.parameters.clone());
    let of_class = of_class.map_err(|problem| problem.at(format_args!("GatewayClass {}", spec.gateway_class_name)));
    let own = parameters::resolve(
        cx,
        spec.infrastructure.parameters_ref.as_ref(),
        Some(&key.name.namespace),
    );
    let parameters = match gateway
        .undecodable
        .as_ref()
        .map(|cause| Reason::Invalid.because(cause))
        .or(bad_address(spec))
    {
        Some(problem) => Err(problem),
        None => of_class.and_then(|of_class| parameters::merge(of_class, own?)),
    };
    let client_certificate = spec.tls.backend.client_certificate_ref.as_ref().map(|reference| {
        let resolved = resolve_key_pair(cx, key, reference, Reason::InvalidClientCertificateRef);
        resolved
            .map(|(_, certificate)| certificate)
            .map_err(|problem| problem.at("tls.backend.clientCertificateRef"))
    });
    Some(Gateway {
        parameters,
        client_certificate: client_certificate.transpose(),
    })
}

fn bad_address(spec: &GatewaySpec) -> Option<Problem> {
    spec.addresses
        .iter()
        .enumerate()
        .find_map(|(at, address)| match &address.kind {
            AddressType::IpAddress => None,
            AddressType::Unknown(kind) => Some(Reason::UnsupportedAddress.because(format!(
                "addresses[{at}]: only an IPAddress can be asked for, not {kind}"
            ))),
        })
}
