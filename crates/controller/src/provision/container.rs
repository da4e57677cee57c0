//! The container that runs a proxy, for a Gateway or as a sidecar.

use serde_json::{Value, json};

use crate::{Options, PROXY_ADMIN_PORT};

const TOKEN: &str = "portico-token";
const CACHE: &str = "portico-cache";

pub(crate) struct ProxyContainer {
    pub image: String,
    pub pull_policy: String,
    controller: String,
}

impl ProxyContainer {
    pub fn new(options: &Options) -> Self {
        Self {
            image: options.proxy_image.clone(),
            pull_policy: options.proxy_pull_policy.clone(),
            controller: options.service.clone(),
        }
    }

    pub fn volumes(audience: &str) -> [Value; 2] {
        let token = json!({"serviceAccountToken": {"audience": audience, "expirationSeconds": 3600, "path": "token"}});
        [
            json!({"name": TOKEN, "projected": {"sources": [token]}}),
            json!({"name": CACHE, "emptyDir": {"medium": "Memory", "sizeLimit": "256Mi"}}),
        ]
    }

    pub fn render(&self, name: &str, roots: &str, flags: &[&str]) -> Value {
        let probe = |path, period, failures| {
            let request = json!({"path": path, "port": PROXY_ADMIN_PORT});
            json!({"httpGet": request, "periodSeconds": period, "timeoutSeconds": 3, "failureThreshold": failures})
        };
        let controller = format!("--controller={}", self.controller);
        let files = [
            "--token-file=/var/run/portico/token/token",
            "--cache-file=/var/run/portico/cache/config",
        ];
        json!({
            "name": name,
            "image": self.image,
            "imagePullPolicy": self.pull_policy,
            "args": ([&["proxy", &controller], &files[..], flags].concat()),
            "env": [{"name": "PORTICO_CONTROLLER_CA", "value": roots}],
            "ports": [{"name": "admin", "containerPort": PROXY_ADMIN_PORT, "protocol": "TCP"}],
            // Quick to see the first config, and in no hurry to restart a proxy that waits for one.
            "startupProbe": probe("/readyz", 1, 3600),
            "readinessProbe": probe("/readyz", 10, 3),
            "livenessProbe": probe("/healthz", 10, 12),
            "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
            "volumeMounts": [
                {"name": TOKEN, "mountPath": "/var/run/portico/token", "readOnly": true},
                {"name": CACHE, "mountPath": "/var/run/portico/cache"},
            ],
        })
    }
}
