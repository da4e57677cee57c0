//! A real browser, driven over WebDriver.

use std::{
    io::{BufRead, BufReader},
    net::SocketAddr,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use crate::{
    PATIENCE,
    client::{Client, request},
};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

/// A program, and all that it starts. They end with this value.
pub struct ProcessGroup(Child);

impl ProcessGroup {
    pub fn start(command: &mut Command) -> Self {
        let started = command.process_group(0).spawn();
        Self(started.unwrap_or_else(|error| panic!("this needs {:?}: {error}", command.get_program())))
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }
}

pub struct Chromium {
    driver: SocketAddr,
    /// The path of its WebDriver session.
    session: String,
    _processes: ProcessGroup,
    _files: tempfile::TempDir,
}

impl Chromium {
    pub async fn start(flags: &[String]) -> Self {
        let files = tempfile::tempdir().unwrap();
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("TMPDIR", files.path());
        let mut processes = ProcessGroup::start(command.stdout(Stdio::piped()));
        let mut lines = BufReader::new(processes.0.stdout.as_mut().unwrap()).lines();
        let port = lines.find_map(|line| {
            let line = line.ok()?;
            let (_, port) = line.split_once("successfully on port ")?;
            port.trim_end_matches('.').parse().ok()
        });
        let mut browser = Self {
            driver: SocketAddr::from(([127, 0, 0, 1], port.expect("chromedriver did not start"))),
            session: "/session".into(),
            _processes: processes,
            _files: files,
        };
        let usual = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
            "--hide-scrollbars",
        ];
        let wanted = json!({
            "goog:chromeOptions": {"args": ([&usual.map(String::from), flags].concat())},
            "goog:loggingPrefs": {"browser": "WARNING"},
            "timeouts": {"implicit": 20_000},
        });
        let started = browser.call("", json!({"capabilities": {"alwaysMatch": wanted}})).await;
        browser.session += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser
    }

    /// For pages on loopback. No name resolves, so nothing that the browser does by itself leaves the machine.
    pub async fn for_loopback() -> Self {
        Self::start(&["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into()]).await
    }

    async fn call(&self, path: &str, body: Value) -> Value {
        let request = request("POST", &format!("{}{}{path}", self.driver, self.session));
        let mut client = Client::http1(self.driver).await;
        let reply = client.send_body(request, body.to_string()).await;
        assert_eq!(reply.status, 200, "{path}: {reply:?}");
        serde_json::from_slice::<Value>(&reply.body).unwrap()["value"].take()
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.call("/goog/cdp/execute", json!({"cmd": command, "params": parameters}))
            .await
    }

    pub async fn open(&self, url: &str) {
        self.call("/url", json!({"url": url})).await;
    }

    /// Returns the value of an expression in the page, once it has one.
    pub async fn evaluate(&self, expression: &str) -> Value {
        let script = json!({"script": format!("return {expression}"), "args": []});
        self.call("/execute/sync", script).await
    }

    /// Waits for the element.
    pub async fn type_into(&self, selector: &str, keys: &str) {
        let found = self
            .call("/element", json!({"using": "css selector", "value": selector}))
            .await;
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.call(&format!("/element/{id}/value"), json!({"text": keys})).await;
    }

    /// The keys go to whatever has the focus.
    pub async fn press(&self, keys: &str) {
        let mut actions = Vec::new();
        for key in keys.chars() {
            actions.extend(["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        }
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": actions});
        self.call("/actions", json!({"actions": [keyboard]})).await;
    }

    /// Waits until the page's visible text satisfies `holds`, and returns it.
    pub async fn until(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let mut text = String::new();
        let polling = async {
            let mut pace = tokio::time::interval(Duration::from_millis(50));
            loop {
                pace.tick().await;
                let shown = self.evaluate("document.body?.innerText ?? ''").await;
                text = shown.as_str().unwrap().to_owned();
                if holds(&text) {
                    return;
                }
            }
        };
        let outcome = tokio::time::timeout(PATIENCE, polling).await;
        assert!(outcome.is_ok(), "waited in vain for {what} in:\n{text}");
        text
    }

    pub async fn until_shown(&self, words: &str) -> String {
        self.until(words, |text| text.contains(words)).await
    }

    /// The errors and warnings in the browser's console since the last call.
    pub async fn complaints(&self) -> Value {
        self.call("/se/log", json!({"type": "browser"})).await
    }

    pub async fn resize(&self, width: u32, height: u32, scale: f64) {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": scale, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", metrics).await;
    }

    /// `scheme` is `light` or `dark`.
    pub async fn prefer(&self, scheme: &str) {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.devtools("Emulation.setEmulatedMedia", features).await;
    }

    /// In PNG.
    pub async fn screenshot(&self) -> Vec<u8> {
        let taken = self.devtools("Page.captureScreenshot", json!({})).await;
        BASE64_STANDARD.decode(taken["data"].as_str().unwrap()).unwrap()
    }
}
