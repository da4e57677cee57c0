//! Slim views of Kubernetes' own kinds.

use std::{collections::BTreeMap, fmt, net::IpAddr};

use base64::{Engine, prelude::BASE64_STANDARD};
use portico_ir::names::{share, shared};
use serde::Deserialize;
use serde_json::Value;

use crate::{Labels, Name, object::decode};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Namespace {
    pub labels: Labels,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Service {
    #[serde(rename = "type")]
    pub kind: ServiceType,
    pub external_name: Name,
    pub ports: Box<[ServicePort]>,
    /// The primary family first.
    pub ip_families: Box<[IpFamily]>,
    #[serde(rename = "clusterIP")]
    cluster_ip: Option<Box<str>>,
    #[serde(rename = "clusterIPs")]
    cluster_ips: Box<[Box<str>]>,
}

impl Service {
    pub fn is_headless(&self) -> bool {
        self.cluster_ip.as_deref() == Some("None")
    }

    pub fn cluster_ips(&self) -> impl Iterator<Item = IpAddr> {
        let only = self.cluster_ip.iter().filter(|_| self.cluster_ips.is_empty());
        self.cluster_ips.iter().chain(only).filter_map(|text| text.parse().ok())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServicePort {
    #[serde(deserialize_with = "shared")]
    pub name: Name,
    pub port: u16,
    pub protocol: PortProtocol,
    pub app_protocol: Option<Name>,
}

open_enum!(#[derive(Default)] ServiceType { #[default] ClusterIp = "ClusterIP", NodePort, LoadBalancer, ExternalName });
open_enum!(#[derive(Default)] PortProtocol { #[default] Tcp = "TCP", Udp = "UDP" });
open_enum!(IpFamily { V4 = "IPv4", V6 = "IPv6" });

#[derive(Clone, Debug, PartialEq)]
pub struct EndpointSlice {
    pub service: Option<Name>,
    /// Port numbers by the name of the Service port.
    pub ports: Box<[(Name, u16)]>,
    pub endpoints: Box<[Endpoint]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Endpoint {
    pub address: IpAddr,
    pub ready: bool,
    pub serving: bool,
}

impl EndpointSlice {
    pub(crate) fn decode(json: &Value) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Slice {
            ports: Option<Vec<Port>>,
            endpoints: Option<Vec<Entry>>,
        }
        #[derive(Deserialize)]
        struct Port {
            name: Option<Name>,
            port: Option<u16>,
        }
        #[derive(Deserialize)]
        struct Entry {
            addresses: Vec<String>,
            #[serde(default)]
            conditions: Conditions,
        }
        #[derive(Default, Deserialize)]
        struct Conditions {
            ready: Option<bool>,
            serving: Option<bool>,
        }

        let slice: Slice = decode(json)?;
        let ports = slice
            .ports
            .into_iter()
            .flatten()
            .filter_map(|p| Some((share(p.name.as_deref().unwrap_or_default()), p.port?)));
        // Kubernetes gives no meaning to any address but the first, nor to FQDN slices.
        let endpoints = slice
            .endpoints
            .into_iter()
            .flatten()
            .filter_map(|Entry { addresses, conditions }| {
                let ready = conditions.ready.unwrap_or(true);
                Some(Endpoint {
                    address: addresses.first()?.parse().ok()?,
                    ready,
                    serving: conditions.serving.unwrap_or(ready),
                })
            });
        let service = json["metadata"]["labels"]["kubernetes.io/service-name"]
            .as_str()
            .map(Name::from);
        Ok(Self {
            service,
            ports: ports.collect(),
            endpoints: endpoints.collect(),
        })
    }
}

#[derive(Clone, PartialEq)]
pub struct Secret(BTreeMap<String, Vec<u8>>);

impl Secret {
    pub(crate) fn decode(json: &Value) -> Self {
        let keys = ["data", "stringData"]
            .into_iter()
            .filter_map(|field| json[field].as_object())
            .flat_map(|map| map.keys());
        Self(
            keys.filter_map(|key| Some((key.clone(), entry(&json["stringData"][key], &json["data"][key])?)))
                .collect(),
        )
    }

    pub fn only_entry(&self) -> Option<&[u8]> {
        self.0.values().next().filter(|_| self.0.len() == 1).map(Vec::as_slice)
    }

    pub fn get(&self, key: &str) -> Option<&[u8]> {
        self.0.get(key).map(Vec::as_slice)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConfigMap {
    pub ca_crt: Option<Vec<u8>>,
}

impl ConfigMap {
    pub(crate) fn decode(json: &Value) -> Self {
        Self {
            ca_crt: entry(&json["data"]["ca.crt"], &json["binaryData"]["ca.crt"]),
        }
    }
}

fn entry(text: &Value, base64: &Value) -> Option<Vec<u8>> {
    text.as_str().map(Vec::from).or_else(|| decode_base64(base64.as_str()?))
}

/// Decodes as the API server does: line breaks, which the `base64` command adds, are ignored.
pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok()
}
