//! Input that becomes config: manifests, and what Secrets hold.

use base64::{Engine, prelude::BASE64_STANDARD};
use portico_ir::{Key, Resource};
use portico_server::inspect::Inspector;
use portico_translate::{Mode, Settings, Translator};
use serde_json::json;

pub(crate) fn translate(text: &[u8]) -> Vec<(Key, Resource)> {
    let mut translator = Translator::new(Settings {
        mode: Mode::Files {
            class: None,
            shared_ports: true,
        },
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
    for document in &parsed.documents {
        translator.share(document.key.clone(), Some(document.object.clone()));
    }
    let resources = translator.take_output().resources;
    for document in parsed.documents {
        translator.set(document.key, None);
    }
    translator.take_output();
    assert!(translator.is_empty());
    resources
        .into_iter()
        .filter_map(|(key, resource)| Some((key, resource?)))
        .collect()
}

/// A file, through YAML, the schemas, the translator and the proxy's compiler.
pub fn manifest(input: &[u8]) {
    Inspector::new(translate(input)).dead_rules();
}

/// What Secrets and key servers hold: certificates, private keys, key sets and password files. `~` ends a certificate.
pub fn keys(input: &[u8]) {
    let mut parts = input
        .splitn(2, |byte| *byte == b'~')
        .map(|part| BASE64_STANDARD.encode(part));
    let first = parts.next().unwrap_or_default();
    let rest = parts.next().unwrap_or_default();
    let data = json!({"tls.crt": first, "tls.key": rest, "ca.crt": first});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": data});
    manifest(format!("{}\n---\n{secret}", include_str!("secret_users.yaml")).as_bytes());
}
