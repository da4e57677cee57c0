//! Which releases of Gateway API are supported, and the features that a GatewayClass advertises.

use std::collections::BTreeMap;

use portico_api::Kind;

/// The minor releases whose CRDs Portico is built for.
pub(crate) const SUPPORTED_MINORS: [u32; 2] = [6, 7];

/// What a cluster has of the kinds that it may lack.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bundle {
    /// Gateway API's, of both groups.
    pub crds: BTreeMap<Kind, Release>,
    pub has_trust_bundles: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Release {
    /// Such as `v1.7.0`.
    pub version: String,
    pub is_experimental: bool,
}

impl Release {
    pub(crate) fn minor(&self) -> Option<u32> {
        let (minor, _) = self.version.strip_prefix("v1.")?.split_once('.')?;
        minor.parse().ok()
    }

    /// A CRD that does not say is taken for a new one.
    pub(crate) fn is_before_1_7(&self) -> bool {
        self.minor().is_some_and(|minor| minor < 7)
    }
}

/// Which releases of a CRD have a feature's fields, under that feature's name.
#[derive(Clone, Copy)]
enum Needs {
    Any,
    Old,
    OldExperimental,
    New,
    NewExperimental,
}

impl Needs {
    fn is_met_by(self, release: &Release) -> bool {
        let is_old = release.is_before_1_7();
        match self {
            Needs::Any => true,
            Needs::Old => is_old,
            Needs::OldExperimental => is_old && release.is_experimental,
            Needs::New => !is_old,
            Needs::NewExperimental => !is_old && release.is_experimental,
        }
    }
}

const FEATURES: [(Kind, Needs, &str); 15] = [
    (
        Kind::BackendTlsPolicy,
        Needs::Any,
        "BackendTLSPolicy BackendTLSPolicySANValidation",
    ),
    (Kind::GrpcRoute, Needs::Any, "GRPCRoute GRPCRouteNamedRouteRule"),
    (Kind::GrpcRoute, Needs::New, "GRPCRouteRequestHeaderModifier"),
    (
        Kind::Gateway,
        Needs::Any,
        "Gateway GatewayAddressEmpty GatewayBackendClientCertificate GatewayFrontendClientCertificateValidation
         GatewayFrontendClientCertificateValidationInsecureFallback GatewayHTTPListenerIsolation
         GatewayHTTPSListenerDetectMisdirectedRequests GatewayPort8080 GatewayStaticAddresses",
    ),
    (Kind::Gateway, Needs::Old, "GatewayInfrastructurePropagation"),
    (
        Kind::Gateway,
        Needs::New,
        "GatewayInfrastructure GatewayRouteHostnameIntersectionPrecedence",
    ),
    (
        Kind::Gateway,
        Needs::NewExperimental,
        "GatewayAddressRoutability GatewayAddressRoutabilityCluster GatewayListenerFilters",
    ),
    (
        Kind::HttpRoute,
        Needs::Any,
        "HTTPRoute HTTPRoute303RedirectStatusCode HTTPRoute307RedirectStatusCode HTTPRoute308RedirectStatusCode
         HTTPRouteBackendProtocolH2C HTTPRouteBackendProtocolWebSocket HTTPRouteBackendRequestHeaderModification
         HTTPRouteBackendTimeout HTTPRouteCORS HTTPRouteDestinationPortMatching HTTPRouteHostRewrite
         HTTPRouteMethodMatching HTTPRouteNamedRouteRule HTTPRouteParentRefPort HTTPRoutePathRedirect
         HTTPRoutePathRewrite HTTPRoutePortRedirect HTTPRouteQueryParamMatching HTTPRouteRequestMirror
         HTTPRouteRequestMultipleMirrors HTTPRouteRequestPercentageMirror HTTPRouteRequestTimeout
         HTTPRouteResponseHeaderModification HTTPRouteSchemeRedirect",
    ),
    (
        Kind::HttpRoute,
        Needs::OldExperimental,
        "HTTPRouteRetry HTTPRouteRetryBackendTimeout HTTPRouteRetryConnectionError",
    ),
    (
        Kind::HttpRoute,
        Needs::New,
        "HTTPRouteBackendURLRewrite HTTPRouteRetryCodes HTTPRouteRetryConnectionError",
    ),
    (Kind::ListenerSet, Needs::Any, "ListenerSet"),
    (Kind::ReferenceGrant, Needs::Any, "ReferenceGrant"),
    (Kind::TcpRoute, Needs::Any, "TCPRoute"),
    (
        Kind::TlsRoute,
        Needs::Any,
        "TLSRoute TLSRouteModeMixed TLSRouteModeTerminate",
    ),
    (Kind::UdpRoute, Needs::Any, "UDPRoute"),
];

/// Sorted.
pub(crate) const MESH: [&str; 10] = [
    "Mesh",
    "MeshClusterIPMatching",
    "MeshConsumerRoute",
    "MeshHTTPRouteBackendRequestHeaderModification",
    "MeshHTTPRouteNamedRouteRule",
    "MeshHTTPRouteQueryParamMatching",
    "MeshHTTPRouteRedirectPath",
    "MeshHTTPRouteRedirectPort",
    "MeshHTTPRouteRewritePath",
    "MeshHTTPRouteSchemeRedirect",
];

/// Files have no bundle, and may use all of the newest release.
fn has(bundle: Option<&Bundle>, kind: Kind, needs: Needs) -> bool {
    match bundle {
        Some(bundle) => bundle.crds.get(&kind).is_some_and(|release| needs.is_met_by(release)),
        None => !matches!(needs, Needs::Old | Needs::OldExperimental),
    }
}

pub(crate) fn has_routability(bundle: Option<&Bundle>) -> bool {
    has(bundle, Kind::Gateway, Needs::NewExperimental)
}

/// Sorted. Other controllers act on this list, so what the installed CRDs cannot express is left out.
pub(crate) fn supported(bundle: Option<&Bundle>) -> Vec<&'static str> {
    let mut names = Vec::new();
    for (kind, needs, features) in FEATURES {
        if has(bundle, kind, needs) {
            names.extend(features.split_whitespace());
        }
    }
    if has(bundle, Kind::Gateway, Needs::NewExperimental) && bundle.is_none_or(|bundle| bundle.has_trust_bundles) {
        names.push("ClusterTrustBundle");
    }
    names.sort_unstable();
    names
}
