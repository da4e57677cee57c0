//! `forwardAuth`, with a server that the test plays.

use portico_testkit::{
    backend::Backend,
    browser::parameters,
    client::{Reply, get, request},
    manifests::*,
    raw::Scripted,
};

use crate::harness::{Portico, app, on_route};

struct Site {
    auth: Scripted,
    web: Backend,
    portico: Portico,
}

impl Site {
    async fn start() -> Self {
        let auth = Scripted::start().await;
        let web = Backend::start("web").await;
        let fields = format!(
            "forwardAuth: {{url: 'http://{}/verify?a=1', signInURL: 'https://login.test/start', responseHeaders: [remote-groups]}},
             authorization: {{rules: [{{action: Allow, when: \"identity.subject == 'zoë'\"}}]}}",
            auth.address
        );
        let portico = Portico::http(&[app(&[web.address]), on_route("app", &fields)]).await;
        Self { auth, web, portico }
    }

    /// Returns the client's reply, and what the server was asked.
    async fn exchange(&self, request: http::request::Builder, status: u16, headers: &str) -> (Reply, String) {
        let answer = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: 0\r\n{headers}\r\n");
        let mut client = self.portico.client().await;
        tokio::join!(client.send_body(request, "body"), self.auth.answer(answer))
    }
}

#[tokio::test]
async fn any_2xx_passes_and_every_cookie_reaches_the_browser() {
    let site = Site::start().await;
    for status in [200, 202, 204] {
        let request = request("POST", "app.test/a?b=c")
            .header("cookie", "session=1")
            .header("x-respond", "set-cookie=own=1")
            .header("x-forwarded-uri", "/forged")
            .header("remote-groups", "forged");
        let headers = "remote-user: zoë\r\nremote-groups: a,b\r\nset-cookie: a=1\r\nset-cookie: b=2\r\n";
        let (reply, asked) = site.exchange(request, status, headers).await;
        let cookies: Vec<_> = reply.headers.get_all("set-cookie").iter().collect();
        assert_eq!(cookies, ["own=1", "a=1", "b=2"]);
        assert_eq!(
            (&*reply.seen().headers["remote-groups"], &*reply.seen().body),
            ("a,b", "body")
        );
        for part in [
            "GET /verify?a=1 ",
            "cookie: session=1",
            "x-forwarded-method: POST",
            "x-forwarded-host: app.test",
            "x-forwarded-uri: /a?b=c",
            "x-original-url: http://app.test/a?b=c",
        ] {
            assert!(asked.contains(part), "no {part} in {asked}");
        }
        assert!(
            !asked.contains("forged") && !asked.contains("content-length: 4"),
            "{asked}"
        );
    }
    assert_eq!(site.exchange(get("/"), 200, "remote-user: bob\r\n").await.0.status, 403);
}

#[tokio::test]
async fn a_refusal_leads_to_the_sign_in_page_or_is_passed_on() {
    let mut site = Site::start().await;
    let (reply, _) = site
        .exchange(get("app.test/a?b=c&d=%26"), 401, "set-cookie: a=1\r\n")
        .await;
    assert_eq!((reply.status, reply.header("set-cookie")), (302, "a=1"));
    assert_eq!(
        parameters(reply.header("location"))["rd"],
        "http://app.test/a?b=c&d=%26"
    );

    let script = get("/").header("sec-fetch-mode", "cors");
    assert_eq!(site.exchange(script, 401, "").await.0.status, 401);
    assert_eq!(site.exchange(get("/"), 403, "").await.0.status, 403);
    let (reply, _) = site.exchange(get("/"), 302, "location: https://portal.test/\r\n").await;
    assert_eq!(reply.header("location"), "https://portal.test/");

    assert_eq!(site.exchange(get("/"), 500, "").await.0.status, 503);
    site.portico.has_said(&format!("{}/verify", site.auth.address)).await;
    drop(site.auth);
    assert_eq!(site.portico.client().await.outcome("/").await, "503");
    assert_eq!(site.web.hits(), 0);
}

#[tokio::test]
async fn among_several_methods_only_a_page_load_is_sent_to_sign_in() {
    let auth = Scripted::start().await;
    let fields = format!(
        "authentication: {{mode: Any}}, apiKey: {{secretRef: {{name: keys}}}},
         forwardAuth: {{url: 'http://{}/', signInURL: /start}}",
        auth.address
    );
    let log = policy(
        "GatewayPolicy",
        "log",
        "Gateway/edge",
        "accessLog: {fields: ['responseHeader:location']}",
    );
    let mut portico = Portico::http(&[app(&[]), on_route("app", &fields), opaque("keys", "key"), log]).await;
    let mut client = portico.client().await;
    for (accept, status) in [("*/*", 401), ("text/html", 302)] {
        let request = get("/?token=1").header("x-api-key", "wrong").header("accept", accept);
        let (reply, _) = tokio::join!(client.send(request), auth.answer("HTTP/1.1 401 X\r\n\r\n"));
        assert_eq!(reply.status, status);
    }
    portico.has_said(r#""response_header_location":"/start"}"#).await;
}
