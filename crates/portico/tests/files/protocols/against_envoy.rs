//! The same requests go through Portico's transcoder and through Envoy's. `docs/reference/grpc.md` lists where they differ.

use std::{env, fs, net::SocketAddr};

use portico_testkit::{
    backend::Backend,
    client::{Client, request},
    library::{config_map, descriptors_for_envoy},
};
use serde_json::Value;

use crate::{
    harness::{Portico, app, on_route},
    peer::Peer,
};

/// The options are those that come closest to Portico's behaviour.
const ENVOY: &str = r#"static_resources:
  listeners:
    - address: {socket_address: {address: 127.0.0.1, port_value: $PORT}}
      filter_chains:
        - filters:
            - name: http
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: calls
                route_config: {virtual_hosts: [{name: all, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: calls}}]}]}
                http_filters:
                  - name: json
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.grpc_json_transcoder.v3.GrpcJsonTranscoder
                      proto_descriptor: DESCRIPTORS
                      services: [library.Books, library.Admin]
                      auto_mapping: true
                      convert_grpc_status: true
                      query_param_unescape_plus: true
                      url_unescape_spec: ALL_CHARACTERS_EXCEPT_SLASH
                      print_options: {stream_newline_delimited: true}
                      request_validation_options: {reject_unknown_method: true, reject_unknown_query_parameters: true}
                  - name: router
                    typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
  clusters:
    - name: calls
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      load_assignment:
        cluster_name: calls
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: BACKEND}}}}]}]
"#;

/// Each line has a method, a target, any headers as `name=value`, and after ` < ` any body.
const ALIKE: &str = r#"GET /v1/shelves/7/books/Ulysses
GET /v1/shelves/7/books/newest
GET /v1/shelves/-7/books/a%20b%C3%A9
GET /v1/shelves/7/books/a+b
GET /v1/shelves/7/books/a%2Fb
GET /v1/shelves/seven/books/a
GET /v1/shelves/2147483648/books/a
GET /v1/authors/Joyce
GET /v1/files/a/b%20c/d
GET /v1/files/a%2Fb/c
GET /v1/books
GET /v1/books?title=a+b%26c&shelf=1
GET /v1/books?tags=a&tags=b
GET /v1/books?author.name=x&author.age=3
GET /v1/books?serial_number=9007199254740993&isLent=true
GET /v1/books?genre=POETRY
GET /v1/books?genre=1
GET /v1/books?genre=PROSE
GET /v1/books?digest=_-8%3D
GET /v1/books?price=1e3
GET /v1/books?price=NaN
GET /v1/books?printed=2020-01-02T03:04:05.5Z&loan=1.5s
GET /v1/books?mask=title,author.name
GET /v1/books?is_signed=false
GET /v1/books?is_lent=maybe
GET /v1/books?author.age=-1
GET /v1/books?unknown=1
GET /v1/books?reader=a&branch=b
POST /v1/shelves/7/books < {"title": "a", "author": {"name": "b"}, "stock": {"x": 1}, "editors": [{}, {"age": 2}]}
POST /v1/shelves/7/books < {"serial_number": 5, "is_lent": true}
POST /v1/shelves/7/books < {"serialNumber": "-9223372036854775808", "price": "Infinity"}
POST /v1/shelves/7/books < {"title": null, "tags": null, "author": null}
POST /v1/shelves/7/books < {"notes": {"a": [1, null, "b", {"c": true}]}}
POST /v1/shelves/7/books < {"extra": {"@type": "type.googleapis.com/library.Author", "name": "a"}}
POST /v1/shelves/7/books < {"extra": {"@type": "type.googleapis.com/nobody.Knows"}}
POST /v1/shelves/7/books < {"printed": "2020-01-02T03:04:05+01:00", "loan": "-0.001s", "mask": "serialNumber"}
POST /v1/shelves/7/books < {"printed": "yesterday"}
POST /v1/shelves/7/books < {"title": "\u00e9\ud83d\ude00\n"}
POST /v1/shelves/7/books < {"digest": "AQID"}
POST /v1/shelves/7/books < {"genre": 7}
POST /v1/shelves/7/books < {"author": {"age": 1.0}}
POST /v1/shelves/7/books < {"author": {"age": 1.5}}
POST /v1/shelves/7/books < {"author": {"age": "3"}}
POST /v1/shelves/7/books < {"author": {"age": 4294967296}}
POST /v1/shelves/7/books < {"title": 5}
POST /v1/shelves/7/books < {"reader": "a", "branch": "b"}
POST /v1/shelves/7/books < {"title":
POST /v1/shelves/7/books < []
POST /v1/shelves/7/books
PATCH /v1/shelves/1/books/2/author < {"name": "a"}
PATCH /v1/shelves/1/books/2/author?shelf=3 < {"name": "a"}
PUT /v1/tags < ["a", "b"]
GET /v1/books?mask=serial_number
POST /v1/files/a/b:lend < {"author": {"name": "a"}}
PUT /v1/cover content-type=image/png < not JSON
DELETE /admin/books/a
POST /library.Books/Plain < {"title": "a"}
POST /library.Books/None < {}
GET /v2/none
GET /v1/watch?title=a x-repeat=3
GET /v1/watch x-repeat=0
POST /v1/import < [{"title": "a"}, {"title": "b"}]"#;

/// With Portico's status and Envoy's.
const DIFFERENT: &[(&str, u16, u16)] = &[
    (r#"POST /v1/shelves/7/books < {"shelf": 8}"#, 200, 200),
    ("GET /v1/shelves/7/books/a?title=b", 200, 502),
    ("GET /v1/books?title=a&title=b", 400, 502),
    (r#"POST /v1/shelves/7/books < {"title": "a", "title": "b"}"#, 200, 502),
    (r#"POST /v1/shelves/7/books < {"unknown": 1}"#, 400, 200),
    (r#"POST /v1/shelves/7/books < {"tags": "a"}"#, 400, 200),
    (r#"POST /v1/shelves/7/books < {"title": "a",}"#, 400, 200),
    ("POST /v1/shelves/7/books?title=a < {}", 400, 200),
    ("DELETE /v1/books", 405, 404),
    ("GET /v1/books/", 404, 200),
    ("GET /v1/watch?title=a x-fail=5", 200, 200),
    (r#"POST /v1/import < {"title": "a"} {"title": "b"}"#, 200, 400),
];

#[derive(Debug, PartialEq)]
struct Answer {
    status: u16,
    /// The JSON values of a success, or else its text. The words of a failure are each proxy's own.
    content: Vec<Value>,
}

async fn ask(address: SocketAddr, line: &str) -> Answer {
    let (head, body) = line.split_once(" < ").unwrap_or((line, ""));
    let words: Vec<_> = head.split(' ').collect();
    let mut asking = request(words[0], words[1]);
    for (name, value) in words[2..].iter().filter_map(|header| header.split_once('=')) {
        asking = asking.header(name, value);
    }
    let reply = Client::http1(address).await.send_body(asking, body.to_owned()).await;
    let values: Result<Vec<Value>, _> = serde_json::Deserializer::from_slice(&reply.body).into_iter().collect();
    let content = match values {
        Ok(values) if reply.status == 200 => values,
        Err(_) if reply.status == 200 => vec![String::from_utf8_lossy(&reply.body).into()],
        _ => Vec::new(),
    };
    Answer {
        status: reply.status,
        content,
    }
}

#[tokio::test]
#[ignore = "needs Envoy"]
async fn long_transcoding_gives_what_envoys_does() {
    let backend = Backend::start("books").await;
    let portico = Portico::http(&[
        app(&[backend.address]),
        on_route("app", "grpcTranscoding: {descriptorSetRef: {name: protos}}"),
        config_map(&descriptors_for_envoy()),
    ])
    .await;
    let descriptors = tempfile::NamedTempFile::new().unwrap();
    fs::write(&descriptors, descriptors_for_envoy()).unwrap();
    let config = ENVOY
        .replace("DESCRIPTORS", descriptors.path().to_str().unwrap())
        .replace("BACKEND", &backend.address.port().to_string());
    let flags = [
        "--concurrency",
        "1",
        "--disable-hot-restart",
        "-l",
        "error",
        "--config-yaml",
        &config,
    ];
    let envoy = Peer::start(&env::var("ENVOY").unwrap(), &flags).await;

    let failures = (1..=16).map(|code| format!("GET /v1/books x-repeat=0 x-fail={code}"));
    let mut surprises = Vec::new();
    for line in ALIKE.lines().map(String::from).chain(failures) {
        let ours = ask(portico.address, &line).await;
        let theirs = ask(envoy.address, &line).await;
        if ours != theirs {
            surprises.push(format!("{line}\n  {ours:?}\n  {theirs:?}"));
        }
    }
    for (line, our_status, their_status) in DIFFERENT {
        let ours = ask(portico.address, line).await;
        let theirs = ask(envoy.address, line).await;
        if ours == theirs || (ours.status, theirs.status) != (*our_status, *their_status) {
            surprises.push(format!("{line}\n  {ours:?}\n  {theirs:?}"));
        }
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
}
