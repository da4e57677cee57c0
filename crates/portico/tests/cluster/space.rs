//! One test's namespace. It enforces the `restricted` Pod Security level.

use std::net::{IpAddr, SocketAddr};

use portico_testkit::manifests::*;
use serde_json::{Value, json};

use crate::{
    kubectl::{PATIENCE, condition, eventually, run, text, try_run, until},
    portico::{BINARY, Pod, fetch},
};

pub const HTTP: &str = "{name: http, protocol: HTTP, port: 80}";
/// Refers the Gateway to what [`parameters`] writes.
pub const WITH_PARAMETERS: &str =
    "infrastructure: {parametersRef: {group: portico.dev, kind: GatewayParameters, name: edge}}";

pub fn parameters(fields: &str) -> String {
    object(
        "portico.dev/v1alpha1",
        "GatewayParameters",
        "edge",
        &format!("spec: {{{}}}", fields.replace('\n', " ")),
    )
}

/// A Deployment of the test backend, with its Service.
pub fn backend(name: &str, replicas: u8) -> String {
    backend_with(name, replicas, |_| {})
}

/// `edit` gets the pod's template.
pub fn backend_with(name: &str, replicas: u8, edit: impl FnOnce(&mut Value)) -> String {
    let container = json!({
        "name": "backend", "image": "localhost/test-backend:dev", "args": [name],
        "readinessProbe": {"httpGet": {"path": "/", "port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5},
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    let security = json!({"runAsNonRoot": true, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}});
    let mut pod = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container], "securityContext": security, "terminationGracePeriodSeconds": 10}});
    edit(&mut pod);
    let deployment = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": pod});
    let service = format!("spec: {{selector: {{app: {name}}}, ports: [{{port: 80, targetPort: 8080}}]}}");
    object("apps/v1", "Deployment", name, &format!("spec: {deployment}")) + &object("v1", "Service", name, &service)
}

/// The route `app`, which sends everything to one Service.
pub fn app(service: &str) -> String {
    http_route("app", &format!("{{{}}}", to(service)))
}

pub struct Space(pub String);

impl Space {
    pub async fn new(purpose: &str) -> Self {
        let space = Self(format!("{purpose}-{:06x}", fastrand::u32(..1 << 24)));
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        space
            .apply(&[
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": space.0, "labels": labels}})
                    .to_string(),
            ])
            .await;
        space
    }

    /// With the Gateway `edge` serving the backend `web` through the route `app`.
    pub async fn serving(purpose: &str, proxies: usize) -> (Self, SocketAddr) {
        let space = Self::new(purpose).await;
        space
            .apply(&[
                parameters(&format!("deployment: {{replicas: {proxies}}}")),
                gateway(HTTP, WITH_PARAMETERS),
                app("web"),
                backend("web", 1),
            ])
            .await;
        space.proxies(proxies).await;
        let address = SocketAddr::new(space.address().await, 80);
        answers(address, "web").await;
        (space, address)
    }

    pub async fn apply(&self, manifests: &[String]) {
        let apply = format!(
            "kubectl -n {} apply --server-side --force-conflicts --validate=false -f -",
            self.0
        );
        try_run(&apply, &[], &manifests.concat()).await.unwrap();
    }

    pub async fn kubectl(&self, words: &str) -> String {
        run(&format!("kubectl -n {} {words}", self.0)).await
    }

    pub async fn patch(&self, what: &str, patch: Value) {
        try_run(
            &format!("kubectl -n {} patch {what} --type=merge -p", self.0),
            &[&patch.to_string()],
            "",
        )
        .await
        .unwrap();
    }

    pub async fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} -o json")).await).unwrap()
    }

    /// The arguments that select `kind/name`, whether or not it exists.
    pub fn select(&self, what: &str) -> String {
        let (kind, name) = what.split_once('/').unwrap();
        format!("{kind} -n {} --field-selector metadata.name={name}", self.0)
    }

    pub async fn until(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        until(&self.select(what), |objects| objects.iter().any(|object| holds(object)))
            .await
            .remove(0)
    }

    pub async fn until_condition(&self, what: &str, kind: &str, expected: &str) -> Value {
        self.until(what, |object| condition(object, kind) == expected).await
    }

    pub async fn until_gone(&self, what: &str) {
        self.kubectl(&format!("wait {what} --for=delete --timeout=2m")).await;
    }

    pub async fn until_event(&self, reason: &str, words: &str) {
        until(&format!("events -n {}", self.0), |events| {
            events
                .iter()
                .any(|event| event["reason"] == reason && text(&event["message"]).contains(words))
        })
        .await;
    }

    pub async fn address(&self) -> IpAddr {
        text(
            &self
                .until_condition("gateway/edge", "Programmed", "True/Programmed")
                .await["status"]["addresses"][0]["value"],
        )
        .parse()
        .unwrap()
    }

    pub async fn proxies(&self, count: usize) -> Vec<Pod> {
        Pod::ready(
            &format!("pods -n {} -l gateway.networking.k8s.io/gateway-name=edge", self.0),
            count,
        )
        .await
    }

    /// The one pod of a [`backend`], once it is ready.
    pub async fn pod(&self, name: &str) -> Pod {
        Pod::ready(&format!("pods -n {} -l app={name}", self.0), 1)
            .await
            .remove(0)
    }

    /// For a Gateway that Portico made itself. Returns its address, once that can be reached.
    pub async fn scale_proxies(&self, count: usize) -> IpAddr {
        self.until("deployment/edge-portico", |_| true).await;
        self.kubectl(&format!("scale deployment/edge-portico --replicas={count}"))
            .await;
        self.proxies(count).await;
        let address = self.address().await;
        eventually("kube-proxy has the Service", async || {
            tokio::net::TcpStream::connect((address, 80)).await.is_ok()
        })
        .await;
        address
    }

    /// A kubeconfig for the user `visitor-NAMESPACE`, who has no rights until a test binds some.
    pub async fn visitor(&self) -> tempfile::NamedTempFile {
        let mut config: Value = serde_json::from_str(&run("kubectl config view --raw -o json").await).unwrap();
        config["users"][0]["user"]["as"] = json!(format!("visitor-{}", self.0));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, config.to_string()).unwrap();
        file
    }

    pub async fn label(&self, labels: Value) {
        self.patch(
            &format!("namespace/{}", self.0),
            json!({"metadata": {"labels": labels}}),
        )
        .await;
    }

    pub async fn wait_live(&self, route: &str, timeout: &str) -> Result<String, String> {
        try_run("env", &[BINARY, "wait", route, "-n", &self.0, "--timeout", timeout], "").await
    }

    /// Runs one of the tools on this namespace. Returns whether it succeeded, and all that it printed.
    pub async fn tool(&self, words: &str) -> (bool, String) {
        let mut command = tokio::process::Command::new(BINARY);
        let output = command
            .args(words.split(' '))
            .args(["-n", &self.0])
            .output()
            .await
            .unwrap();
        let printed = [output.stdout, output.stderr].concat();
        (output.status.success(), String::from_utf8(printed).unwrap())
    }

    /// Waits until `portico status` names this problem.
    pub async fn until_status_says(&self, words: &str) {
        let mut printed = String::new();
        let polling = async {
            while !printed.contains(words) {
                printed = self.tool("status --problems").await.1;
            }
        };
        let outcome = tokio::time::timeout(PATIENCE, polling).await;
        assert!(outcome.is_ok(), "status never said {words:?}:\n{printed}");
    }

    pub async fn apply_live(&self, route: String) {
        self.apply(&[route]).await;
        self.wait_live("httproute/app", "2m").await.unwrap();
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let _ = std::process::Command::new("kubectl")
                .args(["delete", "namespace", &self.0, "--wait=false"])
                .output();
        }
    }
}

pub async fn answers(address: SocketAddr, outcome: &str) {
    eventually(&format!("{address} answers {outcome}"), async || {
        fetch(address, "/").await.is_some_and(|reply| reply.0 == outcome)
    })
    .await;
}
