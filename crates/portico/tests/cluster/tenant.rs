//! One test's tenant, and the name server and ACME servers on the node.

use std::net::{IpAddr, SocketAddr};

use portico_testkit::manifests::*;
use serde_json::{Value, json};

use crate::{
    kubectl::{condition_of, eventually, items, try_run},
    portico::node_state,
    space::{Space, backend},
};

pub const TENANT: &str = "tenantgateway/edge";

pub struct Tenant {
    pub space: Space,
    pub apex: String,
}

pub fn tsig_key() -> String {
    std::fs::read_to_string(node_state().join("knot/key"))
        .unwrap()
        .trim()
        .into()
}

/// The fields for DNS-01, and the objects that they name.
pub fn dns01(delay: &str) -> (String, String) {
    let rfc2136 = "{nameserver: 'dns:80', tsigKeyName: test, tsigSecretSecretRef: {name: tsig}}";
    let objects = opaque("tsig", &tsig_key()) + &service("dns", &["10.244.0.1:5353".parse().unwrap()]);
    (
        format!("certMode: dns01, dns01: {{rfc2136: {rfc2136}, propagationDelay: {delay}}}"),
        objects,
    )
}

/// The root of what the ACME server on this port issues.
pub async fn root(port: u16) -> String {
    let ca = node_state().join("pki/ca.crt");
    let url = format!("https://10.244.0.1:{}/roots/0", port + 1000);
    try_run("curl -sSf --cacert", &[ca.to_str().unwrap(), &url], "")
        .await
        .unwrap()
}

/// The tenant's verdict on a route.
pub fn claim(route: &Value) -> String {
    let entry = items(&route["status"]["parents"])
        .iter()
        .find(|entry| entry["controllerName"] == "portico.dev/tenant-gateway");
    condition_of(route, entry.unwrap_or(&Value::Null), "Accepted")
}

impl Tenant {
    /// With the backend `web`, and no TenantGateway yet.
    pub async fn new(purpose: &str) -> Self {
        let tenant = Self::without_backend(purpose).await;
        tenant.space.apply(&[backend("web", 1)]).await;
        tenant
    }

    pub async fn without_backend(purpose: &str) -> Self {
        let space = Space::new(purpose).await;
        let apex = format!("{}.test", space.0);
        space.label(json!({"portico.dev/apex": apex})).await;
        Self { space, apex }
    }

    pub async fn set(&self, fields: &str) {
        let issuer = if fields.contains("issuerName") {
            ""
        } else {
            "issuerName: pebble,"
        };
        self.space
            .apply(&[own(
                "TenantGateway",
                "edge",
                &format!("apex: {}, {issuer} {fields}", self.apex),
            )])
            .await;
    }

    pub fn host(&self, label: &str) -> String {
        format!("{label}.{}", self.apex)
    }

    /// Waits for the proxies, and points the apex and all below it at them.
    pub async fn publish(&self, proxies: usize) -> IpAddr {
        let address = self.space.scale_proxies(proxies).await;
        point(&self.apex, address).await;
        point(&self.host("*"), address).await;
        address
    }

    /// Makes it the tenant of any.test, which a load asks for, with two proxies. Returns their address for HTTPS.
    pub async fn publish_for_load(&mut self, fields: &str) -> SocketAddr {
        self.apex = "any.test".into();
        self.space.label(json!({"portico.dev/apex": self.apex})).await;
        self.set(fields).await;
        let address = self.publish(2).await;
        let route = self.route("HTTPRoute", "app", &["x"], "", "web");
        self.space.apply(&[route.replace("x.any", "any")]).await;
        SocketAddr::new(address, 443)
    }

    /// A route to `service`. `labels` are below the apex, and `parent` has further fields of the reference.
    pub fn route(&self, kind: &str, name: &str, labels: &[&str], parent: &str, service: &str) -> String {
        let hostnames = json!(labels.iter().map(|label| self.host(label)).collect::<Vec<_>>());
        let parent = format!("{{name: edge, namespace: {}, {parent}}}", self.space.0);
        spec(
            kind,
            name,
            &format!(
                "parentRefs: [{parent}], hostnames: {hostnames}, rules: [{{{}}}]",
                to(service)
            ),
        )
    }

    pub async fn until_ready(&self, expected: &str) -> Value {
        self.space.until_condition(TENANT, "Ready", expected).await
    }
}

pub async fn point(name: &str, address: IpAddr) {
    let script = format!("server 10.244.0.1 5353\nzone test.\ndel {name}. A\nadd {name}. 1 A {address}\nsend\n");
    try_run("knsupdate -y", &[&format!("hmac-sha256:test:{}", tsig_key())], &script)
        .await
        .unwrap();
}

/// What curl makes of a URL, trusting only `root`: the status, the backend and any redirect.
pub async fn curl(root: &str, address: SocketAddr, url: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, root).unwrap();
    let via = format!("::{address}");
    let format = "%{http_code} %header{x-backend}%{redirect_url}";
    let arguments = [
        "--cacert",
        file.path().to_str().unwrap(),
        "--connect-to",
        &via,
        "-w",
        format,
        url,
    ];
    try_run("curl -sS -o /dev/null --max-time 2", &arguments, "")
        .await
        .unwrap_or_else(|error| error)
}

pub async fn serves(root: &str, address: SocketAddr, url: &str, expected: &str) {
    eventually(&format!("{url} gives {expected}"), async || {
        curl(root, address, url).await == expected
    })
    .await;
}

pub fn issued() -> usize {
    crate::issuer::logged("pebble", "Issued certificate serial")
}
