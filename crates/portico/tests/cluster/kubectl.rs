//! Running kubectl and other programs, and waiting for what they report.

use std::{collections::BTreeMap, process::Stdio, time::Duration};

use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    time::timeout,
};

/// Pods start slowly on a busy machine, and a drain takes up to a minute.
pub const PATIENCE: Duration = Duration::from_secs(150);

/// `words` are split at spaces, and `more` are passed as they are. The error is what the program complained of.
pub async fn try_run(words: &str, more: &[&str], input: &str) -> Result<String, String> {
    let mut words = words.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command
        .args(words)
        .args(more)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let feed = async move { stdin.write_all(input.as_bytes()).await };
    let output = timeout(PATIENCE * 2, async { tokio::join!(feed, child.wait_with_output()).1 })
        .await
        .unwrap()
        .unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(text(&output.stderr))
    }
}

pub async fn run(words: &str) -> String {
    try_run(words, &[], "")
        .await
        .unwrap_or_else(|error| panic!("{words}: {error}"))
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub struct Watch {
    _process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Watch {
    /// `what` is the arguments of `kubectl get`.
    pub fn start(what: &str) -> Self {
        let mut command = Command::new("kubectl");
        command.args(format!("get {what} --chunk-size=0 --watch --output-watch-events -o json").split_whitespace());
        let mut process = command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self {
            lines: BufReader::new(process.stdout.take().unwrap()).lines(),
            _process: process,
        }
    }

    /// An object, and whether it still exists.
    pub async fn next(&mut self) -> Option<(Value, bool)> {
        let mut event: Value = serde_json::from_str(&self.lines.next_line().await.ok()??).unwrap();
        Some((event["object"].take(), event["type"] != "DELETED"))
    }
}

/// Watches until the objects satisfy `is_done`. It must not hold for a mere part of them, since they come one by one.
pub async fn until(what: &str, is_done: impl Fn(&[&Value]) -> bool) -> Vec<Value> {
    let mut objects = BTreeMap::new();
    let watching = async {
        loop {
            let mut watch = Watch::start(what);
            objects.clear();
            while let Some((object, exists)) = watch.next().await {
                let name = text(&object["metadata"]["name"]).to_owned();
                if exists {
                    objects.insert(name, object)
                } else {
                    objects.remove(&name)
                };
                if is_done(&objects.values().collect::<Vec<_>>()) {
                    return;
                }
            }
        }
    };
    let outcome = timeout(PATIENCE, watching).await;
    assert!(
        outcome.is_ok(),
        "waited in vain for {what}: {:#}",
        objects
            .values()
            .take(3)
            .map(|object| object["status"].clone())
            .collect::<Value>()
    );
    objects.into_values().collect()
}

/// For what no event announces, such as kube-proxy's rules or a metric.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let polling = async {
        let mut pace = tokio::time::interval(Duration::from_millis(200));
        pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while !timeout(Duration::from_secs(3), holds()).await.unwrap_or(false) {
            pace.tick().await;
        }
    };
    assert!(timeout(PATIENCE, polling).await.is_ok(), "waited in vain until {what}");
}

/// The condition of this type that `owner` has for the object's current generation, as `Status/Reason`.
pub fn condition_of(object: &Value, owner: &Value, kind: &str) -> String {
    let is_it = |condition: &&Value| {
        condition["type"] == kind && condition["observedGeneration"] == object["metadata"]["generation"]
    };
    items(&owner["conditions"])
        .iter()
        .find(is_it)
        .map(|found| format!("{}/{}", text(&found["status"]), text(&found["reason"])))
        .unwrap_or_default()
}

/// The object's own condition, or a route's for its first parent of ours.
pub fn condition(object: &Value, kind: &str) -> String {
    let ours = items(&object["status"]["parents"])
        .iter()
        .find(|parent| parent["controllerName"] == "portico.dev/gateway");
    condition_of(object, ours.unwrap_or(&object["status"]), kind)
}
