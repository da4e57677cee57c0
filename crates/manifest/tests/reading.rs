//! Manifests as people have them, their mistakes, and files that change.

use std::{fs, path::Path};

use portico_manifest::{Manifests, Parsed, Severity, parse};

const ROUTE: &str = "apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: web
spec:
  hostnames: [shop.test]
  rules:
  - backendRefs:
    - name: web
      port: 80
";
const JSON: &str = r#"{"apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute", "status": {"parents": []},
	"metadata": {"name": "web", "creationTimestamp": null, "annotations": {"a": "\ud83d\ude00\/"}, "managedFields": [{}]},
	"spec": {"hostnames": ["shop.test"], "rules": [{"backendRefs": [{"name": "web", "port": 80}]}]}}"#;

fn read(bytes: impl AsRef<[u8]>) -> Parsed {
    parse(Path::new("in.yaml"), bytes.as_ref())
}

fn errors(text: &str) -> Vec<String> {
    read(text).diagnostics.iter().map(ToString::to_string).collect()
}

#[test]
fn every_common_form_gives_the_same_object() {
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{}", ROUTE.replace('\n', "\r\n"))
            .encode_utf16()
            .flat_map(unit)
            .collect()
    };
    let unrelated = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec: {anything: 1}\n";
    let anchored = ROUTE
        .replace("name: web\nspec", "name: &name web\n  annotations: &none {}\nspec")
        .replace("- name: web", "- <<: [*none, {port: 1}]\n      name: *name");
    let forms: [Vec<u8>; 13] = [
        format!("---\n# Source: chart/empty.yaml\n---\n\n--- # note\n{ROUTE}...\n---\n").into(),
        format!("%YAML 1.1\n---\n{ROUTE}").into(),
        format!("\u{feff}{ROUTE}").into(),
        format!("{unrelated}---\n\u{feff}{ROUTE}").into(),
        ROUTE.replace('\n', "\r\n").into(),
        ROUTE.trim_end().into(),
        ROUTE.replace("/v1", "/v1beta1").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        anchored.into(),
        JSON.into(),
        format!("{{\"apiVersion\": \"apps/v1\", \"kind\": \"Deployment\"}}\n{JSON}").into(),
        format!("{{\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": [{JSON}]}}").into(),
    ];
    let plain = read(ROUTE).documents.remove(0);
    for (at, parsed) in forms.iter().map(read).enumerate() {
        assert_eq!(parsed.diagnostics, [], "form {at}");
        assert_eq!(
            parsed.documents.iter().map(|d| (&d.key, &d.object)).collect::<Vec<_>>(),
            [(&plain.key, &plain.object)],
            "form {at}"
        );
    }
}

#[test]
fn all_mistakes_are_reported_with_place_field_and_suggestion() {
    let wrong = ROUTE
        .replace("hostnames", "hostname")
        .replace("port: 80", "port: \"80\"");
    let text = format!(
        "{wrong}---\nkind: [\n---\n{}---\n{}",
        ROUTE.replace("HTTPRoute", "HttpRoute"),
        ROUTE.replace("shop.test", "Shop.test:80")
    );
    let found = errors(&text);
    assert_eq!(
        found[0],
        "in.yaml:6:3: error: HTTPRoute default/web: spec.hostname: unknown field\n  help: did you mean \"hostnames\"?"
    );
    assert!(found[1].starts_with(
        "in.yaml:10:13: error: HTTPRoute default/web: spec.rules[0].backendRefs[0].port: expected a whole number"
    ));
    assert!(found[2].contains("invalid YAML"), "{found:#?}");
    assert_eq!(
        found[3],
        "in.yaml:15:7: error: kind: unknown kind\n  help: did you mean \"HTTPRoute\"?"
    );
    assert!(
        found[4].starts_with("in.yaml:30:15: error: HTTPRoute default/web: spec.hostnames[0]: not a valid hostname")
    );
    assert_eq!(found.len(), 5);
}

#[test]
fn diagnostics_hold_no_secret_and_no_control_character() {
    let found = errors(
        "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\ndata: {tls.key: hunter2!, pin: 31337}\n\"\\e[2J\\nx\": 1\n",
    )
    .concat();
    assert!(
        found.contains("data.tls.key: not valid base64") && found.contains("unknown field"),
        "{found}"
    );
    assert!(
        !found.contains("hunter2") && !found.contains("31337") && !found.contains('\x1b'),
        "{found}"
    );
}

#[test]
fn input_past_a_limit_is_refused() {
    let laughs: String = (1..40)
        .map(|level| format!("l{level}: &l{level} [*l{0}, *l{0}, *l{0}]\n", level - 1))
        .collect();
    assert!(errors(&format!("l0: &l0 lol\n{laughs}"))[0].contains("aliases expand"));
    assert!(errors(&"- ".repeat(100_000))[0].contains("levels deep"));
    assert_eq!(errors(&"[".repeat(100_000)).len(), 1);
    assert!(errors("&a [*a]")[0].contains("alias"));

    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file()
        .set_len(portico_manifest::MAX_FILE_BYTES as u64 + 1)
        .unwrap();
    assert!(
        Manifests::new(vec![file.path().into()]).reload().diagnostics[0]
            .message
            .contains("larger than")
    );
}

#[test]
fn aliases_are_limited_by_the_values_that_they_stand_for() {
    let many = |value: &str| [value; 190].join(", ");
    let (rules, matches, headers) = (many("*rule"), many("*match"), many("{}"));
    let anchors = format!("status: [&match {{headers: [{headers}]}}, &rule {{matches: [{matches}]}}]");
    let bomb = ROUTE.replace("spec:", &format!("{anchors}\nspec:\n  rules: [{rules}]\nunused:"));
    let found = errors(&bomb);
    assert!(found.len() == 1 && found[0].contains("aliases expand"), "{found:?}");
}

#[test]
fn an_object_is_limited_by_its_values_and_the_next_is_still_read() {
    let large = ROUTE.replace("shop.test", &"a,".repeat(300_000));
    let parsed = read(format!("{large}---\n{ROUTE}"));
    assert_eq!((parsed.documents.len(), parsed.diagnostics.len()), (1, 1));
    assert!(parsed.diagnostics[0].message.contains("more than 64 MiB"));
}

#[test]
fn only_the_first_hundred_mistakes_are_shown() {
    let in_one_object: String = (0..5000).map(|number| format!("  unknown{number}: 1\n")).collect();
    let in_many = format!("{ROUTE}  unknown: 1\n---\n").repeat(500);
    for text in [format!("{ROUTE}{in_one_object}"), in_many] {
        let found = errors(&text);
        assert_eq!(found.len(), 101);
        assert!(found.iter().any(|line| line.contains("more than 100 errors")));
    }
}

#[test]
fn a_repeated_label_is_a_warning_and_any_other_repeat_is_an_error() {
    let with = |metadata: &str| read(ROUTE.replace("metadata:\n", &format!("metadata:\n  {metadata}\n")));
    for field in ["labels", "annotations"] {
        let repeated = with(&format!("{field}: {{a: first, a: last}}"));
        let once = with(&format!("{field}: {{a: last}}"));
        assert_eq!(repeated.documents[0].object, once.documents[0].object);
        assert!(matches!(&repeated.diagnostics[..], [only] if only.severity == Severity::Warning));
    }
    let repeated = with("name: other");
    assert!(repeated.documents.is_empty() && repeated.diagnostics[0].severity == Severity::Error);
}

#[test]
fn mangled_input_never_panics() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for _ in 0..3000 {
        let mut bytes = Vec::from(if rng.bool() { ROUTE } else { JSON });
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..bytes.len());
            bytes[at] = if rng.bool() {
                rng.u8(..)
            } else {
                *rng.choice(b"[]{}:-&*!|>'\"%#\n\t ?,<").unwrap()
            };
        }
        refused += usize::from(!read(bytes).diagnostics.is_empty());
    }
    assert!((1000..3000).contains(&refused));
}

#[test]
fn a_mistake_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let mut manifests = Manifests::new(vec![folder.path().into()]);
    let mut write = |text: String| {
        fs::write(folder.path().join("a.yaml"), text).unwrap();
        let reload = manifests.reload();
        let changes: Vec<_> = reload
            .changes
            .iter()
            .map(|(key, document)| format!("{} {}", key.name.name, document.is_some()))
            .collect();
        (changes.join(", "), reload.diagnostics.len())
    };
    let other = ROUTE.replace("name: web\nspec", "name: other\nspec");
    assert_eq!(
        write(format!("{ROUTE}---\n{other}")),
        ("other true, web true".into(), 0)
    );
    assert_eq!(write(format!("{ROUTE}---\nkind: [")), (String::new(), 1));
    assert_eq!(
        write(format!(
            "{}---\n{}",
            ROUTE.replace("80", "0"),
            other.replace("80", "81")
        )),
        ("other true".into(), 1)
    );
    assert_eq!(write(other.replace("80", "81")), ("web false".into(), 0));
}

#[test]
fn the_later_of_two_definitions_wins_with_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["a.yaml", "b.yml", ".hidden.yaml", "notes.txt"] {
        fs::write(folder.path().join(name), ROUTE).unwrap();
    }
    std::os::unix::fs::symlink(".", folder.path().join("loop")).unwrap();
    let reload = Manifests::new(vec![folder.path().into()]).reload();
    let [warning] = &reload.diagnostics[..] else {
        panic!("{:?}", reload.diagnostics)
    };
    assert!(
        warning.severity == Severity::Warning
            && warning.place.file.ends_with("b.yml")
            && warning.message.ends_with("a.yaml:1:1")
    );
    assert!(reload.changes[0].1.as_ref().unwrap().place.file.ends_with("b.yml"));
}
