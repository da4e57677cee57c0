//! The kinds that Portico reads.

use std::fmt;

use crate::{EXPERIMENTAL_GROUP, GROUP, PORTICO_GROUP};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    GatewayClass,
    Gateway,
    ListenerSet,
    HttpRoute,
    GrpcRoute,
    TlsRoute,
    TcpRoute,
    UdpRoute,
    BackendTlsPolicy,
    ReferenceGrant,
    XMesh,
    XBackend,
    XBackendTrafficPolicy,
    XTelemetryPolicy,
    GatewayParameters,
    GatewayPolicy,
    BackendPolicy,
    FilterPolicy,
    TenantGateway,
    Function,
    Builder,
    Serving,
    FunctionGateway,
    Tail,
    Namespace,
    Service,
    EndpointSlice,
    Secret,
    ConfigMap,
    ClusterTrustBundle,
    Ingress,
    IngressClass,
    /// Only a cluster's pods that have a sidecar are read, so it is not among [`Kind::ALL`].
    Pod,
}

struct Names {
    group: &'static str,
    kind: &'static str,
    plural: &'static str,
    versions: &'static [&'static str],
}

impl Kind {
    pub const ALL: [Kind; 32] = [
        Kind::GatewayClass,
        Kind::Gateway,
        Kind::ListenerSet,
        Kind::HttpRoute,
        Kind::GrpcRoute,
        Kind::TlsRoute,
        Kind::TcpRoute,
        Kind::UdpRoute,
        Kind::BackendTlsPolicy,
        Kind::ReferenceGrant,
        Kind::XMesh,
        Kind::XBackend,
        Kind::XBackendTrafficPolicy,
        Kind::XTelemetryPolicy,
        Kind::GatewayParameters,
        Kind::GatewayPolicy,
        Kind::BackendPolicy,
        Kind::FilterPolicy,
        Kind::TenantGateway,
        Kind::Function,
        Kind::Builder,
        Kind::Serving,
        Kind::FunctionGateway,
        Kind::Tail,
        Kind::Namespace,
        Kind::Service,
        Kind::EndpointSlice,
        Kind::Secret,
        Kind::ConfigMap,
        Kind::ClusterTrustBundle,
        Kind::Ingress,
        Kind::IngressClass,
    ];

    fn names(self) -> Names {
        let (group, kind, plural, versions): (_, _, _, &[&str]) = match self {
            Kind::GatewayClass => (GROUP, "GatewayClass", "gatewayclasses", &["v1", "v1beta1"]),
            Kind::Gateway => (GROUP, "Gateway", "gateways", &["v1", "v1beta1"]),
            Kind::ListenerSet => (GROUP, "ListenerSet", "listenersets", &["v1"]),
            Kind::HttpRoute => (GROUP, "HTTPRoute", "httproutes", &["v1", "v1beta1"]),
            Kind::GrpcRoute => (GROUP, "GRPCRoute", "grpcroutes", &["v1"]),
            Kind::TlsRoute => (GROUP, "TLSRoute", "tlsroutes", &["v1", "v1alpha3", "v1alpha2"]),
            Kind::TcpRoute => (GROUP, "TCPRoute", "tcproutes", &["v1", "v1alpha2"]),
            Kind::UdpRoute => (GROUP, "UDPRoute", "udproutes", &["v1", "v1alpha2"]),
            Kind::BackendTlsPolicy => (GROUP, "BackendTLSPolicy", "backendtlspolicies", &["v1", "v1alpha3"]),
            Kind::ReferenceGrant => (GROUP, "ReferenceGrant", "referencegrants", &["v1", "v1beta1"]),
            Kind::XMesh => (EXPERIMENTAL_GROUP, "XMesh", "xmeshes", &["v1alpha1"]),
            Kind::XBackend => (EXPERIMENTAL_GROUP, "XBackend", "xbackends", &["v1alpha1"]),
            Kind::XBackendTrafficPolicy => (
                EXPERIMENTAL_GROUP,
                "XBackendTrafficPolicy",
                "xbackendtrafficpolicies",
                &["v1alpha1"],
            ),
            Kind::XTelemetryPolicy => (
                EXPERIMENTAL_GROUP,
                "XTelemetryPolicy",
                "xtelemetrypolicies",
                &["v1alpha1"],
            ),
            Kind::GatewayParameters => (PORTICO_GROUP, "GatewayParameters", "gatewayparameters", &["v1alpha1"]),
            Kind::GatewayPolicy => (PORTICO_GROUP, "GatewayPolicy", "gatewaypolicies", &["v1alpha1"]),
            Kind::BackendPolicy => (PORTICO_GROUP, "BackendPolicy", "backendpolicies", &["v1alpha1"]),
            Kind::FilterPolicy => (PORTICO_GROUP, "FilterPolicy", "filterpolicies", &["v1alpha1"]),
            Kind::TenantGateway => (PORTICO_GROUP, "TenantGateway", "tenantgateways", &["v1alpha1"]),
            Kind::Function => (PORTICO_GROUP, "Function", "functions", &["v1alpha1"]),
            Kind::Builder => (PORTICO_GROUP, "Builder", "builders", &["v1alpha1"]),
            Kind::Serving => (PORTICO_GROUP, "Serving", "servings", &["v1alpha1"]),
            Kind::FunctionGateway => (PORTICO_GROUP, "FunctionGateway", "functiongateways", &["v1alpha1"]),
            Kind::Tail => (PORTICO_GROUP, "Tail", "tails", &["v1alpha1"]),
            Kind::Namespace => ("", "Namespace", "namespaces", &["v1"]),
            Kind::Pod => ("", "Pod", "pods", &["v1"]),
            Kind::Service => ("", "Service", "services", &["v1"]),
            Kind::EndpointSlice => ("discovery.k8s.io", "EndpointSlice", "endpointslices", &["v1"]),
            Kind::Ingress => ("networking.k8s.io", "Ingress", "ingresses", &["v1"]),
            Kind::IngressClass => ("networking.k8s.io", "IngressClass", "ingressclasses", &["v1"]),
            Kind::Secret => ("", "Secret", "secrets", &["v1"]),
            Kind::ConfigMap => ("", "ConfigMap", "configmaps", &["v1"]),
            Kind::ClusterTrustBundle => (
                "certificates.k8s.io",
                "ClusterTrustBundle",
                "clustertrustbundles",
                &["v1", "v1beta1", "v1alpha1"],
            ),
        };
        Names {
            group,
            kind,
            plural,
            versions,
        }
    }

    pub fn find(group: &str, kind: &str) -> Option<Kind> {
        Kind::ALL.into_iter().find(|known| known.is(group, kind))
    }

    pub fn is(self, group: &str, kind: &str) -> bool {
        self.name() == kind && self.group() == group
    }

    pub fn group(self) -> &'static str {
        self.names().group
    }

    pub fn name(self) -> &'static str {
        self.names().kind
    }

    pub fn plural(self) -> &'static str {
        self.names().plural
    }

    /// The versions that decode into our types, the preferred one first.
    pub fn versions(self) -> &'static [&'static str] {
        self.names().versions
    }

    pub fn api_version(self, version: &str) -> String {
        match self.group() {
            "" => version.to_owned(),
            group => format!("{group}/{version}"),
        }
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(
            self,
            Kind::GatewayClass | Kind::XMesh | Kind::Namespace | Kind::ClusterTrustBundle | Kind::IngressClass
        )
    }

    pub fn is_route(self) -> bool {
        matches!(
            self,
            Kind::HttpRoute | Kind::GrpcRoute | Kind::TlsRoute | Kind::TcpRoute | Kind::UdpRoute
        )
    }

    pub fn is_policy(self) -> bool {
        matches!(
            self,
            Kind::BackendTlsPolicy
                | Kind::GatewayPolicy
                | Kind::BackendPolicy
                | Kind::FilterPolicy
                | Kind::XBackendTrafficPolicy
                | Kind::XTelemetryPolicy
        )
    }

    /// These are read only when asked for.
    pub fn is_ingress(self) -> bool {
        matches!(self, Kind::Ingress | Kind::IngressClass)
    }

    /// Whether a CRD defines it. The others are Kubernetes' own.
    pub fn is_custom(self) -> bool {
        [GROUP, EXPERIMENTAL_GROUP, PORTICO_GROUP].contains(&self.group())
    }

    /// The others only give rise to objects that are.
    pub fn is_translated(self) -> bool {
        !matches!(
            self,
            Kind::Function | Kind::Builder | Kind::Serving | Kind::FunctionGateway
        )
    }

    /// Whether the translator reports status on objects of this kind.
    pub fn has_status(self) -> bool {
        self.is_policy()
            || self == Kind::Ingress
            || self.group() == EXPERIMENTAL_GROUP
            || (self.group() == GROUP && self != Kind::ReferenceGrant)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
