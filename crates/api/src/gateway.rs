//! GatewayClass, Gateway and ListenerSet.

use serde::Deserialize;

use crate::{
    Labels, Name,
    filter::Filter,
    reference::{ParentReference, Reference},
    selector::LabelSelector,
};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewayClassSpec {
    pub controller_name: Name,
    pub parameters_ref: Option<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewaySpec {
    pub gateway_class_name: Name,
    pub listeners: Vec<Listener>,
    pub addresses: Vec<Address>,
    pub infrastructure: Infrastructure,
    pub allowed_listeners: AllowedListeners,
    pub tls: GatewayTls,
    pub default_scope: DefaultScope,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListenerSetSpec {
    pub parent_ref: ParentReference,
    pub listeners: Vec<Listener>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listener {
    pub name: Name,
    pub hostname: Option<Name>,
    pub port: u16,
    pub protocol: Protocol,
    #[serde(default)]
    pub tls: ListenerTls,
    #[serde(default)]
    pub allowed_routes: AllowedRoutes,
    #[serde(default)]
    pub filters: ListenerFilters,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ListenerFilters {
    /// They run before routing, in this order.
    pub requests: Box<[Filter]>,
}

open_enum!(Protocol { Http = "HTTP", Https = "HTTPS", Tls = "TLS", Tcp = "TCP", Udp = "UDP" });
open_enum!(
    #[derive(Default)]
    TlsMode {
        #[default]
        Terminate,
        Passthrough
    }
);
open_enum!(
    #[derive(Default)]
    DefaultScope {
        All,
        #[default]
        None
    }
);
open_enum!(FromNamespaces {
    All,
    Selector,
    Same,
    None
});
open_enum!(#[derive(Default)] AddressType { #[default] IpAddress = "IPAddress" });
open_enum!(
    #[derive(Default)]
    ValidationMode {
        #[default]
        AllowValidOnly,
        AllowInsecureFallback
    }
);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListenerTls {
    pub mode: TlsMode,
    pub certificate_refs: Vec<Reference>,
    pub options: Labels,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct AllowedRoutes {
    pub namespaces: Namespaces,
    pub kinds: Vec<RouteGroupKind>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct AllowedListeners {
    pub namespaces: Namespaces,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Namespaces {
    /// Defaults to `Same` for routes, and to `None` for ListenerSets.
    pub from: Option<FromNamespaces>,
    pub selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct RouteGroupKind {
    pub group: Option<Name>,
    pub kind: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Address {
    #[serde(rename = "type")]
    pub kind: AddressType,
    pub value: Name,
    pub routability: Routability,
}

open_enum!(
    #[derive(Default)]
    Routability {
        #[default]
        Default = "",
        Cluster,
        /// It promises nothing. The specification has every implementation report it.
        Sentinel = "testing.x-k8s.io/sentinel",
    }
);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Infrastructure {
    pub labels: Labels,
    pub annotations: Labels,
    pub parameters_ref: Option<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct GatewayTls {
    pub backend: BackendTls,
    pub frontend: FrontendTls,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BackendTls {
    pub client_certificate_ref: Option<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FrontendTls {
    pub default: TlsConfig,
    pub per_port: Vec<TlsPortConfig>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct TlsPortConfig {
    pub port: u16,
    pub tls: TlsConfig,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct TlsConfig {
    pub validation: Option<FrontendValidation>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FrontendValidation {
    pub ca_certificate_refs: Vec<Reference>,
    pub mode: ValidationMode,
}

impl FrontendTls {
    pub fn validation(&self, port: u16) -> Option<&FrontendValidation> {
        let config = self
            .per_port
            .iter()
            .find(|entry| entry.port == port)
            .map_or(&self.default, |entry| &entry.tls);
        config.validation.as_ref()
    }

    pub fn allows_insecure_fallback(&self) -> bool {
        let configs = self.per_port.iter().map(|entry| &entry.tls).chain([&self.default]);
        configs
            .flat_map(|config| &config.validation)
            .any(|v| v.mode == ValidationMode::AllowInsecureFallback)
    }
}

impl GatewayClassSpec {
    /// The GatewayParameters that it refers to.
    pub fn parameters(&self) -> Option<crate::NamespacedName> {
        let reference = self.parameters_ref.as_ref()?;
        if !reference.is(crate::Kind::GatewayParameters) {
            return None;
        }
        Some(crate::NamespacedName::new(
            reference.namespace.clone()?,
            reference.name.clone(),
        ))
    }
}
