//! What `docs/compatibility.md` promises, against the fixtures of each release.

use std::{fs, process::Stdio};

use portico_api::{Kind, crd};
use portico_ir::{Private, SCHEMA_VERSION};
use portico_testkit::{client::*, pki::Ca, program::Program, raw, surface::*};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::{BINARY, Portico, ROOT, eventually, free_port, program};

async fn json_of(arguments: &[&str]) -> Value {
    let output = program(BINARY, &[arguments, &["-o", "json"]].concat()).await.1;
    serde_json::from_str(&output).unwrap_or_else(|_| panic!("{output}"))
}

#[tokio::test]
async fn commands_and_flags_stay() {
    let (help, mut flags) = (program(BINARY, &["-h"]).await.1, Surface::new());
    let commands = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    for command in commands.filter(|command| *command != "help") {
        let help = program(BINARY, &[command, "-h"]).await.1;
        let names = help
            .lines()
            .flat_map(|line| line.split_whitespace().take_while(|word| word.starts_with('-')));
        flags.extend(names.map(|flag| format!("{command} {}", flag.trim_end_matches(','))));
    }
    hold_to_releases("flags.txt", &flags);
}

#[test]
fn chart_values_and_the_fields_of_crds_stay() {
    fn fields(path: &str, schema: &Value) -> Surface {
        let below = schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, field)| (format!("{path}.{name}"), field));
        let below = below.chain(schema.get("items").map(|items| (format!("{path}[]"), items)));
        let choices = schema["enum"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|choice| format!("{path} = {choice}"));
        below
            .flat_map(|(path, schema)| fields(&path, schema))
            .chain(choices)
            .chain(schema["type"].as_str().map(|kind| format!("{path} {kind}")))
            .collect()
    }
    let of_kind = |kind: Kind| {
        Some(fields(
            kind.name(),
            &crd::definition(kind)?["spec"]["versions"][0]["schema"]["openAPIV3Schema"],
        ))
    };
    hold_to_releases(
        "crds.txt",
        &Kind::ALL.into_iter().filter_map(of_kind).flatten().collect(),
    );
    let values =
        serde_saphyr::from_str(&fs::read_to_string(format!("{ROOT}/charts/portico/values.yaml")).unwrap()).unwrap();
    hold_to_releases("values.txt", &shape("", &values));
}

#[tokio::test]
async fn json_output_the_access_log_and_metrics_stay() {
    let old = format!("{ROOT}/examples/demo");
    let new = format!("{ROOT}/tests/compatibility/0.1/objects.yaml");
    let mut fields = shape("diff", &json_of(&["diff", &old, &new]).await);
    fields.extend(shape(
        "explain",
        &json_of(&["explain", &new, "--url=http://shop.test:8080/api/a"]).await,
    ));
    fields.extend(shape(
        "explain",
        &json_of(&["explain", &new, "--url=http://shop.test:8080/old"]).await,
    ));
    fields.extend(shape("status", &json_of(&["status", &new]).await));
    fields.extend(
        shape("check", &json_of(&["check", &new]).await)
            .into_iter()
            .filter(|line| !line.contains(".spec.")),
    );
    let mut portico = Portico::start(&[fs::read_to_string(&new).unwrap().replace("8080", "$PORT")]).await;
    let admin = format!("--admin={}", portico.admin);
    let mut tail = Program::start(Command::new(BINARY).args(["tail", &admin, "-o", "json"]));
    tail.expect("Watching").await;
    portico
        .client()
        .await
        .send(get("shop.test/api").header("user-agent", "a"))
        .await;
    portico.expect("user_agent").await;
    let output = portico.output();
    let logged = output.lines().find(|line| line.starts_with('{')).unwrap();
    fields.extend(shape("log", &serde_json::from_str(logged).unwrap()));
    let tailed = tail.expect("durationMs").await;
    fields.extend(shape("tail", &serde_json::from_str(&tailed).unwrap()));

    let log = tempfile::NamedTempFile::new().unwrap();
    fs::write(&log, logged.replace(&portico.address.port().to_string(), "8080")).unwrap();
    let replayed = json_of(&["diff", &new, &old, "--replay", log.path().to_str().unwrap()]).await;
    assert_eq!(replayed["replay"]["changed"], 1);
    fields.extend(shape("diff.replay", &replayed["replay"]));
    hold_to_releases("json.txt", &fields);
    hold_to_releases("file-mode-metrics.txt", &metrics(&portico.admin("/metrics").await));
}

/// A cache of what `/config` shows. Made-up bytes stand for the keys, which `/config` leaves out.
fn cache_of(config: &Value) -> String {
    let mut changes = Vec::new();
    for (index, entry) in config.as_array().unwrap().iter().enumerate() {
        let key = json!({"gateway": entry["gateway"], "kind": entry["kind"], "name": entry["name"]});
        changes.push(json!({"key": key, "value": [index + 1, entry["resource"]]}));
    }
    let made_up = json!(Private::new(&[0; 32])).to_string();
    let changes = json!(changes).to_string().replace("\"redacted\"", &made_up);
    format!("{SCHEMA_VERSION}\n{changes}\n")
}

/// An older proxy refuses fields that it does not know. So objects that it could serve must translate as they did.
#[tokio::test]
async fn a_releases_objects_give_the_config_that_its_proxies_know() {
    for release in releases() {
        let portico = Portico::start(&[fs::read_to_string(release.join("objects.yaml"))
            .unwrap()
            .replace("8080", "$PORT")])
        .await;
        let mut now: Value = serde_json::from_str(&portico.admin("/config").await).unwrap();
        now.as_array_mut()
            .unwrap()
            .iter_mut()
            .filter_map(|entry| entry.pointer_mut("/resource/Listener/port"))
            .for_each(|port| *port = 8080.into());
        if is_being_recorded(&release) {
            fs::write(release.join("config-cache"), cache_of(&now)).unwrap();
        }
        let stored = fs::read_to_string(release.join("config-cache")).unwrap();
        let entry = |change: &Value| json!({"gateway": change["key"]["gateway"], "kind": change["key"]["kind"], "name": change["key"]["name"], "resource": change["value"][1]});
        let then: Vec<Value> = serde_json::from_str(stored.lines().nth(1).unwrap()).unwrap();
        let mut then: Value = then.iter().map(entry).collect();
        Private::redact(&mut then);
        assert_eq!(now, then);
    }
}

#[tokio::test]
async fn a_proxy_serves_the_config_that_a_release_cached() {
    for release in releases() {
        let (folder, port, (controller, _socket)) = (tempfile::tempdir().unwrap(), free_port(), raw::refusing());
        let stored = fs::read_to_string(release.join("config-cache"))
            .unwrap()
            .replace("8080", &port.to_string());
        fs::write(folder.path().join("cache"), stored).unwrap();
        let flags = format!(
            "proxy --controller={controller} --token-file=cache --cache-file=cache --bind=127.0.0.1 --admin=127.0.0.1:{}",
            free_port()
        );
        let mut command = Command::new(BINARY);
        command
            .args(flags.split(' '))
            .env("PORTICO_CONTROLLER_CA", Ca::new("unused").pem())
            .current_dir(&folder);
        let _proxy = command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let address = ([127, 0, 0, 1], port).into();
        eventually(async || Client::connect(address, false).await.is_ok()).await;
        let mut client = Client::http1(address).await;
        assert_eq!(
            [
                client.outcome("shop.test/old").await,
                client.outcome("shop.test/api").await
            ],
            ["302", "503"]
        );
    }
}
