//! One test's FunctionGateway and Function, and the Git server and registry on the node.

use std::net::SocketAddr;

use portico_testkit::{
    client::{Client, Reply, request},
    manifests::*,
};
use serde_json::Value;

use crate::{
    kubectl::{eventually, text},
    portico::fetch,
    repository::{REGISTRY, Repository, push},
    space::Space,
};

pub const FUNCTION: &str = "function/app";
pub const BACKEND: &str = "localhost/test-backend:dev";
const DOCKERFILE: &str = r#"FROM 10.244.0.1:5000/base:1
ARG NAME
COPY prefix /name
RUN ["/bin/busybox", "sh", "-c", "printf %s \"$NAME\" >>/name"]
ENTRYPOINT ["/bin/busybox", "sh", "-c", "exec test-backend \"$(busybox cat /name)\""]
"#;

pub struct Functions {
    pub space: Space,
    pub address: SocketAddr,
    /// The root of the function `app`.
    pub target: String,
}

pub fn function_gateway(fields: &str) -> String {
    own(
        "FunctionGateway",
        "edge",
        &format!("domain: fn.test, gatewaySpec: {{listeners: [{{name: web, protocol: HTTP, port: 80}}]}}, {fields}"),
    )
}

impl Functions {
    pub async fn new(purpose: &str, proxies: usize) -> Self {
        let functions = Self::restricted(purpose, proxies).await;
        let level = serde_json::json!({"pod-security.kubernetes.io/enforce": "privileged"});
        functions.space.label(level).await;
        functions
    }

    pub async fn restricted(purpose: &str, proxies: usize) -> Self {
        let space = Space::new(purpose).await;
        space.apply(&[function_gateway("gatewayDef: {}")]).await;
        let address = SocketAddr::new(space.scale_proxies(proxies).await, 80);
        let target = format!("app.{}.fn.test/", space.0);
        Self { space, address, target }
    }

    /// `serving` has that block's other fields.
    pub async fn set(&self, fields: &str, serving: &str) {
        let triggers = format!(
            "triggers: {{http: {{route: {{gatewayRef: {{name: edge, namespace: {}}}}}}}}}",
            self.space.0
        );
        self.space
            .apply(&[own(
                "Function",
                "app",
                &format!("{fields}, serving: {{{triggers}, {serving}}}"),
            )])
            .await;
    }

    /// Runs the test backend under this name.
    pub async fn set_backend(&self, name: &str, scale: &str) {
        let template = format!("template: {{containers: [{{name: function, args: [{name}]}}]}}");
        self.set(
            &format!("image: '{BACKEND}'"),
            &format!("{template}, scaleOptions: {{{scale}}}"),
        )
        .await;
    }

    /// Waits for `build` or `serving` to be in this state, for the current spec.
    pub async fn until(&self, stage: &str, state: &str) -> Value {
        let holds = |f: &Value| {
            f["status"][stage]["state"] == state && f["status"]["observedGeneration"] == f["metadata"]["generation"]
        };
        self.space.until(FUNCTION, holds).await["status"].take()
    }

    /// Waits until it has an address, and returns its Deployment.
    pub async fn published(&self) -> String {
        let function = self
            .space
            .until(FUNCTION, |function| function["status"]["addresses"][1].is_object())
            .await;
        format!("deployment/{}", text(&function["status"]["serving"]["service"]))
    }

    pub async fn until_asleep(&self, deployment: &str) {
        self.space
            .until(deployment, |deployment| {
                deployment["spec"]["replicas"] == 0 && deployment["status"]["replicas"].is_null()
            })
            .await;
    }

    pub async fn answers(&self, outcome: &str) {
        eventually(&format!("the function answers {outcome}"), async || {
            fetch(self.address, &self.target)
                .await
                .is_some_and(|reply| reply.0 == outcome)
        })
        .await;
    }

    pub async fn post(&self, sleep_ms: usize) -> Reply {
        Client::http1(self.address)
            .await
            .send_body(request("POST", &self.target).header("x-sleep", sleep_ms), "once")
            .await
    }

    /// Makes a repository whose folder `app` builds the test backend. Returns the commit, and the fields that build it.
    pub async fn repository(&self) -> (String, impl Fn(&str, &str) -> String + use<>) {
        let name = self.space.0.clone();
        let repository = Repository::new(&name).await;
        let running = |words: &str| format!("FROM {REGISTRY}/base:1\nRUN [\"/bin/busybox\", {words}]");
        let files = [
            ("app/Dockerfile", DOCKERFILE),
            ("app/prefix", "built-"),
            ("app/Slow", &running(r#""sleep", "600""#)),
            ("app/Broken", &running(r#""cat", "/no-such-file""#)),
        ];
        let commit = repository.commit(&files).await;
        push(BACKEND, "base:1").await;
        let fields = move |source: &str, build: &str| {
            let source = format!("srcRepo: {{url: '{}', sourceSubPath: app, {source}}}", repository.url);
            format!("image: '{REGISTRY}/{name}:dev', build: {{{source}, {build}}}")
        };
        (commit, fields)
    }
}
