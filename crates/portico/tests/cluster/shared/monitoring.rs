//! The chart's PodMonitor, alerts and dashboard, against the metrics that pods really serve.

use portico_testkit::surface::{Surface, hold_to_releases, metrics};
use serde_json::{Value, json};

use crate::{
    kubectl::{items, run, text, try_run},
    portico::{fetch, in_project, leader},
    space::Space,
};

#[tokio::test]
async fn every_metric_that_the_chart_names_exists() {
    let (space, _) = Space::serving("monitoring", 1).await;
    let pods = [
        (leader().await, "portico-system"),
        (space.proxies(1).await.remove(0), &*space.0),
    ];
    let mut served = Surface::new();
    let values = "--set=monitoring.podMonitor.enabled=true,monitoring.alerts.enabled=true,monitoring.dashboard.enabled=true,monitoring.labels.a=b";
    let rendered = try_run(
        &format!("helm template --show-only=templates/monitoring.yaml {values}"),
        &[&in_project("charts/portico")],
        "",
    )
    .await
    .unwrap();
    let objects = serde_saphyr::from_multiple::<Value>(&rendered).unwrap();
    let [monitor, alerts, map] = ["PodMonitor", "PrometheusRule", "ConfigMap"]
        .map(|kind| objects.iter().find(|object| object["kind"] == kind).unwrap());
    for (pod, namespace) in pods {
        let found: Value =
            serde_json::from_str(&run(&format!("kubectl -n {namespace} get pod {} -o json", pod.name)).await).unwrap();
        let selector = &monitor["spec"]["selector"]["matchExpressions"][0];
        let endpoint = &monitor["spec"]["podMetricsEndpoints"][0];
        assert!(items(&selector["values"]).contains(&found["metadata"]["labels"][text(&selector["key"])]));
        let port = items(&found["spec"]["containers"][0]["ports"])
            .iter()
            .find(|port| port["name"] == endpoint["port"])
            .unwrap();
        served.extend(metrics(
            &fetch(
                (pod.ip, port["containerPort"].as_u64().unwrap() as u16).into(),
                "/metrics",
            )
            .await
            .unwrap()
            .1,
        ));
    }
    // Whether it has series depends on the other tests' tenants.
    served.retain(|line| !line.starts_with("portico_controller_certificate_expiry"));
    hold_to_releases("metrics.txt", &served);

    let dashboard: Value = serde_json::from_str(text(&map["data"]["portico.json"])).unwrap();
    let queries = items(&dashboard["panels"])
        .iter()
        .flat_map(|panel| items(&panel["targets"]));
    let queries: Value = queries
        .map(|target| json!({"record": "panel", "expr": text(&target["expr"]).replace("$__rate_interval", "5m")}))
        .collect();
    let rules = json!({"groups": [alerts["spec"]["groups"][0], {"name": "dashboard", "rules": queries}]}).to_string();
    try_run("promtool check rules --lint=none /dev/stdin", &[], &rules)
        .await
        .unwrap();
    let all = format!("{rules}{dashboard}");
    let named: Surface = all
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("portico_"))
        .map(String::from)
        .collect();
    let exists = |name: &&String| {
        served
            .iter()
            .any(|line| line.split(' ').next() == Some(name) || *line == format!("TYPE {name} gauge"))
    };
    assert_eq!(
        (named.len() > 12, named.iter().find(|name| !exists(name))),
        (true, None)
    );
}
