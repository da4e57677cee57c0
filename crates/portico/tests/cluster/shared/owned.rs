//! The objects that are made for a Gateway.

use portico_testkit::manifests::*;
use serde_json::{Value, json};

use crate::{
    kubectl::text,
    space::{HTTP, Space},
};

const OBJECTS: [&str; 3] = [
    "serviceaccount/edge-portico",
    "service/edge-portico",
    "deployment/edge-portico",
];

#[tokio::test]
async fn our_fields_are_repaired_and_those_of_others_stay() {
    let space = Space::new("owned").await;
    let edge = gateway(
        HTTP,
        "infrastructure: {labels: {team: red, portico.dev/proxy: forged}, annotations: {note: hello}}",
    );
    space
        .apply(&[edge.replacen(
            "metadata: {",
            "metadata: {labels: {app.kubernetes.io/instance: argo}, ",
            1,
        )])
        .await;
    space.address().await;
    let is_marked =
        |metadata: &Value| metadata["labels"]["team"] == "red" && metadata["annotations"]["note"] == "hello";
    for name in OBJECTS
        .into_iter()
        .map(String::from)
        .chain([format!("pod/{}", space.proxies(1).await[0].name)])
    {
        let metadata = &space.get(&name).await["metadata"];
        assert!(
            is_marked(metadata) && metadata["labels"]["portico.dev/proxy"] == "edge-portico",
            "{metadata}"
        );
        assert!(metadata["labels"]["app.kubernetes.io/instance"].is_null());
    }

    space.kubectl("scale deployment/edge-portico --replicas=0").await;
    space.kubectl("rollout restart deployment/edge-portico").await;
    space
        .kubectl("set image deployment/edge-portico proxy=localhost/wrong:1")
        .await;
    space
        .patch(
            "service/edge-portico",
            json!({"metadata": {"annotations": {"theirs": "kept"}}, "spec": {"selector": {"extra": "label"}}}),
        )
        .await;
    space.kubectl("delete serviceaccount/edge-portico").await;
    space.apply(&[gateway(HTTP, "")]).await;
    for name in OBJECTS {
        space
            .until(name, |object| {
                object["metadata"]["labels"]["team"].is_null() && object["metadata"]["annotations"]["note"].is_null()
            })
            .await;
    }
    let deployment = &space
        .until(OBJECTS[2], |object| {
            object["spec"]["template"]["spec"]["containers"][0]["image"] == "localhost/portico:dev"
        })
        .await["spec"];
    let annotations = deployment["template"]["metadata"]["annotations"].as_object().unwrap();
    assert_eq!(
        (&deployment["replicas"], annotations.keys().collect::<Vec<_>>()),
        (&0.into(), vec![&"kubectl.kubernetes.io/restartedAt".into()])
    );
    let service = space
        .until(OBJECTS[1], |service| service["spec"]["selector"]["extra"].is_null())
        .await;
    assert_eq!(service["metadata"]["annotations"]["theirs"], "kept");

    space
        .patch("gateway/edge", json!({"spec": {"gatewayClassName": "someone-else"}}))
        .await;
    space
        .until("gateway/edge", |gateway| {
            let programmed = crate::kubectl::condition(gateway, "Programmed");
            programmed != "True/Programmed" && gateway["status"]["addresses"][0].is_null()
        })
        .await;
    space.until_gone(&OBJECTS.join(" ")).await;
}

#[tokio::test]
async fn an_object_of_someone_else_is_never_taken_over() {
    let space = Space::new("taken").await;
    space
        .apply(&[object("v1", "Service", "edge-portico", "spec: {ports: [{port: 1}]}")])
        .await;
    let theirs = space.get(OBJECTS[1]).await;
    space.apply(&[gateway(HTTP, "")]).await;
    space.until_event("NoResources", "belongs to someone else").await;
    assert_eq!(space.get(OBJECTS[1]).await, theirs);
    space.kubectl("delete service/edge-portico").await;
    space.address().await;
    space.kubectl("delete gateway/edge").await;
    space.until_gone(&OBJECTS.join(" ")).await;
}

#[tokio::test]
async fn any_gateway_name_will_do() {
    let space = Space::new("names").await;
    let name = format!("1.{}", "long-name.".repeat(20) + "x");
    space.apply(&[gateway(HTTP, "").replace("\"edge\"", &name)]).await;
    space
        .until_condition(&format!("gateway/{name}"), "Programmed", "True/Programmed")
        .await;
    assert!(text(&space.get("services").await["items"][0]["metadata"]["name"]).starts_with("long-name-"));
}
