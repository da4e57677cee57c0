//! The administrator's settings, as the chart gives them.

use portico_api::{Name, NamespacedName};
use serde::{Deserialize, Deserializer, de::Error};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Options {
    /// The IngressClass that gets the Ingresses which name none, if it is marked as the default.
    pub class_name: Name,
    #[serde(deserialize_with = "required_name")]
    pub gateway: NamespacedName,
    /// Those of the Gateway that stands in if files have none.
    #[serde(skip)]
    pub ports: [u16; 2],
    /// A Secret in the Gateway's namespace.
    pub default_certificate: Name,
    pub nginx: NginxOptions,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NginxOptions {
    pub classes: Vec<Name>,
    pub watch_without_class: bool,
    pub publish_status: bool,
    pub ssl_passthrough: bool,
    /// One that is named must exist. With none, that of a usual installation is read if it is there.
    #[serde(deserialize_with = "optional_name")]
    pub config_map: Option<NamespacedName>,
    #[serde(deserialize_with = "optional_name")]
    pub tcp_services: Option<NamespacedName>,
    #[serde(deserialize_with = "optional_name")]
    pub udp_services: Option<NamespacedName>,
    #[serde(deserialize_with = "optional_name")]
    pub default_backend: Option<NamespacedName>,
}

const USUAL_NAMESPACE: &str = "ingress-nginx";

impl Default for Options {
    fn default() -> Self {
        Self {
            class_name: "portico".into(),
            gateway: NamespacedName::new("portico-system", "ingress"),
            ports: [80, 443],
            default_certificate: Name::default(),
            nginx: NginxOptions::default(),
        }
    }
}

impl Default for NginxOptions {
    fn default() -> Self {
        Self {
            classes: Vec::new(),
            watch_without_class: false,
            publish_status: false,
            ssl_passthrough: true,
            config_map: None,
            tcp_services: None,
            udp_services: None,
            default_backend: None,
        }
    }
}

impl Options {
    /// `NAMESPACE/NAME`.
    pub fn parse_name(text: &str) -> Result<NamespacedName, &'static str> {
        match text.split_once('/') {
            Some((namespace, name)) if crate::values::is_dns_name(namespace) && crate::values::is_dns_name(name) => {
                Ok(NamespacedName::new(namespace, name))
            }
            _ => Err("write it like NAMESPACE/NAME"),
        }
    }
}

impl NginxOptions {
    pub fn is_in_use(&self) -> bool {
        !self.classes.is_empty() || self.watch_without_class
    }

    pub fn config_map_name(&self) -> NamespacedName {
        let usual = || NamespacedName::new(USUAL_NAMESPACE, "ingress-nginx-controller");
        self.config_map.clone().unwrap_or_else(usual)
    }

    /// With no name given, it has those of ingress-nginx's documentation and of its chart.
    pub(crate) fn stream_map_names(given: Option<&NamespacedName>, protocol: &str) -> Vec<NamespacedName> {
        match given {
            Some(name) => vec![name.clone()],
            None => vec![
                NamespacedName::new(USUAL_NAMESPACE, format!("{protocol}-services")),
                NamespacedName::new(USUAL_NAMESPACE, format!("ingress-nginx-{protocol}")),
            ],
        }
    }
}

fn optional_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<NamespacedName>, D::Error> {
    match &*String::deserialize(deserializer)? {
        "" => Ok(None),
        text => Options::parse_name(text).map(Some).map_err(D::Error::custom),
    }
}

fn required_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<NamespacedName, D::Error> {
    Options::parse_name(&String::deserialize(deserializer)?).map_err(D::Error::custom)
}
