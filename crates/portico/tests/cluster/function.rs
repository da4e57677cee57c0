//! One test's FunctionGateway and Function, and the Git server and registry on the node.

use std::net::SocketAddr;

use portico_testkit::{
    client::{Client, Reply, request},
    manifests::*,
};
use serde_json::Value;

use crate::{
    kubectl::{eventually, run, text, try_run},
    portico::{fetch, node_state},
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
        let space = Space::new(purpose).await;
        space
            .label(serde_json::json!({"pod-security.kubernetes.io/enforce": "privileged"}))
            .await;
        space.apply(&[function_gateway("gatewayDef: {}")]).await;
        let (address, target) = (
            SocketAddr::new(space.scale_proxies(proxies).await, 80),
            format!("app.{}.fn.test/", space.0),
        );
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
        let (name, base) = (self.space.0.clone(), "10.244.0.1:5000/base:1");
        let folder = node_state().join("git").join(&name);
        std::fs::create_dir_all(folder.join("app")).unwrap();
        let slow = format!("FROM {base}\nRUN [\"/bin/busybox\", \"sleep\", \"600\"]");
        let broken = format!("FROM {base}\nRUN [\"/bin/busybox\", \"cat\", \"/no-such-file\"]");
        for (file, content) in [
            ("Dockerfile", DOCKERFILE),
            ("prefix", "built-"),
            ("Slow", &slow),
            ("Broken", &broken),
        ] {
            std::fs::write(folder.join("app").join(file), content).unwrap();
        }
        let git = async |words: &str| {
            try_run(
                "git -C",
                &[&[folder.to_str().unwrap()], &words.split(' ').collect::<Vec<_>>()[..]].concat(),
                "",
            )
            .await
            .unwrap()
        };
        for words in [
            "init -q -b main",
            "add .",
            "-c user.name=Test -c user.email=test@example.test commit -qm first",
        ] {
            git(words).await;
        }
        run(&format!("ctr -n k8s.io images push --plain-http {base} {BACKEND}")).await;
        let fields = move |source: &str, build: &str| {
            let source = format!("srcRepo: {{url: 'git://10.244.0.1/{name}', sourceSubPath: app, {source}}}");
            format!("image: '10.244.0.1:5000/{name}:dev', build: {{{source}, {build}}}")
        };
        (git("rev-parse HEAD").await, fields)
    }
}
