//! The API server itself, where kubectl would be too slow or would blur a time.

use std::net::SocketAddr;

use futures::future::join_all;
use portico_testkit::{client::*, pki::client_config};
use serde_json::{Value, json};

use crate::portico::node_state;

const WRITERS: usize = 8;

pub struct Api {
    client: Client,
    token: String,
    namespace: String,
}

impl Api {
    pub async fn new(namespace: &str) -> Self {
        let read = |name: &str| std::fs::read_to_string(node_state().join("pki").join(name)).unwrap();
        let config = client_config(&read("ca.crt"), None);
        let token = read("tokens.csv").split(',').next().unwrap().into();
        let client = Client::https(([127, 0, 0, 1], 6443).into(), "kubernetes.default.svc", config, false)
            .await
            .unwrap();
        Self {
            client,
            token,
            namespace: namespace.into(),
        }
    }

    /// `rest` follows the path of the object's kind.
    async fn call(&mut self, method: &str, object: &Value, rest: &str, body: String) {
        let version = object["apiVersion"].as_str().unwrap();
        let kind = object["kind"].as_str().unwrap().to_lowercase();
        let plural = if kind.ends_with('s') { kind + "es" } else { kind + "s" };
        let root = if version == "v1" { "api" } else { "apis" };
        let request = request(
            method,
            &format!("/{root}/{version}/namespaces/{}/{plural}{rest}", self.namespace),
        );
        let content = if method == "PATCH" {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request = request
            .header("authorization", format!("Bearer {}", self.token))
            .header("content-type", content);
        let reply = self.client.send_body(request, body).await;
        assert!(reply.status < 300, "{reply:?}");
    }

    pub async fn create(&mut self, object: &Value) {
        self.call("POST", object, "", object.to_string()).await;
    }

    pub async fn update(&mut self, object: &Value) {
        self.call(
            "PATCH",
            object,
            &format!("/{}", object["metadata"]["name"].as_str().unwrap()),
            object.to_string(),
        )
        .await;
    }

    pub async fn update_status(&mut self, object: &Value) {
        let rest = format!("/{}/status", object["metadata"]["name"].as_str().unwrap());
        self.call("PATCH", object, &rest, object.to_string()).await;
    }

    pub async fn delete(&mut self, object: &Value) {
        self.call(
            "DELETE",
            object,
            &format!("/{}", object["metadata"]["name"].as_str().unwrap()),
            String::new(),
        )
        .await;
    }

    /// Creates or deletes what `objects` gives for each number up to `count`.
    pub async fn in_bulk(namespace: &str, creates: bool, count: usize, objects: impl Fn(usize) -> Vec<Value>) {
        let objects = &objects;
        let write = async |first| {
            let mut api = Self::new(namespace).await;
            for object in (first..count).step_by(WRITERS).flat_map(objects) {
                if creates {
                    api.create(&object).await
                } else {
                    api.delete(&object).await
                }
            }
        };
        join_all((0..WRITERS).map(write)).await;
    }
}

/// A headless Service, its EndpointSlice, and a route to it for the host `NAME.test`.
pub fn application(name: &str, parents: Value, backend: SocketAddr) -> Vec<Value> {
    let metadata = json!({"name": name});
    let rules = json!([{"backendRefs": [{"name": name, "port": 80}]}]);
    vec![
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"clusterIP": "None", "ports": [{"name": "http", "port": 80}]}}),
        json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
            "addressType": "IPv4", "ports": [{"name": "http", "port": backend.port()}],
            "endpoints": [{"addresses": [backend.ip()], "conditions": {"ready": true}}],
        }),
        json!({
            "apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute", "metadata": metadata,
            "spec": {"parentRefs": parents, "hostnames": [format!("{name}.test")], "rules": rules},
        }),
    ]
}
