//! BackendPolicy.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Duration, LocalRef, TargetRef};
use crate::Name;

/// How traffic reaches a Service. A policy for one port takes the place of a policy for the whole Service.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BackendPolicySpec {
    /// Services, or named ports of theirs. A policy with none is for the backendRefs that name it in an ExtensionRef
    /// filter.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub target_refs: Vec<TargetRef>,
    /// Limits the policy to traffic through these Gateways.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub gateways: Vec<GatewayRef>,
    /// How an endpoint is chosen.
    pub load_balancer: Option<LoadBalancer>,
    /// Probes each endpoint, and sends nothing to those that fail.
    pub health_check: Option<HealthCheck>,
    /// When an endpoint that fails requests is passed over.
    pub outlier_detection: Option<OutlierDetection>,
    /// Bounds the load that each proxy puts on the backend.
    pub limits: Option<Limits>,
    /// They apply where the rule sets none.
    #[serde(default)]
    pub timeouts: Timeouts,
    /// The version of HTTP that the endpoints speak, whatever the Service's appProtocol says.
    pub protocol: Option<Protocol>,
    /// Has the proxy speak TLS to the endpoints. A BackendTLSPolicy outranks it.
    pub tls: Option<Tls>,
    /// Begins each connection with a PROXY header of this version, which names the client.
    pub proxy_protocol: Option<ProxyProtocol>,
    /// Gives a new endpoint a share of the requests that grows over this time.
    pub slow_start: Option<Duration>,
    /// Keeps each client on one endpoint.
    pub affinity: Option<Affinity>,
    /// Takes the place of the Service's own endpoints.
    #[schemars(length(min = 1, max = 64))]
    pub endpoints: Option<Vec<Endpoint>>,
    /// Sends traffic to the Service's cluster IP, so that kube-proxy or a mesh chooses the endpoint.
    #[serde(rename = "useClusterIP")]
    pub use_cluster_ip: Option<bool>,
    /// Scales the Service's Deployment with its traffic through Portico, and holds requests while it has no pod.
    pub scale_to_zero: Option<ScaleToZero>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Timeouts {
    /// For each attempt to connect, TLS and HTTP/2 set-up included. The default is 5s.
    pub connect: Option<Duration>,
    /// For a whole request, to its response's last byte. 0s, the default, is no limit.
    pub request: Option<Duration>,
    /// How long the backend may be silent, at most 1h. The default is 5m, or 1h for gRPC, WebSocket and TCP.
    pub idle: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    Http1,
    Http2,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Tls {
    /// Accepts any certificate. Otherwise one of the system's CAs must have issued it for the hostname.
    #[serde(default)]
    pub insecure_skip_verify: bool,
    /// The server name to ask for. The default is NAME.NAMESPACE.svc of the Service, or its externalName.
    #[schemars(length(min = 1, max = 253))]
    pub hostname: Option<Name>,
    /// Whether the handshake has that name. The default is true.
    #[serde(rename = "sendSNI")]
    pub send_sni: Option<bool>,
    /// A Secret whose entry ca.crt takes the place of the system's CAs.
    pub ca_secret_ref: Option<LocalRef>,
    /// A Secret whose tls.crt and tls.key, if it has them, are the proxy's certificate.
    pub client_certificate_ref: Option<LocalRef>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum ProxyProtocol {
    V1,
    V2,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ScaleToZero {
    /// The default is the Service's name.
    #[schemars(length(min = 1, max = 253))]
    pub deployment: Option<Name>,
    #[serde(flatten)]
    pub options: ScaleOptions,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScaleOptions {
    /// The default is 0.
    #[schemars(range(max = 1000))]
    pub min_replicas: Option<u32>,
    /// The default is 10.
    #[schemars(range(min = 1, max = 1000))]
    pub max_replicas: Option<u32>,
    /// How many requests at once call for one pod. The default is 100, or maxConcurrency if that is less.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub target_concurrency: Option<u32>,
    /// The most requests that one pod gets at once. Each proxy has an equal share, of at least one.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub max_concurrency: Option<u32>,
    /// How long there must be no request before the last pod goes. The default is 5m.
    pub idle_timeout: Option<Duration>,
    /// How many requests each proxy holds. Further ones get 503. The default is 1000.
    #[schemars(range(min = 1, max = 100_000))]
    pub max_pending_requests: Option<u32>,
    /// How long a request is held before it gets 504. The default is 1m.
    pub start_timeout: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GatewayRef {
    /// The Gateway's name.
    pub name: Name,
    /// The default is the policy's own.
    pub namespace: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LoadBalancer {
    /// Without a policy it is LeastRequest.
    #[serde(rename = "type")]
    pub kind: LoadBalancerType,
    /// For ConsistentHash: the header to hash. With none of these four fields, the client's address is hashed.
    pub header: Option<Name>,
    /// For ConsistentHash: the cookie to hash.
    pub cookie: Option<Name>,
    /// For ConsistentHash: the query parameter to hash.
    pub query: Option<Name>,
    /// For ConsistentHash: hashes the path with the query.
    pub uri: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum LoadBalancerType {
    LeastRequest,
    RoundRobin,
    Random,
    ConsistentHash,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HealthCheck {
    /// Sends a GET. Give exactly one of http, grpc and tcp.
    pub http: Option<HttpCheck>,
    /// Calls grpc.health.v1.Health/Check.
    pub grpc: Option<GrpcCheck>,
    /// Only connects.
    pub tcp: Option<TcpCheck>,
    /// The default is 5s, and the least is 100ms.
    pub interval: Option<Duration>,
    /// The default is 2s.
    pub timeout: Option<Duration>,
    /// Passes in a row that bring an endpoint back. The default is 2.
    #[schemars(range(min = 1, max = 100))]
    pub healthy_threshold: Option<u32>,
    /// Failures in a row that take an endpoint out. The default is 3.
    #[schemars(range(min = 1, max = 100))]
    pub unhealthy_threshold: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HttpCheck {
    /// The default is /.
    pub path: Option<Name>,
    /// The Host header. The default is the endpoint's address.
    pub host: Option<Name>,
    /// The default is 200 to 399.
    #[serde(default)]
    #[schemars(length(max = 16), inner(range(min = 200, max = 599)))]
    pub expected_statuses: Vec<u16>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GrpcCheck {
    /// The default is the server as a whole.
    #[serde(default)]
    #[schemars(length(max = 1024))]
    pub service: Name,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TcpCheck {}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OutlierDetection {
    /// Failed connections, resets and 5xx in a row that eject an endpoint. The default is 5.
    #[schemars(range(min = 1, max = 10_000))]
    pub consecutive_errors: Option<u32>,
    /// It doubles each time that the endpoint fails again. The default is 30s.
    pub base_ejection_time: Option<Duration>,
    /// The default is 5m.
    pub max_ejection_time: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Limits {
    /// Connections in use at once. Each HTTP/2 stream counts as one.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub connections: u32,
    /// Requests that may wait for one. Further ones get 503. The default is 1024.
    #[schemars(range(max = 100_000))]
    pub pending_requests: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Affinity {
    /// The proxy sets this cookie.
    pub cookie: AffinityCookie,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AffinityCookie {
    /// The default is made from the policy's name.
    #[schemars(length(max = 128))]
    pub name: Option<Name>,
    /// The default is the browser's session.
    pub ttl: Option<Duration>,
    /// The default is /.
    #[schemars(length(min = 1, max = 1024))]
    pub path: Option<Name>,
    /// The default is the request's host alone.
    #[schemars(length(min = 1, max = 253))]
    pub domain: Option<Name>,
    /// The default is Lax.
    pub same_site: Option<SameSite>,
    /// Marks it Secure over plain HTTP too, as behind a balancer that ends TLS.
    pub secure: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum SameSite {
    Lax,
    Strict,
    None,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Endpoint {
    /// A Service (svc, svc.ns, svc.ns.svc or fully qualified), an IP address or a DNS name. End an outside name of
    /// two labels with a dot.
    #[schemars(length(min = 1, max = 254))]
    pub address: Name,
    /// The default is the port that the route names.
    #[schemars(range(min = 1))]
    pub port: Option<u16>,
}
