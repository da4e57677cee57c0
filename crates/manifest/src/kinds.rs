//! The schema of each kind that Portico reads. Those of Gateway API take all that v1.6 or v1.7 does.

mod backend;
mod core;
mod filter;
mod gateway;
mod ingress;
mod names;
mod route;
mod session;
mod telemetry;

use std::sync::LazyLock;

use portico_api::{Kind, crd};

use crate::schema::{Schema, ignored, object, text};

pub(crate) fn schema(kind: Kind, version: &str) -> Option<&'static Schema> {
    static ALL: LazyLock<Vec<(Kind, &str, Schema)>> = LazyLock::new(|| {
        let mut all = Vec::new();
        for kind in Kind::ALL {
            for version in kind.versions() {
                all.push((kind, *version, build(kind, version)));
            }
        }
        all
    });
    let (_, _, schema) = ALL.iter().find(|known| known.0 == kind && known.1 == version)?;
    Some(schema)
}

fn build(kind: Kind, version: &str) -> Schema {
    let base = object([
        ("apiVersion", text()),
        ("kind", text()),
        ("metadata", core::metadata(kind).required()),
    ]);
    let spec = match kind {
        Kind::EndpointSlice => return core::endpoint_slice(base),
        Kind::Secret => return core::secret(base),
        Kind::ConfigMap => return core::config_map(base),
        Kind::Namespace => ignored(),
        Kind::Service => core::service().required(),
        Kind::GatewayClass | Kind::XMesh => gateway::class().required(),
        Kind::Gateway => gateway::gateway().required(),
        Kind::ListenerSet => gateway::listener_set().required(),
        Kind::ReferenceGrant => gateway::reference_grant().required(),
        Kind::BackendTlsPolicy => gateway::backend_tls_policy().required(),
        Kind::XBackend => backend::backend().required(),
        Kind::XBackendTrafficPolicy => backend::traffic_policy().required(),
        Kind::XTelemetryPolicy => telemetry::policy().required(),
        Kind::ClusterTrustBundle => object([("signerName", text()), ("trustBundle", text().required())]).required(),
        Kind::Ingress => ingress::ingress().required(),
        Kind::IngressClass => ingress::class().required(),
        Kind::HttpRoute => route::http().required(),
        Kind::GrpcRoute => route::grpc().required(),
        Kind::TlsRoute => route::tls(version).required(),
        Kind::TcpRoute => route::stream(if version == "v1" { 1 } else { 16 }).required(),
        Kind::UdpRoute => route::stream(1).required(),
        _ => Schema::from_openapi(&crd::spec_schema(kind).unwrap_or_default()).required(),
    };
    base.with([("spec", spec), ("status", ignored())])
}
