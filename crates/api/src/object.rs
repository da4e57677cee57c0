//! Decoding an object of any known kind from its JSON form.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    Kind, Meta,
    core::{ConfigMap, EndpointSlice, Namespace, Secret, Service},
    gateway::{GatewayClassSpec, GatewaySpec, ListenerSetSpec},
    parameters::GatewayParametersSpec,
    policy::{
        backend::BackendPolicySpec, filter::FilterPolicySpec, gateway::GatewayPolicySpec, tls::BackendTlsPolicySpec,
    },
    reference::ReferenceGrantSpec,
    route::RouteSpec,
    tenant::TenantGateway,
};

/// An object that gets a status.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource<Spec> {
    pub meta: Meta,
    pub spec: Spec,
    /// Why the spec did not decode. `spec` then holds only the fields that say whose object this is.
    pub undecodable: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    GatewayClass(Resource<GatewayClassSpec>),
    Gateway(Box<Resource<GatewaySpec>>),
    ListenerSet(Resource<ListenerSetSpec>),
    Route(Resource<RouteSpec>),
    BackendTlsPolicy(Resource<BackendTlsPolicySpec>),
    GatewayPolicy(Box<Resource<GatewayPolicySpec>>),
    BackendPolicy(Box<Resource<BackendPolicySpec>>),
    FilterPolicy(Box<Resource<FilterPolicySpec>>),
    ReferenceGrant(ReferenceGrantSpec),
    /// The error says why the spec did not decode.
    GatewayParameters(Result<Box<GatewayParametersSpec>, String>),
    TenantGateway(Box<TenantGateway>),
    /// A kind that the translator does not read.
    Untranslated,
    Namespace(Namespace),
    Service(Service),
    EndpointSlice(EndpointSlice),
    Secret(Secret),
    ConfigMap(ConfigMap),
}

impl Object {
    /// The error names the field that could not be read.
    pub fn decode(kind: Kind, json: &Value) -> Result<Object, String> {
        Ok(match kind {
            // What Portico reads of the two is the same.
            Kind::GatewayClass | Kind::XMesh => Object::GatewayClass(resource(json)?),
            Kind::Gateway => Object::Gateway(Box::new(resource(json)?)),
            Kind::ListenerSet => Object::ListenerSet(resource(json)?),
            Kind::HttpRoute | Kind::GrpcRoute | Kind::TlsRoute | Kind::TcpRoute | Kind::UdpRoute => {
                Object::Route(resource(json)?)
            }
            Kind::BackendTlsPolicy => Object::BackendTlsPolicy(resource(json)?),
            Kind::GatewayPolicy => Object::GatewayPolicy(Box::new(resource(json)?)),
            Kind::BackendPolicy => Object::BackendPolicy(Box::new(resource(json)?)),
            Kind::FilterPolicy => Object::FilterPolicy(Box::new(resource(json)?)),
            Kind::ReferenceGrant => Object::ReferenceGrant(decode(&json["spec"])?),
            Kind::GatewayParameters => Object::GatewayParameters(decode(&json["spec"])),
            Kind::TenantGateway => Object::TenantGateway(Box::new(TenantGateway {
                resource: resource(json)?,
                owners: decode(&json["status"]["hostnames"]).unwrap_or_default(),
            })),
            Kind::Function | Kind::Builder | Kind::Serving | Kind::FunctionGateway => Object::Untranslated,
            Kind::Namespace => Object::Namespace(decode(&json["metadata"])?),
            Kind::Service => Object::Service(decode(&json["spec"])?),
            Kind::EndpointSlice => Object::EndpointSlice(EndpointSlice::decode(json)?),
            Kind::Secret => Object::Secret(Secret::decode(json)),
            Kind::ConfigMap => Object::ConfigMap(ConfigMap::decode(json)),
        })
    }
}

pub(crate) fn decode<T: DeserializeOwned>(json: &Value) -> Result<T, String> {
    T::deserialize(json).or_else(|_| serde_path_to_error::deserialize(json).map_err(|error| error.to_string()))
}

fn resource<Spec: DeserializeOwned>(json: &Value) -> Result<Resource<Spec>, String> {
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
    let meta = decode(&json["metadata"])?;
    let spec = &json["spec"];
    match decode(spec) {
        Ok(spec) => Ok(Resource {
            meta,
            spec,
            undecodable: None,
        }),
        Err(error) => {
            let kept = OWNERSHIP
                .into_iter()
                .filter_map(|field| Some((field, spec.get(field)?.clone())))
                .collect();
            Ok(Resource {
                meta,
                spec: decode(&kept)?,
                undecodable: Some(format!("spec.{error}")),
            })
        }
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
            Ok(Object::Route(route)) => route,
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
    fn an_undecodable_route_keeps_its_parents() {
        let route = route(json!({"backendRefs": [{"name": "web", "port": "http"}]}));
        assert_eq!(&*route.spec.parent_refs[0].name, "edge");
        assert!(route.undecodable.unwrap().starts_with("spec.rules[0].backendRefs[0]"));
    }
}
