//! File mode's validation against the real API server's.

use portico_api::{Kind, Object};
use serde_json::{Value, json};

use crate::{
    kubectl::{items, run, text, try_run},
    portico::BINARY,
};

#[tokio::test]
async fn check_refuses_the_upstream_examples_that_the_api_server_refuses() {
    let root = std::env::var("GATEWAY_API").unwrap();
    let files = try_run(
        "find",
        &[
            &format!("{root}/examples"),
            &format!("{root}/hack/invalid-examples"),
            "-name",
            "*.yaml",
        ],
        "",
    )
    .await
    .unwrap();
    let mut refused = 0;
    for file in files.lines() {
        let verdict = loop {
            let verdict = try_run("kubectl create --dry-run=server -f", &[file], "").await;
            let errors = verdict.err().unwrap_or_default();
            match errors
                .split_once("(NotFound)")
                .and_then(|(_, rest)| rest.split_once("namespaces \""))
            {
                Some((_, rest)) => {
                    drop(run(&format!("kubectl create namespace {}", rest.split('"').next().unwrap())).await)
                }
                None => {
                    break errors
                        .lines()
                        .find(|line| !line.contains("AlreadyExists") && !line.starts_with("Warning"))
                        .map(String::from);
                }
            }
        };
        let output = tokio::process::Command::new(BINARY)
            .args(["check", file])
            .output()
            .await
            .unwrap();
        assert_eq!(
            output.status.code() == Some(2),
            verdict.is_some(),
            "{file}: {verdict:?} {}",
            String::from_utf8_lossy(&output.stderr)
        );
        refused += usize::from(verdict.is_some());
    }
    assert!(
        refused >= 30 && files.lines().count() - refused >= 80,
        "{refused} refused"
    );
}

/// A value that has every field of the schema, and its first choice wherever there is one.
fn everything(schema: &Value) -> Value {
    match (text(&schema["type"]), schema["properties"].as_object()) {
        (_, Some(fields)) => fields
            .iter()
            .filter(|(_, field)| field["x-kubernetes-validations"][0]["rule"] != "false")
            .map(|(name, field)| (name.clone(), everything(field)))
            .collect(),
        ("array", _) if schema["items"]["enum"].is_array() => schema["items"]["enum"].clone(),
        ("array", _) => json!([everything(&schema["items"])]),
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        ("object", _) => json!({}),
        ("integer", _) => json!(1),
        ("boolean", _) => json!(true),
        _ => json!("a"),
    }
}

/// A field that the controller does not know would close its owner.
#[tokio::test]
async fn the_controller_knows_every_field_of_gateway_api() {
    let mut kinds = 0;
    for kind in Kind::ALL {
        if !kind.group().starts_with("gateway.networking.") {
            continue;
        }
        let crd = run(&format!("kubectl get crd {}.{} -o json", kind.plural(), kind.group())).await;
        let crd: Value = serde_json::from_str(&crd).unwrap();
        for version in items(&crd["spec"]["versions"]) {
            let spec = everything(&version["schema"]["openAPIV3Schema"]["properties"]["spec"]);
            let decoded = format!(
                "{:?}",
                Object::decode(kind, &json!({"metadata": {}, "spec": spec})).unwrap()
            );
            assert!(!decoded.contains("UnknownField"), "{decoded}");
        }
        kinds += 1;
    }
    assert!(kinds >= 14, "{kinds}");
}

#[tokio::test]
async fn check_knows_every_field_of_the_crds_and_its_type() {
    let crds: Value = serde_json::from_str(&run("kubectl get crds -o json").await).unwrap();
    let mut versions = 0;
    for crd in items(&crds["items"])
        .iter()
        .map(|crd| &crd["spec"])
        .filter(|crd| text(&crd["group"]).starts_with("gateway.networking.") || crd["group"] == "portico.dev")
    {
        for version in items(&crd["versions"])
            .iter()
            .filter(|version| version["served"] == true)
        {
            let spec = everything(&version["schema"]["openAPIV3Schema"]["properties"]["spec"]);
            let api_version = format!("{}/{}", text(&crd["group"]), text(&version["name"]));
            let object = json!({"apiVersion": api_version, "kind": crd["names"]["kind"], "metadata": {"name": "a"}, "spec": spec});
            let errors = try_run("env", &[BINARY, "check", "-"], &object.to_string())
                .await
                .err()
                .unwrap_or_default();
            assert!(
                !["unknown", "expected ", "not served", "not one of"]
                    .iter()
                    .any(|words| errors.contains(words)),
                "{api_version}: {errors}"
            );
            versions += 1;
        }
    }
    assert!(versions >= 20, "{versions}");
}
