//! The features that a GatewayClass advertises.

use portico_api::Kind;

use crate::Bundle;

/// The Gateway API release whose CRDs Portico is built for.
pub const SUPPORTED_VERSION: &str = "v1.6";

const FEATURES: [(Kind, &str); 9] = [
    (Kind::BackendTlsPolicy, "BackendTLSPolicy BackendTLSPolicySANValidation"),
    (Kind::GrpcRoute, "GRPCRoute GRPCRouteNamedRouteRule"),
    (
        Kind::Gateway,
        "Gateway GatewayAddressEmpty GatewayBackendClientCertificate GatewayFrontendClientCertificateValidation
         GatewayFrontendClientCertificateValidationInsecureFallback GatewayHTTPListenerIsolation
         GatewayHTTPSListenerDetectMisdirectedRequests GatewayInfrastructurePropagation GatewayPort8080
         GatewayStaticAddresses",
    ),
    (
        Kind::HttpRoute,
        "HTTPRoute HTTPRoute303RedirectStatusCode HTTPRoute307RedirectStatusCode HTTPRoute308RedirectStatusCode
         HTTPRouteBackendProtocolH2C HTTPRouteBackendProtocolWebSocket HTTPRouteBackendRequestHeaderModification
         HTTPRouteBackendTimeout HTTPRouteCORS HTTPRouteDestinationPortMatching HTTPRouteHostRewrite
         HTTPRouteMethodMatching HTTPRouteNamedRouteRule HTTPRouteParentRefPort HTTPRoutePathRedirect
         HTTPRoutePathRewrite HTTPRoutePortRedirect HTTPRouteQueryParamMatching HTTPRouteRequestMirror
         HTTPRouteRequestMultipleMirrors HTTPRouteRequestPercentageMirror HTTPRouteRequestTimeout
         HTTPRouteResponseHeaderModification HTTPRouteSchemeRedirect",
    ),
    (Kind::ListenerSet, "ListenerSet"),
    (Kind::ReferenceGrant, "ReferenceGrant"),
    (Kind::TcpRoute, "TCPRoute"),
    (Kind::TlsRoute, "TLSRoute TLSRouteModeMixed TLSRouteModeTerminate"),
    (Kind::UdpRoute, "UDPRoute"),
];

/// Their fields are missing from the standard channel's CRDs.
const EXPERIMENTAL: [(Kind, &str); 1] = [(
    Kind::HttpRoute,
    "HTTPRouteRetry HTTPRouteRetryBackendTimeout HTTPRouteRetryConnectionError",
)];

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

/// Sorted. Other controllers act on this list, so what the installed CRDs cannot express is left out.
pub(crate) fn supported(bundle: Option<&Bundle>) -> Vec<&'static str> {
    let has = |kind: &Kind, experimental: bool| {
        bundle.is_none_or(|bundle| {
            bundle
                .get(kind)
                .is_some_and(|release| release.is_experimental || !experimental)
        })
    };
    let standard = FEATURES.into_iter().filter(|(kind, _)| has(kind, false));
    let all = standard.chain(EXPERIMENTAL.into_iter().filter(|(kind, _)| has(kind, true)));
    let mut names: Vec<_> = all.flat_map(|(_, names)| names.split_whitespace()).collect();
    names.sort_unstable();
    names
}
