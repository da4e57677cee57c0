//! FilterPolicy: `headers`.

use portico_testkit::{backend::Backend, client::get, manifests::*};

use crate::harness::{Portico, by_path, on_route};

#[tokio::test]
async fn a_gateways_headers_are_on_every_reply_and_a_route_may_change_them() {
    let web = Backend::start("web").await;
    let headers = "headers: {request: {set: [{name: x-edge, value: one}], remove: [x-debug]},
                   response: {set: [{name: x-frame-options, value: DENY}], remove: [x-powered-by]}}";
    let redirect =
        "{matches: [{path: {value: /old}}], filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]}";
    let mut manifests = vec![
        policy("FilterPolicy", "edge", "Gateway/edge", headers),
        http_route("old", redirect),
    ];
    for name in ["web", "framed", "closed", "broken"] {
        manifests.push(by_path(name, "") + &service(name, &[web.address]));
    }
    manifests.extend([
        by_path("empty", "") + &service("empty", &[]),
        on_route(
            "framed",
            "headers: {response: {set: [{name: x-frame-options, value: SAMEORIGIN}]}}",
        ),
        on_route("closed", "authorization: {rules: []}"),
        on_route("broken", "apiKey: {secretRef: {name: absent}}"),
    ]);
    let mut portico = Portico::http(&[]).await;
    portico.edit_http(&manifests).await;
    let mut client = portico.client().await;
    for (path, status) in [
        ("/web", 200),
        ("/old", 302),
        ("/closed", 403),
        ("/nowhere", 404),
        ("/broken", 500),
        ("/empty", 503),
    ] {
        let reply = client.send(get(path)).await;
        assert_eq!((reply.status, reply.header("x-frame-options")), (status, "DENY"));
    }
    let request = get("/framed").header("x-edge", "forged").header("x-debug", 1);
    let reply = client.send(request.header("x-respond", "x-powered-by=php")).await;
    assert_eq!(
        [reply.header("x-frame-options"), reply.header("x-powered-by")],
        ["SAMEORIGIN", ""]
    );
    let seen = reply.seen();
    assert_eq!((&*seen.headers["x-edge"], seen.headers.get("x-debug")), ("one", None));
}
