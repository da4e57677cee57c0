//! The ExternalAuth filter.

use std::net::SocketAddr;

use bytes::Bytes;
use portico_testkit::{
    backend::Backend,
    client::{get, request},
    manifests::*,
    raw,
};

use crate::harness::Portico;

async fn guarded(settings: &str, auth: SocketAddr, web: &Backend) -> Portico {
    let filter = format!("{{type: ExternalAuth, externalAuth: {{backendRef: {{name: auth, port: 80}}, {settings}}}}}");
    Portico::http(&[
        http_route("app", &format!("{{filters: [{filter}], {}}}", to("web"))),
        service("auth", &[auth]),
        service("web", &[web.address]),
    ])
    .await
}

#[tokio::test]
async fn an_http_server_decides_and_names_the_user() {
    let auth = Backend::start("auth").await;
    let web = Backend::start("web").await;
    let settings = "protocol: HTTP, forwardBody: {maxSize: 10}, http: {path: /check, allowedHeaders: [x-status], allowedResponseHeaders: [x-backend, x-user]}";
    let portico = guarded(settings, auth.address, &web).await;
    let mut client = portico.client().await;
    let asking = request("POST", "/a?q")
        .header("authorization", "Bearer t")
        .header("x-user", "forged")
        .header("x-other", 1);
    let seen = client.send_body(asking, "small").await.seen();
    assert_eq!(
        (
            &*seen.backend,
            &*seen.body,
            &*seen.headers["x-backend"],
            seen.headers.get("x-user")
        ),
        ("web", "small", "auth", None)
    );
    let asked = auth.last().await;
    assert_eq!(
        (
            &*asked.target,
            &*asked.body,
            &*asked.headers["authorization"],
            asked.headers.get("x-other")
        ),
        ("/check/a?q", "small", "Bearer t", None)
    );

    assert_eq!(client.send(get("/").header("x-status", 401)).await.status, 401);
    assert_eq!(client.send(get("/").header("x-status", 202)).await.status, 403);
    assert_eq!(
        client
            .send_body(request("POST", "/"), "more than ten bytes")
            .await
            .status,
        413
    );
    auth.stop().await;
    assert_eq!((&*portico.client().await.outcome("/").await, web.hits()), ("503", 1));
}

/// A length-delimited protobuf field.
fn field(number: u8, content: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, content.len() as u8], content].concat()
}

/// Answers by the path that it is asked about, in messages that are spelt out from Envoy's field numbers.
async fn grpc_server(stream: tokio::net::TcpStream, _: usize) -> Option<()> {
    let mut connection = h2::server::handshake(stream).await.ok()?;
    while let Some(Ok((request, mut respond))) = connection.accept().await {
        assert_eq!(request.uri().path(), "/envoy.service.auth.v3.Authorization/Check");
        tokio::spawn(async move {
            let asked = request.into_body().data().await?.ok()?;
            let is_about = |path: &str| {
                asked
                    .windows(path.len() + 2)
                    .any(|window| window == field(4, path.as_bytes()))
            };
            let header =
                |name: &str, value: &str| field(1, &[field(1, name.as_bytes()), field(2, value.as_bytes())].concat());
            let allow = [
                field(1, b""),
                field(
                    3,
                    &[
                        field(2, &header("x-user", "ada")),
                        field(5, b"authorization"),
                        field(6, &header("x-checked", "yes")),
                    ]
                    .concat(),
                ),
            ];
            let deny = [
                field(1, &[8, 7]),
                field(
                    2,
                    &[
                        field(1, &[8, 0x91, 3]),
                        field(2, &header("www-authenticate", "Basic")),
                        field(3, b"who?"),
                    ]
                    .concat(),
                ),
            ];
            let message = if is_about("/deny") {
                deny.concat()
            } else if is_about("/empty") {
                Vec::new()
            } else {
                allow.concat()
            };
            let mut body = respond.send_response(http::Response::new(()), false).ok()?;
            body.send_data(
                Bytes::from([&[0, 0, 0, 0, message.len() as u8], &message[..]].concat()),
                false,
            )
            .ok()?;
            body.send_trailers(
                [(
                    "grpc-status".parse().ok()?,
                    if is_about("/error") { 13 } else { 0 }.into(),
                )]
                .into_iter()
                .collect(),
            )
            .ok()
        });
    }
    Some(())
}

#[tokio::test]
async fn a_grpc_server_must_say_yes_clearly() {
    let web = Backend::start("web").await;
    let portico = guarded("protocol: GRPC, grpc: {}", raw::serve(grpc_server).await, &web).await;
    let mut client = portico.client().await;
    let reply = client
        .send(
            get("/allow")
                .header("x-user", "forged")
                .header("authorization", "secret"),
        )
        .await;
    assert_eq!(
        (
            &*reply.seen().headers["x-user"],
            reply.seen().headers.get("authorization"),
            reply.header("x-checked")
        ),
        ("ada", None, "yes")
    );
    let reply = client.send(get("/deny")).await;
    assert_eq!(
        (reply.status, reply.header("www-authenticate"), &*reply.body),
        (401, "Basic", &b"who?"[..])
    );
    assert_eq!(
        (
            &*client.outcome("/empty").await,
            &*client.outcome("/error").await,
            web.hits()
        ),
        ("403", "503", 1)
    );
}
