//! Runs the commands of the guides that need no cluster, and compares what they print.
//!
//! Only the ports are changed, and the test plays Python's web server.

use std::{fs, path::Path};

use portico_testkit::{
    backend::Backend,
    client::{Client, get},
    guide::Guide,
    manifests::{gateway, secret, slice},
    pki::Ca,
    program::Program,
    raw, soon,
};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::harness::{BINARY, Portico, ROOT, app, free_port};

/// Someone who follows the guides, in one folder.
struct Reader {
    folder: tempfile::TempDir,
    /// Each port of the guides, and the one that stands for it.
    ports: Vec<(&'static str, String)>,
    portico: Option<Program>,
    tail: Option<Program>,
}

impl Reader {
    fn new() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            ports: ["8080", "9001", "9002", "9003", "19100"]
                .map(|port| (port, free_port().to_string()))
                .into(),
            portico: None,
            tail: None,
        }
    }

    /// A block with no language is a part of what the commands before it print, and a `log` is what `tail` prints.
    async fn follow(&mut self, guide: &str) {
        let mut text = fs::read_to_string(format!("{ROOT}/docs/guides/{guide}.md")).unwrap();
        for (written, own) in &self.ports {
            text = text.replace(&format!(" {written}"), &format!(" {own}"));
            text = text.replace(&format!(":{written}"), &format!(":{own}"));
        }
        let mut printed = String::new();
        let mut compared = 0;
        for block in text.split("```").skip(1).step_by(2) {
            if let Some(commands) = block.strip_prefix("sh\n") {
                printed = self.run(commands).await;
            } else if let Some(shown) = block.strip_prefix("log\n") {
                // A line of `portico tail` begins with its time, its status and its duration.
                let (_, request) = shown.trim().split_once(" ms ").unwrap();
                self.tail.as_mut().unwrap().expect(request).await;
            } else {
                assert!(
                    printed.contains(block.trim()),
                    "{guide} shows:{block}but it printed:\n{printed}"
                );
                compared += 1;
            }
        }
        assert!(compared > 0);
    }

    async fn run(&mut self, commands: &str) -> String {
        let (background, script): (Vec<_>, Vec<_>) = commands.lines().partition(|line| line.ends_with(" &"));
        let before = self.config();
        let binaries = Path::new(BINARY).parent().unwrap().display();
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &script.join("\n")])
            .env("PATH", format!("{binaries}:{}", std::env::var("PATH").unwrap()))
            .env("no_proxy", "*")
            .current_dir(&self.folder);
        let output = soon(shell.output()).await.unwrap();
        assert!(output.stderr.is_empty(), "{commands}{output:?}");
        if self.config() != before
            && let Some(portico) = &mut self.portico
        {
            portico.expect("Applied changes").await;
        }
        for line in background {
            self.start(&line.split(' ').collect::<Vec<_>>()).await;
        }
        String::from_utf8(output.stdout).unwrap()
    }

    fn config(&self) -> Vec<String> {
        let files = fs::read_dir(self.folder.path().join("config")).into_iter().flatten();
        let mut texts: Vec<_> = files
            .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
            .collect();
        texts.sort();
        texts
    }

    async fn start(&mut self, words: &[&str]) {
        match *words {
            ["portico", ref arguments @ .., "&"] => {
                let mut program = Program::start(Command::new(BINARY).args(arguments).current_dir(&self.folder));
                if arguments[0] == "run" {
                    program.expect("Listening on").await;
                    self.portico = Some(program);
                } else {
                    program.expect("Watching").await;
                    self.tail = Some(program);
                }
            }
            ["python3", "-m", "http.server", port, "-d", folder, "&"] => {
                let page = fs::read_to_string(self.folder.path().join(folder).join("index.html")).unwrap();
                let response = format!("HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n{page}", page.len());
                raw::serve_on(&format!("127.0.0.1:{port}"), move |mut stream, _| {
                    let response = response.clone();
                    async move {
                        raw::read_head(&mut stream).await?;
                        stream.write_all(response.as_bytes()).await.ok()
                    }
                })
                .await;
            }
            _ => panic!("the test cannot start {words:?}"),
        }
    }
}

#[tokio::test]
async fn a_first_gateway_gets_a_canary() {
    let mut reader = Reader::new();
    reader.follow("first-gateway").await;
    reader.follow("canary").await;
}

#[tokio::test]
async fn a_first_gateway_gets_a_rate_limit() {
    let mut reader = Reader::new();
    reader.follow("first-gateway").await;
    reader.follow("rate-limits").await;
}

#[tokio::test]
async fn a_first_gateway_answers_503_and_is_mended() {
    let mut reader = Reader::new();
    reader.follow("first-gateway").await;
    reader.follow("why-503").await;
}

#[tokio::test]
async fn grpc_and_http_share_a_host() {
    let guide = Guide::open("grpc-and-http", BINARY, &[]);
    let backend = Backend::start("app").await;
    let port = backend.address.port();
    let ports = format!("ports: [{{name: http, port: {port}}}, {{name: grpc, port: {port}}}]");
    let endpoints = slice(
        "app",
        "app",
        &format!("addressType: IPv4\n{ports}\nendpoints: [{{addresses: [127.0.0.1]}}]"),
    );
    let portico = Portico::http(&[guide.manifest("HTTPRoute"), endpoints]).await;
    let mut client = Client::http2(portico.address).await;
    for (content_type, is_http2) in [("application/grpc+proto", true), ("application/grpc-web", false)] {
        client
            .send(get("app.example.com/").header("content-type", content_type))
            .await;
        assert_eq!(backend.last().await.is_http2, is_http2);
    }
    guide.finish();
}

#[tokio::test]
async fn an_upgrade_that_a_policy_lists_is_passed_on() {
    let guide = Guide::open("protocol-upgrades", BINARY, &[("explain --url", "explain site --url")]);
    let https = "{name: https, protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: own}]}}";
    let site = gateway(https, "") + &secret("own", &Ca::new("own").issue(&["cluster.example.com"]));
    guide.write("site/site.yaml", &(site + &app(&[([127, 0, 0, 1], 1).into()])));
    assert!(!guide.run("portico explain").await.contains("upgrade: SPDY/3.1"));
    guide.write("site/policy.yaml", &guide.manifest("GatewayPolicy"));
    assert!(guide.run("portico explain").await.contains("upgrade: SPDY/3.1"));
    guide.finish();
}

/// GitHub's rule for the anchor of a heading.
fn anchor(heading: &str) -> String {
    let is_kept = |character: &char| character.is_alphanumeric() || " -_".contains(*character);
    heading
        .to_lowercase()
        .chars()
        .filter(is_kept)
        .collect::<String>()
        .replace(' ', "-")
}

fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let mut broken = Vec::new();
    let mut links = 0;
    for folder in [".", "docs", "docs/guides", "docs/reference"] {
        let files = fs::read_dir(Path::new(ROOT).join(folder))
            .unwrap()
            .map(|file| file.unwrap().path());
        for page in files.filter(|path| path.extension().is_some_and(|extension| extension == "md")) {
            for rest in prose(&page).split("](").skip(1) {
                let link = rest.split(')').next().unwrap();
                let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
                let target = if file.is_empty() {
                    page.clone()
                } else {
                    page.with_file_name(file)
                };
                let has_heading = || {
                    let text = prose(&target);
                    let mut headings = text.lines().filter(|line| line.starts_with('#'));
                    headings.any(|line| anchor(line.trim_start_matches('#').trim()) == fragment)
                };
                if !link.contains("://") && !(target.exists() && (fragment.is_empty() || has_heading())) {
                    broken.push(format!("{}: {link}", page.display()));
                }
                links += 1;
            }
        }
    }
    assert!(broken.is_empty() && links > 100, "{broken:#?}");
}
