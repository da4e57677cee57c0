//! XTelemetryPolicy.

use portico_testkit::{backend::Backend, client::get, manifests::*};
use serde_json::json;

use crate::{
    harness::{Portico, app, http2_service},
    otlp_receiver::Receiver,
};

fn tracing(fields: &str) -> String {
    let target = "targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: edge}]";
    experimental(
        "XTelemetryPolicy",
        "traces",
        &format!("{target}, tracing: {{{fields}}}"),
    )
}

#[tokio::test]
async fn the_provider_gets_its_headers_and_a_mistake_only_turns_tracing_off() {
    let web = Backend::start("web").await;
    let collector = Backend::start("collector").await;
    let rest = app(&[web.address]) + &service("collector", &[collector.address]);
    let provider = "mode: Enabled, provider: {backendRef: {name: collector, port: 80},
        headers: [{name: x-api-key, value: sesame}]}";
    let mut portico = Portico::http(&[rest.clone(), tracing(provider)]).await;
    let seen = portico.client().await.send(get("/")).await.seen();
    assert!(seen.headers["traceparent"].ends_with("-01"));
    let export = collector.last().await;
    assert_eq!(
        [&*export.target, &*export.headers["x-api-key"]],
        ["/v1/traces", "sesame"]
    );
    assert!(!portico.admin("/config").await.contains("sesame"));

    let leaking = "attributes: [{name: login, sourceType: Header, headerName: authorization}]";
    portico
        .edit_http(&[rest, tracing(&format!("{provider}, {leaking}"))])
        .await;
    portico.has_said("holds credentials").await;
    let seen = portico.client().await.send(get("/")).await.seen();
    assert!(!seen.headers.contains_key("traceparent"));
}

#[tokio::test]
#[ignore = "needs the receiver in tests/otlp"]
async fn the_collectors_grpc_receiver_gets_the_names_and_attributes() {
    let web = Backend::start("web").await;
    let mut receiver = Receiver::start("grpc").await;

    let settings = "mode: Enabled, provider: {backendRef: {name: collector, port: 80}}, serviceName: shop, spanName: in,
        attributes: [{name: zone, sourceType: Literal, literalValue: a}, {name: plan, sourceType: Header, headerName: x-plan}]";
    let portico = Portico::http(&[
        app(&[web.address]),
        http2_service("collector", receiver.address),
        tracing(settings),
    ])
    .await;
    portico.client().await.send(get("/").header("x-plan", "gold")).await;
    let span = receiver.next_span().await;
    let fields = json!([
        span["resource"]["service.name"],
        span["name"],
        span["attributes"]["zone"],
        span["attributes"]["plan"]
    ]);
    assert_eq!(fields, json!(["shop", "in", "a", "gold"]));
}
