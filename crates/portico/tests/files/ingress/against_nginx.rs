//! Sends the same requests to Portico and to a real nginx, whose configuration does by hand what ingress-nginx's would.

use std::{collections::BTreeMap, net::SocketAddr, process::Stdio};

use portico_testkit::{
    backend::{Backend, Seen},
    client::{Client, Reply, request},
    manifests::{secret, service},
    pki::Ca,
    raw,
};
use tokio::{net::TcpStream, process::Command};

use super::rig::{Ingress, PASSWORD, Rig, USERS, ingress};
use crate::harness::{eventually, free_port};

/// Each server has its own, or they are about one hop or about a body that each words in its own way.
const UNCOMPARED: [&str; 10] = [
    "cache-control",
    "connection",
    "content-length",
    "content-type",
    "date",
    "keep-alive",
    "retry-after",
    "server",
    "transfer-encoding",
    "x-forwarded-port",
];

fn ingresses(auth: SocketAddr) -> Vec<Ingress> {
    let on = |name: &str, host, paths: &[&str]| ingress(name, host, paths);
    let url = format!("http://{auth}/check");
    vec![
        on(
            "plain",
            "plain.test",
            &[
                "/ a",
                "/foo b",
                "=/exact c",
                "/dir/ b",
                "/both b",
                "=/both/ c",
                "/dead dead",
            ],
        ),
        on("admin", "plain.test", &["/admin b"]).with_password(),
        on("listed", "plain.test", &["/listed b"]).with("whitelist-source-range", "192.0.2.0/24"),
        on("either", "plain.test", &["/either b"])
            .with_password()
            .with("whitelist-source-range", "192.0.2.0/24")
            .with("satisfy", "any"),
        on("small", "plain.test", &["/small b"])
            .with("proxy-body-size", "1k")
            .with_password(),
        on("moved", "plain.test", &["/moved b"])
            .with("permanent-redirect", "https://new.test/x")
            .with("whitelist-source-range", "192.0.2.0/24"),
        on("limited", "plain.test", &["/limited b"])
            .with("limit-rpm", "1")
            .with("limit-burst-multiplier", "2"),
        on("vhost", "plain.test", &["/vhost b"])
            .with("upstream-vhost", "inner.test")
            .with("proxy-cookie-path", "/in /out")
            .with("proxy-redirect-from", "http://inner.test/")
            .with("proxy-redirect-to", "https://plain.test/vhost/"),
        on("strip", "regex.test", &["/app(/|$)(.*) a"])
            .with("rewrite-target", "/$2")
            .with("x-forwarded-prefix", "/app"),
        on("root", "regex.test", &["/root b"]).with("rewrite-target", "/"),
        on("query", "regex.test", &["/q/(.*) b"]).with("rewrite-target", "/search?term=$1&none=$2"),
        on("away", "regex.test", &["/away/(.*) b"]).with("rewrite-target", "https://new.test/$1"),
        on("typed", "regex.test", &["=/exact c", "/dir/ c", "/application c"]),
        on("asked", "auth.test", &["/ a"])
            .with("auth-url", &url)
            .with("auth-response-headers", "X-User"),
        on("signin", "auth.test", &["/signin b"])
            .with("auth-url", &url)
            .with("auth-signin", "https://login.test/start?rd=$request_uri"),
        on("any", "cors.test", &["/ a"])
            .with("enable-cors", "true")
            .with("cors-allow-headers", "X-One, X-Two")
            .with_password(),
        on("some", "cors.test", &["/some b"])
            .with("enable-cors", "true")
            .with("cors-allow-headers", "X-One, X-Two")
            .with("cors-allow-origin", "https://*.shop.test")
            .with("cors-allow-credentials", "false"),
        on("snippets", "snippet.test", &["/ a", "/hidden/open b"])
            .with("app-root", "/start")
            .with("server-snippet", include_str!("server-snippet.conf"))
            .with("configuration-snippet", include_str!("configuration-snippet.conf")),
        on("secure", "secure.test", &["/ a"]).tls(&["secure.test"], "secure"),
        on("wild", "*.wild.test", &["/ b"]),
    ]
}

/// Each is a method, a host with a target, and any headers, with ` | ` between them.
fn requests() -> Vec<String> {
    let mut all = Vec::new();
    let mut add = |host: &str, paths: &str, variants: &[&str]| {
        for path in paths.split(' ') {
            for variant in variants {
                let (method, headers) = variant.split_at(variant.find(' ').unwrap_or(variant.len()));
                all.push(format!("{method} | {host}{path}{headers}"));
            }
        }
    };
    let password = format!("GET | authorization: {PASSWORD}");
    add(
        "plain.test",
        "/ /foo /foo/ /foo/x?y=1 /foobar /FOO /exact /exact/ /dir /dir?x=1 /dir/ /dirx /both /both/ /both/x",
        &["GET", "POST"],
    );
    add(
        "plain.test",
        "//foo /foo%2Fx /foo//x /x%20y /foo/caf%C3%A9 /dead /listed /moved /moved/x?y",
        &["GET"],
    );
    add(
        "plain.test",
        "/admin /admin/x //admin /admin%2Fx /foo/..%2Fadmin /either",
        &["GET", &password, "GET | authorization: Basic eDp5"],
    );
    add(
        "plain.test",
        "/small /foo",
        &["POST | x-size: 2000", "POST | x-size: 1000"],
    );
    add("plain.test", "/limited /limited /limited /limited /limited", &["GET"]);
    add(
        "plain.test",
        "/vhost",
        &[
            "GET | x-respond: location=http://inner.test/next",
            "GET | x-respond: set-cookie=id=1; Path=/in/x; HttpOnly",
        ],
    );
    let forged = "GET | x-forwarded-for: 192.0.2.1, 192.0.2.2 | x-real-ip: 192.0.2.3 | x-forwarded-proto: https | x-forwarded-host: other | x-scheme: https | proxy: evil | under_score: 1";
    add("plain.test:8080", "/ /listed", &[forged]);
    add(
        "regex.test",
        "/app /app/ /app/a/b?c=d /APP/x /appx /application/x /app/a%2Fb /app//x /app/a%20b /app/a%3Fb",
        &["GET"],
    );
    add(
        "regex.test",
        "/root/a/b?c /rootx /q/word /q/word?page=2 /away/x?y=1 /exact /EXACTly /dir /dir/x /other",
        &["GET"],
    );
    let verdicts = [
        "GET",
        "POST | x-status: 202",
        "GET | x-status: 401",
        "GET | x-status: 403",
        "GET | x-status: 302",
        "GET | x-status: 404",
        "GET | x-status: 500",
    ];
    add("auth.test", "/x?y=1 /signin/x", &verdicts);
    add(
        "auth.test",
        "/",
        &[
            "GET | x-user: forged",
            "GET | x-user: forged | x-respond: x-user=ada",
            "GET | x-respond: set-cookie=a=b",
        ],
    );
    let origins = [
        "GET",
        "OPTIONS",
        "GET | origin: https://eu.shop.test",
        "OPTIONS | origin: https://eu.shop.test",
        "OPTIONS | origin: https://a.b.shop.test",
    ];
    add("cors.test", "/ /some", &origins);
    let answers = [
        "GET",
        "GET | x-status: 404 | x-debug: 1",
        "GET | x-respond: x-powered-by=php",
        "DELETE",
        "GET | user-agent: A BadBot",
    ];
    add("snippet.test", "/page /inner/x?y=1", &answers);
    add(
        "snippet.test",
        "/ /?x /health /health/x /hidden /hiddenx /hidden/open/x /a/METRICS /old/x?y=1 /gone/x?y",
        &["GET"],
    );
    add("secure.test:8080", "/ /dir/ /x?y=/", &["GET", "POST"]);
    add("one.wild.test", "/", &["GET"]);
    add("two.one.wild.test", "/", &["GET"]);
    all
}

/// What the client and the servers have seen of one request.
#[derive(Debug, PartialEq)]
struct Outcome {
    status: u16,
    headers: BTreeMap<String, String>,
    backend: Option<Received>,
    auth: Option<Received>,
}

#[derive(Debug, PartialEq)]
struct Received {
    /// The backend's name, the method, the host and the target.
    line: String,
    headers: BTreeMap<String, String>,
}

impl Received {
    fn of(seen: Seen, is_compared: impl Fn(&str) -> bool) -> Self {
        let mut headers = seen.headers;
        headers.retain(|name, _| !UNCOMPARED.contains(&name.as_str()) && is_compared(name));
        Self {
            line: format!("{} {} {}{}", seen.backend, seen.method, seen.host, seen.target),
            headers,
        }
    }
}

async fn outcome(mut client: Client, text: &str, auth: &Backend) -> Outcome {
    let mut parts = text.split(" | ");
    let mut built = request(parts.next().unwrap(), parts.next().unwrap()).header("x-request-id", "fixed");
    let mut size = 0;
    for (name, value) in parts.map(|header| header.split_once(": ").unwrap()) {
        size = if name == "x-size" { value.parse().unwrap() } else { size };
        built = built.header(name, value);
    }
    if !text.contains("user-agent") {
        built = built.header("user-agent", "test");
    }
    let asked = auth.hits();
    let reply: Reply = client.send_body(built, "x".repeat(size)).await;
    let mut headers = BTreeMap::<String, String>::new();
    for (name, value) in reply
        .headers
        .iter()
        .filter(|(name, _)| !UNCOMPARED.contains(&name.as_str()))
    {
        *headers.entry(name.to_string()).or_default() += &format!("[{}]", value.to_str().unwrap());
    }
    // Portico gives the server some further headers, for those that were written for other proxies.
    let is_sent_by_nginx = |name: &str| {
        !name.starts_with("x-forwarded-") && !matches!(name, "x-original-uri" | "x-scheme") || name == "x-forwarded-for"
    };
    let question = if auth.hits() > asked {
        Some(auth.last().await)
    } else {
        None
    };
    Outcome {
        status: reply.status,
        headers,
        backend: serde_json::from_slice(&reply.body)
            .ok()
            .map(|seen| Received::of(seen, |_| true)),
        auth: question.map(|seen| Received::of(seen, is_sent_by_nginx)),
    }
}

#[tokio::test]
#[ignore = "needs nginx, with the module headers-more"]
async fn portico_and_nginx_do_the_same() {
    let auth = Backend::start("auth").await;
    let ca = Ca::new("ca");
    let (dead, _held) = raw::refusing();
    let pair = ca.issue(&["secure.test"]);
    let rig = Rig::start(
        &ingresses(auth.address),
        &[secret("secure", &pair), service("dead", &[dead])],
    )
    .await;

    let [http, https] = [(); 2].map(|()| SocketAddr::from(([127, 0, 0, 1], free_port())));
    let [a, b, c] = rig.backends.each_ref().map(|backend| backend.address);
    let mut configuration = include_str!("nginx.conf").to_owned();
    for (name, address) in [
        ("HTTP", http),
        ("HTTPS", https),
        ("A", a),
        ("B", b),
        ("C", c),
        ("DEAD", dead),
        ("AUTH", auth.address),
    ] {
        configuration = configuration.replace(&format!("<{name}>"), &address.to_string());
    }
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in [
        ("nginx.conf", configuration.as_str()),
        ("proxy.conf", include_str!("proxy.conf")),
        ("server-snippet.conf", include_str!("server-snippet.conf")),
        ("configuration-snippet.conf", include_str!("configuration-snippet.conf")),
        ("users", USERS),
        ("tls.crt", &pair.certificate),
        ("tls.key", &pair.key),
    ] {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    let mut command = Command::new("nginx");
    command
        .args(["-c", "nginx.conf", "-e", "stderr", "-p"])
        .arg(folder.path());
    let _nginx = command
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .expect("nginx is not installed");
    eventually(async || TcpStream::connect(http).await.is_ok()).await;

    let mut differences = Vec::new();
    let all = requests();
    for text in &all {
        let theirs = outcome(Client::http1(http).await, text, &auth).await;
        let mut ours = outcome(rig.portico.client().await, text, &auth).await;
        // A difference that docs/reference/ingress.md lists: what is answered for the whole host has the path's headers too.
        if theirs.backend.is_none() && !theirs.headers.contains_key("x-always") {
            for name in ["x-always", "x-frame-options", "x-on-success", "x-request"] {
                ours.headers.remove(name);
            }
        }
        if ours != theirs {
            differences.push(format!("{text}\n  nginx:   {theirs:?}\n  Portico: {ours:?}"));
        }
    }
    let secure = async |address| {
        Client::https(address, "secure.test", ca.client(None), false)
            .await
            .unwrap()
    };
    let theirs = outcome(secure(https).await, "GET | secure.test/dir/", &auth).await;
    assert_eq!(
        outcome(secure(rig.https).await, "GET | secure.test/dir/", &auth).await,
        theirs
    );
    assert!(
        differences.is_empty(),
        "{} of {} differ:\n{}",
        differences.len(),
        all.len(),
        differences.join("\n")
    );
    println!("{} requests had the same outcome", all.len() + 1);
}
