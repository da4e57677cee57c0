//! Ingresses, and a Portico that serves them.

use std::net::SocketAddr;

use portico_testkit::{
    backend::Backend,
    client::Client,
    manifests::{object, service},
    pki::{Ca, Pair},
};
use serde_json::{Map, Value, json};

use crate::harness::{BINARY, Portico, free_port, program};

/// `{SHA}` of `secret`, for the user `ada`.
pub const USERS: &str = "ada:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=";
pub const PASSWORD: &str = "Basic YWRhOnNlY3JldA==";

#[derive(Clone)]
pub struct Ingress(Value);

/// Of the class nginx. `name` may begin with a namespace. A path is `PATH SERVICE`, with `=` in front for an exact one.
pub fn ingress(name: &str, host: &str, paths: &[&str]) -> Ingress {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    let manifest = json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"namespace": namespace, "name": name, "annotations": {}},
        "spec": {"ingressClassName": "nginx", "rules": []},
    });
    Ingress(manifest).and_host(host, paths)
}

pub fn backend(service: &str) -> Value {
    json!({"service": {"name": service, "port": {"number": 80}}})
}

impl Ingress {
    pub fn and_host(mut self, host: &str, paths: &[&str]) -> Self {
        let mut all = Vec::new();
        for path in paths {
            let (path, service) = path.rsplit_once(' ').unwrap();
            let (path, kind) = path.strip_prefix('=').map_or((path, "Prefix"), |path| (path, "Exact"));
            all.push(json!({"path": path, "pathType": kind, "backend": backend(service)}));
        }
        if !all.is_empty() {
            let rules = self.0["spec"]["rules"].as_array_mut().unwrap();
            rules.push(json!({"host": host, "http": {"paths": all}}));
        }
        self
    }

    pub fn with(mut self, annotation: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][format!("nginx.ingress.kubernetes.io/{annotation}")] = value.into();
        self
    }

    pub fn field(mut self, name: &str, value: Value) -> Self {
        self.0["spec"][name] = value;
        self
    }

    pub fn tls(self, hosts: &[&str], secret: &str) -> Self {
        self.field("tls", json!([{"hosts": hosts, "secretName": secret}]))
    }

    pub fn since(mut self, year: u16) -> Self {
        self.0["metadata"]["creationTimestamp"] = format!("{year}-01-01T00:00:00Z").into();
        self
    }

    /// It needs the Secret of [`users`].
    pub fn with_password(self) -> Self {
        self.with("auth-type", "basic")
            .with("auth-secret", "users")
            .with("auth-realm", "Staff only")
    }

    pub fn yaml(&self) -> String {
        format!("---\n{}\n", self.0)
    }
}

pub fn yaml(ingresses: &[Ingress]) -> String {
    ingresses.iter().map(Ingress::yaml).collect()
}

pub fn users() -> String {
    object(
        "v1",
        "Secret",
        "users",
        &format!("stringData: {}", json!({"auth": USERS})),
    )
}

pub fn config_map(name: &str, entries: &[(&str, &str)]) -> String {
    let data: Map<_, _> = entries
        .iter()
        .map(|(key, value)| (key.to_string(), Value::from(*value)))
        .collect();
    object("v1", "ConfigMap", name, &format!("data: {}", Value::from(data)))
}

/// ingress-nginx's own.
pub fn config(entries: &[(&str, &str)]) -> String {
    config_map("ingress-nginx/ingress-nginx-controller", entries)
}

pub struct Rig {
    pub portico: Portico,
    pub https: SocketAddr,
    /// The Services `a`, `b` and `c`, each with a backend of its name.
    pub backends: [Backend; 3],
}

impl Rig {
    pub async fn start(ingresses: &[Ingress], more: &[String]) -> Self {
        let backends = [
            Backend::start("a").await,
            Backend::start("b").await,
            Backend::start("c").await,
        ];
        let https = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let portico = Portico::launch(|folder, port| {
            let manifests = manifests(&backends, ingresses, more).concat();
            std::fs::write(folder.join("all.yaml"), manifests.replace("$PORT", &port.to_string())).unwrap();
            let ports = format!("--ingress-ports={port},{}", https.port());
            ["run", folder.to_str().unwrap(), "--ingress=nginx", &ports]
                .map(String::from)
                .into()
        });
        let portico = portico.await;
        Self {
            portico,
            https,
            backends,
        }
    }

    pub async fn edit(&mut self, ingresses: &[Ingress], more: &[String]) {
        self.portico.edit(&manifests(&self.backends, ingresses, more)).await;
    }

    /// Each case is a host with a path, and the backend's name or else the status.
    pub async fn expect(&self, cases: &[(&str, &str)]) {
        for (target, outcome) in cases {
            assert_eq!(self.portico.client().await.outcome(target).await, *outcome, "{target}");
        }
    }

    pub async fn send(&self, request: http::request::Builder) -> portico_testkit::client::Reply {
        self.portico.client().await.send(request).await
    }

    pub async fn secure(&self, host: &str, ca: &Ca, identity: Option<&Pair>) -> Client {
        Client::https(self.https, host, ca.client(identity), false)
            .await
            .unwrap()
    }
}

fn manifests(backends: &[Backend; 3], ingresses: &[Ingress], more: &[String]) -> Vec<String> {
    let mut all = vec![yaml(ingresses), users()];
    for (name, backend) in ["a", "b", "c"].into_iter().zip(backends) {
        all.push(service(name, &[backend.address]));
    }
    all.extend_from_slice(more);
    all
}

/// Runs a command on a file. Returns the exit code and the standard output.
pub async fn tool(words: &[&str], manifests: &str) -> (i32, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, manifests).unwrap();
    let output = tokio::process::Command::new(BINARY)
        .args(words)
        .arg(file.path())
        .output()
        .await
        .unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

/// That of the first Ingress, with its notes.
pub async fn verdict(manifests: &str) -> (String, String) {
    let (_, output) = tool(&["migrate", "-o", "json"], manifests).await;
    let first = &serde_json::from_str::<Value>(&output).unwrap()["ingresses"][0];
    (first["verdict"].as_str().unwrap().into(), first["notes"].to_string())
}

/// The status that curl gets, whatever the certificate.
pub async fn curl_status(arguments: &[&str]) -> String {
    let common = [
        "--silent",
        "--insecure",
        "--noproxy",
        "*",
        "--output",
        "/dev/null",
        "--write-out",
        "%{http_code}",
    ];
    program("curl", &[&common[..], arguments].concat())
        .await
        .1
        .trim()
        .into()
}
