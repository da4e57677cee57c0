//! What a pod's spec may have. The controller creates the pod, so whatever is not known to be safe is refused.

use portico_api::function::Serving;
use serde_json::Value;

use crate::pod_spec::{self, PodSpec};

enum Rule {
    Any,
    /// Fields that may have any value, and fields with a rule of their own.
    Object(&'static str, &'static [(&'static str, &'static Rule)]),
    List(&'static Rule),
    Only(fn(&Value) -> bool, &'static str),
}

use Rule::{Any, List, Object, Only};

const SECCOMP: Rule = Object(
    "",
    &[(
        "type",
        &Only(|kind| *kind == "RuntimeDefault", "it must be RuntimeDefault"),
    )],
);
const FALSE: Rule = Only(|value| *value == false, "it must be false");
/// A `host` would let the kubelet be aimed at anything.
const HANDLER: Rule = Object(
    "exec grpc sleep initialDelaySeconds timeoutSeconds periodSeconds successThreshold failureThreshold terminationGracePeriodSeconds",
    &[
        ("httpGet", &Object("path port scheme httpHeaders", &[])),
        ("tcpSocket", &Object("port", &[])),
    ],
);
const CAPABILITY: Rule = Only(|name| *name == "NET_BIND_SERVICE", "only NET_BIND_SERVICE may be added");
const CONTAINER_SECURITY: Rule = Object(
    "runAsUser runAsGroup runAsNonRoot readOnlyRootFilesystem",
    &[
        ("privileged", &FALSE),
        ("allowPrivilegeEscalation", &FALSE),
        ("capabilities", &Object("drop", &[("add", &List(&CAPABILITY))])),
        ("seccompProfile", &SECCOMP),
    ],
);
const CONTAINER: Rule = Object(
    "name image imagePullPolicy command args workingDir resources restartPolicy terminationMessagePolicy",
    &[
        ("env", &List(&Any)),
        ("envFrom", &List(&Any)),
        ("ports", &List(&Object("name containerPort protocol", &[]))),
        ("volumeMounts", &List(&Object("name mountPath subPath readOnly", &[]))),
        ("readinessProbe", &HANDLER),
        ("livenessProbe", &HANDLER),
        ("startupProbe", &HANDLER),
        (
            "lifecycle",
            &Object("", &[("postStart", &HANDLER), ("preStop", &HANDLER)]),
        ),
        ("securityContext", &CONTAINER_SECURITY),
    ],
);
const POD: Rule = Object(
    "affinity automountServiceAccountToken enableServiceLinks imagePullSecrets nodeSelector runtimeClassName
     terminationGracePeriodSeconds tolerations topologySpreadConstraints",
    &[
        ("containers", &List(&CONTAINER)),
        ("initContainers", &List(&CONTAINER)),
        (
            "volumes",
            &List(&Object(
                "name configMap downwardAPI emptyDir persistentVolumeClaim projected secret",
                &[],
            )),
        ),
        (
            "securityContext",
            &Object(
                "fsGroup runAsGroup runAsNonRoot runAsUser supplementalGroups",
                &[("seccompProfile", &SECCOMP)],
            ),
        ),
        // By name, so that it holds for a Gateway that is yet to be made too.
        (
            "serviceAccountName",
            &Only(
                |name| {
                    !name
                        .as_str()
                        .unwrap_or_default()
                        .split('-')
                        .any(|word| word == "portico")
                },
                "a name with the word portico is Portico's",
            ),
        ),
    ],
);

fn follow(rule: &Rule, value: &Value, path: &str) -> Result<(), String> {
    match (rule, value) {
        (Any, _) | (_, Value::Null) => Ok(()),
        (Only(holds, advice), _) => {
            if holds(value) {
                Ok(())
            } else {
                Err(format!("{path}: {advice}"))
            }
        }
        (List(rule), Value::Array(items)) => items
            .iter()
            .enumerate()
            .try_for_each(|(at, item)| follow(rule, item, &format!("{path}[{at}]"))),
        (Object(free, ruled), Value::Object(fields)) => fields.iter().try_for_each(|(name, field)| {
            let own = ruled.iter().find(|(known, _)| known == name).map(|(_, rule)| *rule);
            let rule = own.or(free.split_whitespace().any(|known| known == name).then_some(&Any));
            follow(
                rule.ok_or_else(|| format!("{path}.{name}: this field is not allowed"))?,
                field,
                &format!("{path}.{name}"),
            )
        }),
        _ => Err(format!("{path}: it has the wrong type")),
    }
}

pub(super) fn read(serving: &Serving) -> Result<PodSpec, String> {
    check(serving)?;
    pod_spec::decode(serving.template.clone().into()).map_err(|error| format!("template: {error}"))
}

fn check(serving: &Serving) -> Result<(), String> {
    // With a Gateway's labels, a pod would get that Gateway's traffic.
    let is_reserved = |key: &&String| {
        ["portico.dev/", "gateway.networking.k8s.io/"]
            .iter()
            .any(|ours| key.starts_with(ours))
            && *key != "portico.dev/mesh"
    };
    if let Some(key) = serving.labels.keys().find(is_reserved) {
        return Err(format!("labels: {key} is not allowed"));
    }
    if let Some(key) = serving
        .annotations
        .keys()
        .find(|key| key.contains("security.beta.kubernetes.io") || key.contains("security.alpha.kubernetes.io"))
    {
        return Err(format!("annotations: {key} is not allowed"));
    }
    follow(&POD, &Value::Object(serving.template.clone()), "template")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_known_to_be_safe_is_admitted() {
        let check = |serving: Value| check(&serde_json::from_value(serving).unwrap());
        let container = |fields: Value| json!({"containers": [fields]});
        let safe = container(
            json!({"name": "function", "args": ["a"], "securityContext": {"runAsUser": 1, "capabilities": {"drop": ["ALL"]}}}),
        );
        assert_eq!(
            check(json!({"template": safe, "labels": {"portico.dev/mesh": "disabled"}})),
            Ok(())
        );
        for (template, place) in [
            (json!({"hostNetwork": true}), "template.hostNetwork"),
            (json!({"serviceAccount": "edge-portico"}), "template.serviceAccount"),
            (
                json!({"serviceAccountName": "edge-portico"}),
                "template.serviceAccountName",
            ),
            (
                json!({"volumes": [{"name": "a", "hostPath": {"path": "/"}}]}),
                "template.volumes[0].hostPath",
            ),
            (json!({"securityContext": "x"}), "template.securityContext"),
            (
                json!({"initContainers": [{"securityContext": {"privileged": true}}]}),
                "privileged",
            ),
            (
                container(json!({"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}})),
                "add[0]",
            ),
            (container(json!({"ports": [{"hostPort": 80}]})), "hostPort"),
            (
                container(json!({"livenessProbe": {"httpGet": {"host": "a"}}})),
                "httpGet.host",
            ),
        ] {
            assert!(
                check(json!({"template": template})).is_err_and(|cause| cause.contains(place)),
                "{place}"
            );
        }
        assert!(check(json!({"labels": {"portico.dev/proxy": "edge-portico"}})).is_err());
    }
}
