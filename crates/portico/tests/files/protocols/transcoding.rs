//! `grpcTranscoding`, with tonic behind it. The mapping's own tests are in `portico-transcode`.

use http::request::Builder;
use http_body_util::BodyExt;
use portico_testkit::{
    backend::Backend,
    client::{Body, Client, Reply, get, request, streamed},
    grpc,
    guide::Guide,
    http2,
    library::{self, DESCRIPTORS, config_map},
    manifests::*,
    raw, soon,
};
use serde_json::{Value, json};

use crate::harness::{HTTP, Portico, app, by_path, http2_app, on_files, on_route};

const STORED: &str = "descriptorSetRef: {name: protos}";

fn transcoding(fields: &str) -> String {
    format!("grpcTranscoding: {{{fields}}}")
}

async fn start(backend: &Backend, fields: &str) -> Portico {
    Portico::http(&[
        app(&[backend.address]),
        on_route("app", &transcoding(fields)),
        config_map(&DESCRIPTORS),
    ])
    .await
}

fn json_of(reply: &Reply) -> (u16, Value) {
    assert_eq!(reply.header("content-type"), "application/json", "{reply:?}");
    (reply.status, serde_json::from_slice(&reply.body).unwrap())
}

fn own_error(code: u32, reason: &str) -> Value {
    json!({"code": code, "message": reason, "details": []})
}

fn post(target: &str) -> Builder {
    request("POST", target)
}

#[tokio::test]
async fn json_reaches_a_method_with_descriptors_from_a_config_map_or_from_reflection() {
    let backend = Backend::start("web").await;
    for source in [STORED, "reflection: {}"] {
        let portico = start(&backend, source).await;
        for is_http2 in [false, true] {
            let mut client = Client::connect(portico.address, is_http2).await.unwrap();
            let reply = client
                .send(get("/v1/shelves/3/books/Emma?tags=a&tags=b").header("x-note", "hello"))
                .await;
            assert_eq!(
                json_of(&reply),
                (200, json!({"title": "Emma", "shelf": 3, "tags": ["a", "b"]}))
            );
            let headers = ["x-method", "x-got-x-note", "x-last", "grpc-status"].map(|name| reply.header(name));
            assert_eq!(headers, ["/library.Books/Get", "hello", "word", ""]);

            let reply = client
                .send_body(post("/library.Books/Plain"), r#"{"serial_number": 7}"#)
                .await;
            assert_eq!(json_of(&reply), (200, json!({"serialNumber": "7"})));
            let reply = client.send(request("HEAD", "/v1/books?title=a")).await;
            assert_eq!(
                (reply.status, reply.header("content-length"), reply.body.len()),
                (200, "13", 0)
            );
            let cover = request("PUT", "/v1/cover").header("content-type", "image/png");
            let reply = client.send_body(cover, &b"\x89PNG"[..]).await;
            assert_eq!(
                (reply.header("content-type"), &reply.body[..]),
                ("image/png", &b"\x89PNG"[..])
            );
        }
    }
}

#[tokio::test]
async fn a_status_becomes_one_of_http_with_its_message_and_details() {
    let backend = Backend::start("web").await;
    let portico = start(&backend, STORED).await;
    let mut client = portico.client().await;
    let detail = json!({"@type": "type.googleapis.com/google.rpc.ResourceInfo", "resourceType": "book", "resourceName": "Ulysses"});
    let status = |code| json!({"code": code, "message": "100% gone: é", "details": [detail]});
    for (target, replies, code, expected) in [
        ("/v1/books", 0, 5, 404),
        ("/v1/books", 1, 9, 400),
        ("/v1/books", 0, 16, 401),
        ("/v1/watch", 0, 5, 404),
    ] {
        let reply = client
            .send(get(target).header("x-repeat", replies).header("x-fail", code))
            .await;
        assert_eq!(json_of(&reply), (expected, status(code)));
        assert_eq!(reply.header("x-last"), "word");
    }
    let reply = client
        .send(get("/v1/watch?shelf=1").header("x-repeat", 2).header("x-fail", 10))
        .await;
    assert_eq!(
        (reply.status, reply.header("content-type")),
        (200, "application/x-ndjson")
    );
    let lines = str::from_utf8(&reply.body).unwrap().lines();
    let lines: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        lines,
        [json!({"shelf": 1}), json!({"shelf": 1}), json!({"error": status(10)})]
    );

    let empty = client.send(get("/v1/watch").header("x-repeat", 0)).await;
    assert_eq!((empty.status, empty.body.len()), (200, 0));
    for replies in [0, 2] {
        let reply = client.send(get("/v1/books").header("x-repeat", replies)).await;
        assert_eq!(json_of(&reply), (502, own_error(13, "invalid_response")));
    }
}

#[tokio::test]
async fn each_reply_of_a_stream_is_sent_when_it_comes_and_a_deadline_ends_it_with_a_line() {
    let backend = Backend::start("web").await;
    let portico = start(&backend, STORED).await;
    let mut client = Client::http2(portico.address).await;
    let endless = client.start(get("/v1/watch?title=a").header("x-hang", 1), Body::empty());
    let mut body = soon(endless).await.unwrap().into_body();
    assert_eq!(
        soon(body.frame()).await.unwrap().unwrap().into_data().unwrap(),
        "{\"title\":\"a\"}\n"
    );

    let reply = client
        .send(get("/v1/watch").header("x-hang", 1).header("grpc-timeout", "2S"))
        .await;
    assert_eq!(
        reply.body,
        "{}\n{\"error\":{\"code\":4,\"message\":\"request_timeout\",\"details\":[]}}\n"
    );
    let reply = client
        .send(get("/v1/books").header("x-hang", 1).header("grpc-timeout", "50m"))
        .await;
    assert_eq!(json_of(&reply), (504, own_error(4, "request_timeout")));
    assert_eq!(portico.metric(r#"errors_total{reason="request_timeout"}"#).await, 2);

    let reply = client
        .send_body(post("/v1/import"), "{\"shelf\": 1}\r\n{\"shelf\": 2} {}")
        .await;
    assert_eq!(reply.body, "{\"shelf\":1}\n{\"shelf\":2}\n{}\n");
}

#[tokio::test]
async fn the_backend_is_told_the_sooner_deadline_and_dubbos_group() {
    let backend = Backend::start("web").await;
    let portico = Portico::http(&[
        http_route("app", &format!("{{timeouts: {{request: 100s}}, {}}}", to("web"))),
        crate::harness::http2_service("web", backend.address),
        on_route("app", &transcoding(&format!("{STORED}, dubbo: {{group: east}}"))),
        config_map(&DESCRIPTORS),
    ])
    .await;
    let mut client = portico.client().await;
    for (own, most) in [("1H", 100_000), ("60S", 60_000)] {
        let asked = get("/v1/books").header("grpc-timeout", own);
        let reply = client
            .send(
                asked
                    .header("tri-service-group", "west")
                    .header("tri-service-version", "9"),
            )
            .await;
        let millis: u32 = reply
            .header("x-got-grpc-timeout")
            .trim_end_matches('m')
            .parse()
            .unwrap();
        assert!((most - 30_000..=most).contains(&millis), "{millis}");
        assert_eq!(reply.header("x-got-tri-service-group"), "east");
        assert_eq!(reply.header("x-got-tri-service-version"), "");
    }
    assert_eq!(
        client.send(get("/v1/books").header("grpc-timeout", "5s")).await.status,
        400
    );
    let mut native = grpc::Client::connect(portico.address).await;
    let metadata = native.describe(http::HeaderMap::new()).await.unwrap();
    assert!(metadata.contains(&"tri-service-group:east".into()), "{metadata:?}");
}

#[tokio::test]
async fn a_bad_request_is_refused_before_the_backend_hears_of_it() {
    let backend = Backend::start("web").await;
    let portico = start(&backend, &format!("{STORED}, maxMessageBytes: 64Ki")).await;
    let mut client = Client::http2(portico.address).await;
    let reply = client
        .send_body(post("/v1/shelves/1/books"), r#"{"editors": [{}, {"age": -1}]}"#)
        .await;
    let (status, body) = json_of(&reply);
    assert_eq!(
        (status, &body["details"][0]["fieldViolations"][0]["field"]),
        (400, &json!("editors[1].age"))
    );
    for opening in [r#"{"sequel":"#, r#"{"notes":{"a":"#] {
        assert_eq!(
            client
                .send_body(post("/library.Books/Plain"), opening.repeat(4000))
                .await
                .status,
            400
        );
    }
    assert_eq!(
        json_of(&client.send(get("/v2")).await),
        (404, own_error(5, "no_grpc_method"))
    );
    let reply = client.send(request("DELETE", "/v1/books")).await;
    assert_eq!((reply.status, reply.header("allow")), (405, "GET, HEAD"));
    let zipped = post("/library.Books/Plain").header("content-encoding", "gzip");
    assert_eq!(client.send_body(zipped, "{}").await.status, 400);

    // Neither body ever ends.
    let head = "POST /library.Books/Plain HTTP/1.1\r\nHost: a\r\nContent-Length: 70000\r\n\r\n";
    let mut socket = raw::send(portico.address, head).await;
    assert!(
        soon(raw::read_head(&mut socket))
            .await
            .unwrap()
            .starts_with("HTTP/1.1 413")
    );
    let (mut sender, body) = streamed();
    sender.send_data(vec![b' '; 70_000].into()).await.unwrap();
    let reply = client.try_send(post("/library.Books/Plain"), body).await.unwrap();
    assert_eq!(json_of(&reply), (413, own_error(8, "body_too_large")));
    assert_eq!(backend.hits(), 0);
    assert_eq!(portico.metric(r#"errors_total{reason="invalid_message"}"#).await, 4);
}

#[tokio::test]
async fn a_reply_that_cannot_be_converted_gives_502_and_a_warning() {
    let backend = http2::Scripted::start().await;
    let manifests = [
        http2_app(backend.address),
        on_route("app", &transcoding(STORED)),
        config_map(&DESCRIPTORS),
    ];
    let mut portico = Portico::http(&manifests).await;
    let mut client = portico.client().await;
    for (content_type, body) in [
        ("application/grpc", &b"\0\xff\xff\xff\xff"[..]),
        ("application/grpc", b"\x01\0\0\0\0"),
        ("application/grpc", b"\0\0\0\0\x01\xff"),
        ("application/grpc", b"\0\0\0\0\x02a"),
        ("text/html", b"<h1>"),
    ] {
        let answering = async {
            let head = http::Response::builder()
                .header("content-type", content_type)
                .body(())
                .unwrap();
            let mut sender = backend.accept().await.respond.send_response(head, false).unwrap();
            sender.send_data(body.into(), true).unwrap();
        };
        let ((), reply) = tokio::join!(answering, client.send(get("/v1/books")));
        assert_eq!(json_of(&reply), (502, own_error(13, "invalid_response")));
    }
    portico
        .has_said("/library.Books/Get: it is longer than maxMessageBytes")
        .await;
}

#[tokio::test]
async fn no_other_path_leads_round_a_guarded_one() {
    let backend = Backend::start("web").await;
    let common = policy("FilterPolicy", "json", "Gateway/edge", &transcoding(STORED))
        + &config_map(&DESCRIPTORS)
        + &service("web", &[backend.address]);
    let deny = "authorization: {rules: []}";
    let mut portico = Portico::http(&[
        common.clone(),
        http_route("app", &format!("{{{}}}", to("web"))),
        by_path("admin", "") + &service("admin", &[backend.address]) + &on_route("admin", deny),
    ])
    .await;
    let mut client = portico.client().await;
    let burn = || request("DELETE", "/admin/books/Emma");
    assert_eq!(
        json_of(&client.send(burn()).await),
        (403, own_error(7, "denied_by_policy"))
    );
    for target in ["/library.Admin/Burn", "/library%2EAdmin/Burn", "//library.Admin/Burn"] {
        assert_eq!(client.send(post(target)).await.status, 404, "{target}");
    }

    let admin = format!(
        "rules: [{{matches: [{{method: {{service: library.Admin}}}}], {}}}]",
        to("web")
    );
    portico
        .edit_http(&[
            common,
            route("GRPCRoute", "all", &format!("rules: [{{{}}}]", to("web"))),
            route("GRPCRoute", "admin", &admin) + &policy("FilterPolicy", "admin", "GRPCRoute/admin", deny),
        ])
        .await;
    assert_eq!(client.send(burn()).await.status, 404);
    assert_eq!(client.send(post("/library.Admin/Burn")).await.status, 403);
    assert_eq!(backend.hits(), 0);
    for allowed in [get("/v1/books"), post("/library.Books/Get")] {
        assert_eq!(client.send(allowed).await.header("x-method"), "/library.Books/Get");
    }
}

#[tokio::test]
async fn the_other_filters_see_the_clients_request_and_its_json() {
    let backend = Backend::start("web").await;
    let rewrite =
        "filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /v1}}}]";
    let fields = transcoding(&format!(
        "{STORED}, useProtoNames: true, includeDefaults: true, ignoreUnknownFields: true"
    ));
    let others = "compression: {minBytes: 1}, errorPages: [{codes: [4xx], body: sorry}]";
    let portico = Portico::http(&[
        by_path("api", rewrite) + &service("api", &[backend.address]),
        on_route("api", &format!("{fields}, {others}")),
        config_map(&DESCRIPTORS),
    ])
    .await;
    let mut client = portico.client().await;
    assert_eq!(json_of(&client.send(get("/api/books?_=1")).await).1["is_lent"], false);
    assert_eq!(json_of(&client.send(get("/api/books?shelf=x")).await).0, 400);
    let reply = client.send(get("/api/books").header("accept-encoding", "gzip")).await;
    assert_eq!(reply.header("content-encoding"), "gzip");
}

#[tokio::test]
async fn a_backend_without_reflection_gives_503_and_a_warning() {
    let backend = http2::Scripted::start().await;
    let mut portico = Portico::http(&[
        http2_app(backend.address),
        on_route("app", &transcoding("reflection: {}")),
    ])
    .await;
    let answering = async {
        for _version in 0..2 {
            let head = http::Response::builder().header("grpc-status", 12).body(()).unwrap();
            backend.accept().await.respond.send_response(head, true).unwrap();
        }
    };
    let mut client = portico.client().await;
    let ((), reply) = tokio::join!(answering, client.send(get("/v1/books")));
    assert_eq!(json_of(&reply), (503, own_error(14, "reflection_failed")));
    portico.has_said("does not have reflection turned on").await;
}

#[tokio::test]
async fn a_bad_descriptor_set_makes_only_its_policy_invalid() {
    let backend = Backend::start("web").await;
    let manifests = |fields: &str, set: &[u8]| {
        [
            gateway(HTTP, ""),
            app(&[backend.address]),
            by_path("v1", "") + &service("v1", &[backend.address]) + &on_route("v1", &transcoding(fields)),
            config_map(set),
        ]
    };
    let named = format!("{STORED}, services: [Books]");
    for (fields, set, cause) in [
        (STORED, library::SOURCE.as_bytes(), "it is not a descriptor set"),
        (STORED, &library::compile(library::SOURCE, false), "--include_imports"),
        (
            &named,
            &DESCRIPTORS,
            "no service Books, only [library.Books, library.Admin]",
        ),
        ("", &DESCRIPTORS, "exactly one of"),
    ] {
        let (code, output) = on_files("check", &[&manifests(fields, set)], &[]).await;
        assert!(code == Some(1) && output.contains(cause), "{output}");
    }
    let mut portico = Portico::start(&manifests(STORED, &DESCRIPTORS)).await;
    portico.edit(&manifests(STORED, b"junk")).await;
    let mut client = portico.client().await;
    assert_eq!(
        [client.outcome("/v1/books").await, client.outcome("/").await],
        ["500", "web"]
    );

    let url = ["--url", "http://any.test:8080/v1/books"];
    let (_, output) = on_files("explain", &[&manifests(STORED, &DESCRIPTORS)], &url).await;
    assert!(output.contains("POST /library.Books/Get"), "{output}");
}

#[tokio::test]
async fn the_guides_manifests_serve_its_commands() {
    let port = crate::harness::free_port();
    let plain_curl = format!("curl -s --connect-to ::127.0.0.1:{port} http://");
    let guide = Guide::open(
        "grpc-services",
        crate::harness::BINARY,
        &[("curl https://", &plain_curl)],
    );
    let backend = Backend::start("books").await;
    let portico = Portico::start(&[
        gateway(&format!("{{name: http, protocol: HTTP, port: {port}}}"), ""),
        ["kind: GRPCRoute", "grpcWeb", "grpcTranscoding"]
            .map(|words| guide.manifest(words))
            .concat(),
        config_map(&library::compile(&guide.block("proto", "service Books"), true)),
        service("books", &[backend.address]).replace("port: 80,", "port: 9000,"),
    ])
    .await;
    let book: serde_json::Value = serde_json::from_str(&guide.run("/v1/shelves").await).unwrap();
    assert_eq!(book, json!({"shelf": 7, "title": "Ulysses"}));
    assert_eq!(guide.run("/Plain").await, r#"{"title":"Ulysses"}"#);
    assert_eq!(guide.run("/v1/watch").await, "{}\n");
    // The test has compiled the descriptors and made the ConfigMap, since it may need neither program.
    guide.finish_except(&["protoc", "kubectl create configmap"]);
    let mut client = portico_testkit::client::Client::http1((portico.address.ip(), port).into()).await;
    let from_page = request("POST", "books.example.com/library.Books/Plain")
        .header("content-type", "application/grpc-web")
        .header("origin", "https://shop.example.com");
    let reply = client.send_body(from_page, vec![0; 5]).await;
    assert_eq!(reply.header("access-control-allow-origin"), "https://shop.example.com");
}

#[tokio::test]
async fn a_grpc_route_keeps_its_host_against_a_default_site_and_a_broken_policy_shows() {
    let books = Backend::start("books").await;
    let site = Backend::start("site").await;
    let rules = format!("hostnames: [api.test], rules: [{{{}}}]", to("books"));
    let api = route("GRPCRoute", "api", &rules) + &service("books", &[books.address]);
    let with = |fields: &str| policy("FilterPolicy", "api", "GRPCRoute/api", fields);
    let common = [api.clone(), app(&[site.address]), config_map(&DESCRIPTORS)].concat();
    let mut portico = Portico::http(&[common.clone(), with(&transcoding(STORED))]).await;
    let mut client = portico.client().await;
    assert_eq!(
        client.send(get("api.test/v1/books")).await.header("x-method"),
        "/library.Books/Get"
    );
    assert_eq!(client.outcome("other.test/v1/books").await, "site");

    portico.edit_http(&[common, with("grpcWeb: {}")]).await;
    assert_eq!(client.outcome("api.test/v1/books").await, "site");
    portico.edit_http(&[api, with(&transcoding(STORED))]).await;
    assert_eq!(client.outcome("api.test/v1/books").await, "500");
}
