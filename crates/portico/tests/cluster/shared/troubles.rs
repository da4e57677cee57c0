//! When users get errors, `status` and `wait` say why.

use portico_testkit::manifests::*;
use serde_json::json;

use crate::{
    portico::fetch,
    space::{Space, answers, app, parameters},
};

#[tokio::test]
async fn status_names_the_cause_of_each_break() {
    let (space, address) = Space::serving("troubles", 1).await;
    let point_at = async |app: &str, port| {
        let spec = json!({"selector": {"app": app}, "ports": [{"port": 80, "targetPort": port}]});
        space.patch("service/web", json!({"spec": spec})).await;
    };
    point_at("web", json!(8089)).await;
    answers(address, "503").await;
    space.until_status_says(":8089: ").await;
    point_at("web", json!("htp")).await;
    space
        .until_status_says("none of its pods has a container port with the name")
        .await;
    point_at("wbe", json!(8080)).await;
    space.until_status_says("its selector matches no running pod").await;

    space
        .apply(&[parameters("deployment: {nodeSelector: {disk: none}}")])
        .await;
    space.until_status_says("it cannot be scheduled").await;
}

#[tokio::test]
async fn a_context_chooses_the_cluster() {
    let space = Space::new("context").await;
    space.apply(&[app("web")]).await;
    let current = space.kubectl("config current-context").await;
    let (has_read, printed) = space.tool(&format!("status --context {current}")).await;
    assert!(has_read && printed.contains(&format!("{}/app", space.0)), "{printed}");
    let (has_read, printed) = space.tool("status --context elsewhere").await;
    assert!(!has_read && printed.contains("elsewhere"), "{printed}");
}

#[tokio::test]
async fn a_route_that_fails_its_requests_is_live_with_a_warning_and_fails_a_strict_wait() {
    let (space, address) = Space::serving("strict", 1).await;
    let is_warned_of = async |cause: &str| {
        answers(address, "500").await;
        space.until_status_says(cause).await;
        let (is_live, printed) = space.tool("wait httproute/app").await;
        assert!(
            is_live && printed.contains("warning: ") && printed.contains(cause),
            "{printed}"
        );
        let (is_working, printed) = space.tool("wait httproute/app --strict --timeout=1s").await;
        assert!(!is_working && printed.contains(cause), "{printed}");
    };
    space.apply(&[app("gone")]).await;
    is_warned_of("/gone does not exist").await;

    let login = policy(
        "FilterPolicy",
        "login",
        "HTTPRoute/app",
        "basicAuth: {secretRef: {name: users}}",
    );
    space.apply(&[login, app("web")]).await;
    is_warned_of("portico.dev/PoliciesValid=False").await;

    space.kubectl("delete filterpolicy/login").await;
    let (is_working, printed) = space.tool("wait httproute/app --strict").await;
    assert!(is_working && !printed.contains("warning"), "{printed}");
    assert_eq!(fetch(address, "/").await.unwrap().0, "web");
}
