//! FunctionGateway.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::NamespacedRef;
use crate::{
    Name,
    crd::{DNS_LABEL, DNS_NAME},
    status::stored::Conditions,
};

/// Where functions are published: a domain, and listeners on a Gateway of Portico's.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "has(self.gatewayRef) != has(self.gatewayDef)", "message": "give exactly one of gatewayRef and gatewayDef"}]))]
pub struct FunctionGatewaySpec {
    /// Functions get names below it.
    #[schemars(length(max = 251), regex(pattern = DNS_NAME))]
    pub domain: String,
    /// The default is the controller's.
    #[schemars(length(max = 251), regex(pattern = DNS_NAME))]
    pub cluster_domain: Option<String>,
    /// The default is {{.Name}}.{{.Namespace}}.{{.Domain}}.
    #[schemars(length(min = 1, max = 253))]
    pub host_template: Option<String>,
    /// For a function with hostnames of its own. The default is {{.Namespace}}/{{.Name}}.
    #[schemars(length(max = 512))]
    pub path_template: Option<String>,
    /// The label that names this object on each route. The default is app.kubernetes.io/managed-by.
    #[schemars(length(min = 1, max = 317))]
    pub http_route_label_key: Option<String>,
    /// A Gateway that the listeners are added to. In another namespace, it takes a ReferenceGrant.
    pub gateway_ref: Option<NamespacedRef>,
    /// A Gateway to create. In another namespace, it takes a ReferenceGrant.
    pub gateway_def: Option<GatewayDefinition>,
    /// What goes on that Gateway.
    pub gateway_spec: GatewaySpec,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GatewayDefinition {
    /// The default is this object's.
    pub name: Option<Name>,
    /// The default is this object's.
    pub namespace: Option<Name>,
    /// The default is portico.
    pub gateway_class_name: Option<Name>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct GatewaySpec {
    /// One more is always added, for callers inside the cluster.
    #[schemars(length(min = 1, max = 16))]
    pub listeners: Vec<Listener>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Listener {
    /// Unique on the Gateway.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub name: String,
    /// HTTP or HTTPS.
    pub protocol: Protocol,
    /// The port on the load balancer.
    #[schemars(range(min = 1, max = 65_535))]
    pub port: u16,
    /// Always replaced with *.DOMAIN.
    pub hostname: Option<String>,
    /// As on a Gateway.
    pub tls: Option<Map<String, Value>>,
    /// As on a Gateway. It decides whose functions are published.
    pub allowed_routes: Option<Map<String, Value>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    Http,
    Https,
}

named_enum!(ReadyReason {
    Ready,
    Pending,
    NotReconciled,
    NotFound,
    RefNotPermitted,
    CreationFailure,
});

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FunctionGatewayStatus {
    /// The Gateway's.
    pub addresses: Vec<Map<String, Value>>,
    /// Ready, and then the Gateway's own.
    pub conditions: Conditions,
    /// The Gateway's entries for these listeners.
    pub listeners: Vec<Map<String, Value>>,
    /// The Gateway that has the listeners now.
    pub gateway: Option<NamespacedRef>,
}
