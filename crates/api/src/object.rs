//! Decoding an object of any known kind from its JSON form.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    Kind, Meta, Owner, UnknownField,
    backend::XBackendSpec,
    core::{ClusterTrustBundle, ConfigMap, EndpointSlice, Namespace, Secret, Service},
    gateway::{GatewayClassSpec, GatewaySpec, ListenerSetSpec},
    ingress::{Ingress, IngressClass},
    parameters::GatewayParametersSpec,
    pod::Pod,
    policy::{
        TargetRef, backend::BackendPolicySpec, filter::FilterPolicySpec, gateway::GatewayPolicySpec,
        telemetry::TelemetryPolicySpec, tls::BackendTlsPolicySpec, traffic::TrafficPolicySpec,
    },
    reference::ReferenceGrantSpec,
    route::RouteSpec,
    tail::TailSpec,
    tenant::TenantGateway,
    unknown, upgrade,
};

/// The fields of a spec that say whose object it is.
const OWNERSHIP: [&str; 8] = [
    "apex",
    "controllerName",
    "gatewayClassName",
    "parentRef",
    "parentRefs",
    "hostnames",
    "targetRefs",
    "gateways",
];

/// An object that gets a status.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource<Spec> {
    pub meta: Meta,
    pub spec: Spec,
    /// Why the spec did not decode. `spec` then holds only the fields that say whose object this is.
    pub undecodable: Option<String>,
    pub unknown_fields: Box<[UnknownField]>,
    /// For a Gateway, that it needs no leave for its `defaultScope`. For a policy, that it does not combine with older ones.
    pub keeps_earlier_rule: bool,
}

impl<Spec> Resource<Spec> {
    /// The first field that closes this part, or the whole object.
    pub fn unknown_field(&self, part: Owner) -> Option<&UnknownField> {
        self.unknown_fields
            .iter()
            .find(|field| field.owner == part || field.owner == Owner::Object)
    }
}

/// Every object is as large as the largest variant, so the large ones are boxed.
#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    GatewayClass(Box<Resource<GatewayClassSpec>>),
    Gateway(Box<Resource<GatewaySpec>>),
    ListenerSet(Box<Resource<ListenerSetSpec>>),
    Route(Box<Resource<RouteSpec>>),
    XBackend(Box<Resource<XBackendSpec>>),
    BackendTlsPolicy(Box<Resource<BackendTlsPolicySpec>>),
    TrafficPolicy(Box<Resource<TrafficPolicySpec>>),
    TelemetryPolicy(Box<Resource<TelemetryPolicySpec>>),
    GatewayPolicy(Box<Resource<GatewayPolicySpec>>),
    BackendPolicy(Box<Resource<BackendPolicySpec>>),
    FilterPolicy(Box<Resource<FilterPolicySpec>>),
    ReferenceGrant(ReferenceGrantSpec),
    /// The error says why the spec did not decode.
    GatewayParameters(Result<Box<GatewayParametersSpec>, String>),
    TenantGateway(Box<TenantGateway>),
    Tail(Box<Resource<TailSpec>>),
    /// A kind that the translator does not read.
    Untranslated,
    Namespace(Namespace),
    Pod(Box<Pod>),
    Service(Box<Service>),
    EndpointSlice(Box<EndpointSlice>),
    Secret(Secret),
    ConfigMap(ConfigMap),
    ClusterTrustBundle(ClusterTrustBundle),
    Ingress(Box<Ingress>),
    IngressClass(IngressClass),
    Unread(Unread),
}

/// A Secret or a ConfigMap that may well exist.
#[derive(Clone, Debug, PartialEq)]
pub enum Unread {
    Pending,
    /// For a cause that may pass.
    Failing(String),
    /// The API server will not give it to us, so it is as good as missing.
    Refused(String),
}

impl Object {
    /// The error names the field that could not be read.
    pub fn decode(kind: Kind, json: &Value) -> Result<Object, String> {
        Self::decode_with(kind, json, None)
    }

    /// Stands in for a policy that is too wrong to be read, so that its targets close. `json` needs only `targetRefs`.
    pub fn refused(kind: Kind, json: &Value, cause: String) -> Result<Object, String> {
        Self::decode_with(kind, json, Some(cause))
    }

    /// A policy's. Other kinds have none.
    pub fn target_refs(&self) -> &[TargetRef] {
        match self {
            Object::BackendTlsPolicy(policy) => &policy.spec.target_refs,
            Object::TrafficPolicy(policy) => &policy.spec.target_refs,
            Object::TelemetryPolicy(policy) => &policy.spec.target_refs,
            Object::GatewayPolicy(policy) => &policy.spec.target_refs,
            Object::BackendPolicy(policy) => &policy.spec.target_refs,
            Object::FilterPolicy(policy) => &policy.spec.target_refs,
            _ => &[],
        }
    }

    fn decode_with(kind: Kind, json: &Value, refusal: Option<String>) -> Result<Object, String> {
        let source = Source { kind, json, refusal };
        let spec = &json["spec"];
        Ok(match kind {
            // What Portico reads of the two is the same.
            Kind::GatewayClass | Kind::XMesh => Object::GatewayClass(source.resource()?),
            Kind::Gateway => Object::Gateway(source.resource()?),
            Kind::ListenerSet => Object::ListenerSet(source.resource()?),
            Kind::HttpRoute | Kind::GrpcRoute | Kind::TlsRoute | Kind::TcpRoute | Kind::UdpRoute => {
                Object::Route(source.resource()?)
            }
            Kind::XBackend => Object::XBackend(source.resource()?),
            Kind::BackendTlsPolicy => Object::BackendTlsPolicy(source.resource()?),
            Kind::XBackendTrafficPolicy => Object::TrafficPolicy(source.resource()?),
            Kind::XTelemetryPolicy => Object::TelemetryPolicy(source.resource()?),
            Kind::GatewayPolicy => Object::GatewayPolicy(source.resource()?),
            Kind::BackendPolicy => Object::BackendPolicy(source.resource()?),
            Kind::FilterPolicy => Object::FilterPolicy(source.resource()?),
            Kind::ReferenceGrant => Object::ReferenceGrant(grant(spec)?),
            Kind::GatewayParameters => Object::GatewayParameters(decode(spec)),
            Kind::TenantGateway => Object::TenantGateway(Box::new(TenantGateway {
                resource: *source.resource()?,
                owners: decode(&json["status"]["hostnames"]).unwrap_or_default(),
            })),
            Kind::Tail => Object::Tail(source.resource()?),
            Kind::Function | Kind::Builder | Kind::Serving | Kind::FunctionGateway => Object::Untranslated,
            Kind::Namespace => Object::Namespace(decode(&json["metadata"])?),
            Kind::Ingress => {
                let metadata = &json["metadata"];
                let ingress = Ingress::new(decode(metadata)?, decode(metadata)?, decode(spec)?, source.refusal);
                Object::Ingress(Box::new(ingress))
            }
            Kind::IngressClass => Object::IngressClass(IngressClass::new(&decode(&json["metadata"])?, &decode(spec)?)),
            Kind::Pod => Object::Pod(decode(json)?),
            Kind::Service => Object::Service(decode(spec)?),
            Kind::EndpointSlice => Object::EndpointSlice(decode(json)?),
            // serde's errors quote the value.
            Kind::Secret => Object::Secret(decode(json).map_err(|_| "an entry is not text")?),
            Kind::ConfigMap => Object::ConfigMap(decode(json)?),
            Kind::ClusterTrustBundle => Object::ClusterTrustBundle(decode(spec)?),
        })
    }
}

fn decode<T: DeserializeOwned>(json: &Value) -> Result<T, String> {
    T::deserialize(json).map_err(|_| explain_failure::<T>(json))
}

/// Keeping track of the path costs time, so it is done only after a failure.
fn explain_failure<T: DeserializeOwned>(json: &Value) -> String {
    let failure = serde_path_to_error::deserialize::<_, T>(json).err();
    failure.map(|error| error.to_string()).unwrap_or_default()
}

/// A grant with a field that could narrow it grants nothing.
fn grant(spec: &Value) -> Result<ReferenceGrantSpec, String> {
    let (grant, unknown_fields) = unknown::decode(spec).map_err(|error| error.to_string())?;
    match unknown_fields.first() {
        Some(field) => Err(field.to_string()),
        None => Ok(grant),
    }
}

struct Source<'a> {
    kind: Kind,
    json: &'a Value,
    refusal: Option<String>,
}

impl Source<'_> {
    fn resource<Spec: DeserializeOwned>(self) -> Result<Box<Resource<Spec>>, String> {
        let meta: Meta = decode(&self.json["metadata"])?;
        let written = &self.json["spec"];
        let mut undecodable = self.refusal;
        let (spec, unknown_fields) = match unknown::decode(written) {
            Ok(decoded) => decoded,
            Err(_) => {
                undecodable = Some(format!("spec.{}", explain_failure::<Spec>(written)));
                let ownership = OWNERSHIP
                    .into_iter()
                    .filter_map(|field| Some((field, written.get(field)?.clone())));
                (decode(&ownership.collect())?, Box::default())
            }
        };
        Ok(Box::new(Resource {
            keeps_earlier_rule: upgrade::keeps_earlier_rule(self.kind, &self.json["status"], meta.generation),
            meta,
            spec,
            undecodable,
            unknown_fields,
        }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::filter::FilterType;

    fn route(rule: Value) -> Resource<RouteSpec> {
        let json = json!({"metadata": {}, "spec": {"parentRefs": [{"name": "edge"}], "rules": [rule]}});
        match Object::decode(Kind::HttpRoute, &json) {
            Ok(Object::Route(route)) => *route,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_filter_from_a_newer_bundle_decodes() {
        let route = route(json!({"filters": [{"type": "Teleport", "teleport": {}}]}));
        assert_eq!(
            route.spec.rules[0].filters[0].kind,
            FilterType::Unknown("Teleport".into())
        );
    }

    #[test]
    fn unknown_fields_are_found_at_any_depth_unless_they_guard_nothing() {
        let route = route(json!({
            "matches": [{"method": {"service": "a", "streaming": true}}],
            "backendRefs": [{"name": "web", "port": 80, "requireIdentity": {}}],
            "retry": {"jitter": 1},
            "guards": [],
        }));
        let mut paths: Vec<_> = route.unknown_fields.iter().map(|field| &field.path).collect();
        paths.sort();
        assert_eq!(
            paths,
            [
                "spec.rules[0].backendRefs[0].requireIdentity",
                "spec.rules[0].matches[0].method.streaming"
            ]
        );
        assert!(route.unknown_field(Owner::Rule(0)).is_some() && route.unknown_field(Owner::Rule(1)).is_none());
    }

    #[test]
    fn a_grant_with_an_unknown_field_is_not_read() {
        let to = json!({"group": "", "kind": "Secret", "selector": {"team": "a"}});
        let refusal = Object::decode(Kind::ReferenceGrant, &json!({"spec": {"from": [], "to": [to]}})).unwrap_err();
        assert!(refusal.starts_with("spec.to[0].selector"), "{refusal}");
    }

    #[test]
    fn an_undecodable_route_keeps_its_parents() {
        let route = route(json!({"backendRefs": [{"name": "web", "port": "http"}]}));
        assert_eq!(&*route.spec.parent_refs[0].name, "edge");
        assert!(route.undecodable.unwrap().starts_with("spec.rules[0].backendRefs[0]"));
    }
}
