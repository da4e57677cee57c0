//! What the targets in `fuzz/` do with an input. It is in the workspace so that the seeds, and past findings, run as tests.
#![expect(clippy::unwrap_used, reason = "a panic is how a finding is reported")]

use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use portico_ir::{Key, Protocol, Resource};
use portico_proxy::{
    fuzz,
    inspect::{Inspector, Probe},
};
use portico_translate::{Mode, Settings, Translator};
use serde_json::json;

thread_local! {
    static PROXY: Inspector = Inspector::new(translate(include_bytes!("../seeds/manifest/filters.yaml"))).unwrap();
    static RUNTIME: tokio::runtime::Runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    static LISTENER: std::net::TcpListener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
}

fn translate(text: &[u8]) -> Vec<(Key, Resource)> {
    let mode = Mode::Files {
        class: None,
        shared_ports: true,
    };
    let mut translator = Translator::new(Settings {
        mode,
        mesh: true,
        trusted_namespaces: Some(vec!["*".into()]),
        ..Settings::default()
    });
    let parsed = portico_manifest::parse("fuzz".as_ref(), text);
    assert!(
        parsed
            .diagnostics
            .iter()
            .all(|diagnostic| diagnostic.to_string().lines().count() == 2)
    );
    parsed
        .documents
        .iter()
        .for_each(|document| translator.set(document.key.clone(), Some(document.object.clone())));
    let resources = translator.take_output().resources;
    parsed
        .documents
        .into_iter()
        .for_each(|document| translator.set(document.key, None));
    translator.take_output();
    assert!(translator.is_empty());
    resources
        .into_iter()
        .filter_map(|(key, resource)| Some((key, resource?)))
        .collect()
}

/// A client's bytes: a PROXY header, framing, the host and path, and the headers that filters and policies read.
pub fn request(input: &[u8]) {
    if input.starts_with(b"PROXY") || input.starts_with(b"\r\n\r\n\0") {
        return proxy_header(input);
    }
    let Some(head) = fuzz::request(input, input.len() % 7) else {
        return;
    };
    if let Some(normal) = portico_ir::path::normalize(head.uri.path()) {
        assert_eq!(portico_ir::path::normalize(&normal).as_ref(), Some(&normal));
    }
    let probe = Probe {
        port: Protocol::Http.port(80),
        is_secure: false,
        host: String::new(),
        client: [127, 0, 0, 1].into(),
        head,
    };
    let preview = PROXY.with(|proxy| proxy.preview(&probe, true));
    let winner = preview
        .contenders
        .iter()
        .find(|one| one.loss.is_none())
        .map(|one| (one.route.clone(), one.rule.index));
    assert_eq!(winner, preview.rule);
}

fn proxy_header(input: &[u8]) {
    let (mut client, (server, _)) = LISTENER.with(|listener| {
        (
            std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap(),
            listener.accept().unwrap(),
        )
    });
    client.write_all(&input[..input.len().min(8192)]).unwrap();
    client.shutdown(std::net::Shutdown::Write).unwrap();
    server.set_nonblocking(true).unwrap();
    RUNTIME.with(|runtime| {
        runtime.block_on(async {
            let mut server = tokio::net::TcpStream::from_std(server).unwrap();
            // A reset leaves no port waiting.
            server.set_zero_linger().unwrap();
            fuzz::proxy_header(&mut server).await
        })
    });
}

/// A backend's bytes.
pub fn response(input: &[u8]) {
    fuzz::response(input, input.len() % 7);
}

/// A file, through YAML, the schemas, the translator and the proxy's compiler.
pub fn manifest(input: &[u8]) {
    Inspector::new(translate(input)).unwrap().dead_rules();
}

/// What Secrets and key servers hold: certificates, private keys, key sets and password files. `~` ends a certificate.
pub fn keys(input: &[u8]) {
    let mut parts = input
        .splitn(2, |byte| *byte == b'~')
        .map(|part| BASE64_STANDARD.encode(part));
    let (first, rest) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": {"tls.crt": first, "tls.key": rest, "ca.crt": first}});
    manifest(format!("{}\n---\n{secret}", include_str!("secret_users.yaml")).as_bytes());
}

#[test]
fn the_seeds_pass() {
    for (name, target) in [
        ("request", request as fn(&[u8])),
        ("response", response),
        ("manifest", manifest),
        ("keys", keys),
    ] {
        let seeds = std::fs::read_dir(format!("{}/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert_ne!(
            seeds
                .map(|seed| target(&std::fs::read(seed.unwrap().path()).unwrap()))
                .count(),
            0
        );
    }
    for own in [
        &include_bytes!("../seeds/manifest/filters.yaml")[..],
        include_bytes!("secret_users.yaml"),
    ] {
        assert_eq!(portico_manifest::parse("own".as_ref(), own).diagnostics, []);
    }
}
