//! GRPCRoute, with tonic on both sides.

use portico_testkit::{backend::Backend, grpc::Client, manifests::*, raw};

use crate::harness::Portico;

#[tokio::test]
async fn calls_are_matched_by_service_and_method() {
    let all = [
        Backend::start("service").await,
        Backend::start("method").await,
        Backend::start("pattern").await,
    ];
    let rule = |method: &str, service| {
        format!(
            "{{name: {service}, matches: [{{method: {{{method}}}}}], {}}}",
            to(service)
        )
    };
    let rules = [
        rule("service: test.Cart", "service"),
        rule("service: test.Cart, method: Add", "method"),
        rule(
            "type: RegularExpression, service: 'test[.]V[0-9]', method: 'Get.*'",
            "pattern",
        ),
        rule("service: test.Missing", "missing"),
        rule("service: test.Down", "down"),
    ];
    let (dead, _socket) = raw::refusing();
    let services = [
        ("service", all[0].address),
        ("method", all[1].address),
        ("pattern", all[2].address),
        ("down", dead),
    ];
    let portico = Portico::http(&[
        route("GRPCRoute", "app", &format!("rules: [{}]", rules.join(", "))),
        services.map(|(name, address)| service(name, &[address])).concat(),
    ])
    .await;
    let mut client = Client::connect(portico.address).await;
    for (method, expected) in [
        ("/test.Cart/List", "service:hi"),
        ("/test.Cart/Add", "method:hi"),
        ("/test.V2/GetAll", "pattern:hi"),
        ("/test.V2/Put", "Unimplemented no_route"),
        ("/test.Carts/List", "Unimplemented no_route"),
        ("/test.Missing/Any", "Unavailable invalid_rule_or_backend"),
        ("/test.Down/Any", "Unavailable connect_failed"),
    ] {
        assert_eq!(client.call(method, &["hi"]).await, [expected]);
    }
    assert_eq!(portico.client().await.outcome("/test.Cart/List").await, "404");
}

#[tokio::test]
async fn a_client_sees_what_it_would_see_directly() {
    let web = Backend::start("web").await;
    let copy = Backend::start("copy").await;
    let services = [("web", &web), ("copy", &copy)]
        .map(|(name, backend)| service_with(name, "appProtocol: kubernetes.io/h2c", &[backend.address]))
        .concat();
    let mirrored = format!(
        "filters: [{{type: RequestMirror, requestMirror: {{backendRef: {{name: copy, port: 80}}}}}}], {}",
        to("web")
    );
    for app in [
        route("GRPCRoute", "app", &format!("rules: [{{{}}}]", to("web"))),
        route("GRPCRoute", "app", &format!("rules: [{{{mirrored}}}]")),
        http_route("app", &format!("{{retry: {{codes: [503]}}, {mirrored}}}")),
    ] {
        let portico = Portico::http(&[app, services.clone()]).await;
        let mut direct = Client::connect(web.address).await;
        let mut proxied = Client::connect(portico.address).await;
        let large = "x".repeat(2 << 20);
        for (method, texts) in [
            ("Refuse", &["a"][..]),
            ("Refuse", &[&large]),
            ("Echo", &["a", "b"]),
            ("Echo", &["fail"]),
            ("Echo", &[]),
            ("Echo", &[&large]),
        ] {
            let method = format!("/test.Echo/{method}");
            assert!(
                proxied.call(&method, texts).await == direct.call(&method, texts).await,
                "{method} {}",
                texts.len()
            );
        }
        let mut call = proxied.open("/test.Echo/Echo").await;
        assert!(call.is_open().await && call.is_open().await);
        assert_eq!(call.finish_with("fail").await, "Aborted asked to fail details");
    }
    assert!(copy.hits() > 0);
}

#[tokio::test]
async fn calls_go_on_while_a_backend_leaves() {
    let leaving = Backend::start("leaving").await;
    let staying = Backend::start("staying").await;
    let portico = Portico::http(&[
        route("GRPCRoute", "app", &format!("rules: [{{{}}}]", to("web"))),
        service("web", &[leaving.address, staying.address]),
    ])
    .await;
    let client = Client::connect(portico.address).await;
    let mut leaving = Some(leaving);
    for round in 0..30 {
        let calls =
            futures::future::join_all((0..8).map(async |_| client.clone().call("/test.Echo/Echo", &["hi"]).await));
        let (answers, _) = tokio::join!(
            calls,
            futures::future::OptionFuture::from(leaving.take_if(|_| round == 10).map(Backend::stop))
        );
        assert!(answers.iter().all(|answer| answer[0].ends_with(":hi")), "{answers:?}");
    }
}
