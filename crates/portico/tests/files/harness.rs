//! Runs `portico` on a folder of manifests.

use std::{
    fs,
    net::{SocketAddr, TcpListener, UdpSocket},
    path::Path,
    process::Stdio,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use portico_testkit::{
    client::{Client, get},
    manifests::*,
    program::Program,
    soon,
};
use rustix::process::Signal;
use tempfile::TempDir;
use tokio::process::Command;

pub const BINARY: &str = env!("CARGO_BIN_EXE_portico");
/// `$PORT` in a manifest stands for the port of [`Portico::address`].
pub const HTTP: &str = "{name: http, protocol: HTTP, port: $PORT}";

/// A port below the range that the kernel hands out, so that nothing else takes it before the proxy does.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidates =
        std::iter::repeat_with(|| (20_000 + (std::process::id() * 500 + NEXT.fetch_add(1, Relaxed)) % 10_000) as u16);
    candidates
        .take(10_000)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok() && UdpSocket::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

pub struct Portico {
    pub address: SocketAddr,
    pub admin: SocketAddr,
    pub folder: TempDir,
    pub program: Program,
}

impl Portico {
    /// With the Gateway `edge` and its one HTTP listener.
    pub async fn http(manifests: &[String]) -> Self {
        Self::start(&[&[gateway(HTTP, "")], manifests].concat()).await
    }

    pub async fn start(manifests: &[String]) -> Self {
        Self::start_with(manifests, &["--threads=1"]).await
    }

    pub async fn start_with(manifests: &[String], arguments: &[&str]) -> Self {
        Self::launch(|folder, port| prepare_run(folder, port, manifests, arguments)).await
    }

    pub async fn start_with_file_limit(manifests: &[String], files: u32) -> Self {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("ulimit -n {files} && exec \"$0\" \"$@\""), BINARY]);
        Self::launch_by(command, |folder, port| {
            prepare_run(folder, port, manifests, &["--threads=1"])
        })
        .await
    }

    pub async fn start_with_variables(manifests: &[String], variables: &[(&str, &str)]) -> Self {
        Self::start_with_both(manifests, &["--threads=1"], variables).await
    }

    pub async fn start_with_both(manifests: &[String], arguments: &[&str], variables: &[(&str, &str)]) -> Self {
        let mut command = Command::new(BINARY);
        command.envs(variables.iter().copied());
        Self::launch_by(command, |folder, port| prepare_run(folder, port, manifests, arguments)).await
    }

    /// `prepare` gets the working folder and a port, and returns the arguments.
    pub async fn launch(prepare: impl FnOnce(&Path, u16) -> Vec<String>) -> Self {
        Self::launch_by(Command::new(BINARY), prepare).await
    }

    async fn launch_by(mut command: Command, prepare: impl FnOnce(&Path, u16) -> Vec<String>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [address, admin] = [(); 2].map(|()| SocketAddr::from(([127, 0, 0, 1], free_port())));
        command
            .args(prepare(folder.path(), address.port()))
            .arg(format!("--admin={admin}"))
            .current_dir(&folder);
        let mut portico = Self {
            address,
            admin,
            folder,
            program: Program::start(&mut command),
        };
        portico.expect("Listening on").await;
        assert!(!portico.output().contains("error:"), "{}", portico.output());
        portico
    }

    pub fn output(&self) -> String {
        self.program.output()
    }

    /// Waits for a line with this text, after the last one that was waited for.
    pub async fn expect(&mut self, text: &str) {
        self.program.expect(text).await;
    }

    /// Waits for a line with this text, anywhere in the output.
    pub async fn has_said(&mut self, text: &str) {
        self.program.has_said(text).await;
    }

    /// Replaces the file as an editor does.
    pub fn write(&self, manifests: &[String]) {
        let temporary = self.folder.path().join(".all.yaml.swp");
        fs::write(
            &temporary,
            manifests.concat().replace("$PORT", &self.address.port().to_string()),
        )
        .unwrap();
        fs::rename(temporary, self.folder.path().join("all.yaml")).unwrap();
    }

    pub async fn edit(&mut self, manifests: &[String]) {
        self.write(manifests);
        self.expect("Applied changes").await;
    }

    pub async fn edit_http(&mut self, manifests: &[String]) {
        self.edit(&[&[gateway(HTTP, "")], manifests].concat()).await;
    }

    pub async fn client(&self) -> Client {
        Client::http1(self.address).await
    }

    pub async fn admin(&self, path: &str) -> String {
        String::from_utf8(Client::http1(self.admin).await.send(get(path)).await.body.into()).unwrap()
    }

    pub async fn metric(&self, series: &str) -> u64 {
        find_metric(&self.admin("/metrics").await, series)
    }

    pub fn terminate(&self) {
        self.program.signal(Signal::TERM);
    }

    pub async fn exits_cleanly(&mut self) -> bool {
        self.program.exit_code().await == Some(0)
    }
}

/// Writes the manifests, and returns the arguments that serve them.
fn prepare_run(folder: &Path, port: u16, manifests: &[String], arguments: &[&str]) -> Vec<String> {
    let text = manifests.concat().replace("$PORT", &port.to_string());
    fs::write(folder.join("all.yaml"), text).unwrap();
    ["run", "."].iter().chain(arguments).map(ToString::to_string).collect()
}

pub fn find_metric(metrics: &str, series: &str) -> u64 {
    let start = format!("portico_proxy_{series} ");
    let value = metrics.lines().find_map(|line| line.strip_prefix(&start));
    value
        .unwrap_or_else(|| panic!("no {series} in:\n{metrics}"))
        .parse()
        .unwrap()
}

/// Runs a real client, such as curl. The test fails if it is not installed.
pub async fn program(name: &str, arguments: &[&str]) -> (Option<i32>, String) {
    let output = soon(
        Command::new(name)
            .args(arguments)
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .output(),
    )
    .await;
    let output = output.unwrap_or_else(|error| panic!("this test needs {name}: {error}"));
    (
        output.status.code(),
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
    )
}

/// The route `app`, which sends everything to the Service `web`.
pub fn app(endpoints: &[SocketAddr]) -> String {
    http_route("app", &format!("{{{}}}", to("web"))) + &service("web", endpoints)
}

/// The same for a backend that speaks HTTP/2.
pub fn http2_app(endpoint: SocketAddr) -> String {
    http_route("app", &format!("{{{}}}", to("web"))) + &http2_service("web", endpoint)
}

pub fn http2_service(name: &str, endpoint: SocketAddr) -> String {
    service_with(name, "appProtocol: kubernetes.io/h2c", &[endpoint])
}

/// A route for the path `/name`, to the Service of that name. `more` is any further fields of its rule.
pub fn by_path(name: &str, more: &str) -> String {
    let rule = format!("{{matches: [{{path: {{value: /{name}}}}}], {}, {more}}}", to(name));
    http_route(name, &rule)
}

/// A FilterPolicy for the route of the same name.
pub fn on_route(name: &str, fields: &str) -> String {
    policy("FilterPolicy", name, &format!("HTTPRoute/{name}"), fields)
}

/// A Secret with these entries.
pub fn entries(name: &str, data: serde_json::Value) -> String {
    object("v1", "Secret", name, &format!("stringData: {data}"))
}

/// Lets a test choose its client address, with `X-Forwarded-For`.
pub fn trusting_loopback() -> String {
    policy(
        "GatewayPolicy",
        "trust",
        "Gateway/edge",
        "clientAddress: {source: XForwardedFor, trustedCIDRs: [127.0.0.1, 10.0.0.0/8]}",
    )
}

/// For what no output announces, such as the verdict of a health check.
pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let mut pace = tokio::time::interval(std::time::Duration::from_millis(20));
    soon(async {
        while !holds().await {
            pace.tick().await;
        }
    })
    .await;
}

/// How many of so many requests have each of these outcomes.
pub async fn tally<const N: usize>(
    client: &mut Client,
    target: &str,
    requests: usize,
    outcomes: [&str; N],
) -> [usize; N] {
    let mut counts = [0; N];
    for _ in 0..requests {
        let outcome = client.outcome(target).await;
        counts[outcomes
            .iter()
            .position(|known| *known == outcome)
            .unwrap_or_else(|| panic!("unexpected {outcome}"))] += 1;
    }
    counts
}

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Runs a command with a file for each set of manifests, in which `$PORT` is 8080.
pub async fn on_files(command: &str, sets: &[&[String]], flags: &[&str]) -> (Option<i32>, String) {
    let files: Vec<_> = sets.iter().map(|_| tempfile::NamedTempFile::new().unwrap()).collect();
    files
        .iter()
        .zip(sets)
        .for_each(|(file, set)| fs::write(file, set.concat().replace("$PORT", "8080")).unwrap());
    let paths: Vec<_> = files.iter().map(|file| file.path().to_str().unwrap()).collect();
    program(BINARY, &[&[command], &paths[..], flags].concat()).await
}
