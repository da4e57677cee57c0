//! The proxies and the backend: one process each, with keep-alive upstream, the forwarding headers, and no access log.

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Result, bail};
use portico_testkit::{
    manifests::*,
    pki::{Ca, Pair},
};

use crate::shell::{self, Run, command};

const PROXY_CORE: u8 = 0;
pub const LOAD_CORE: u8 = 1;

/// Has wrk ask for each of the routes in turn, by host or by path.
const ROUTES_SCRIPT: &str = r#"local requests, at = {}, 0
function init(arguments)
  for route = 0, 4999 do
    local host, path = "one.test", "/r" .. route .. "/"
    if arguments[1] == "host" then host, path = "r" .. route .. ".test", "/" end
    requests[route] = wrk.format("GET", path, { Host = host })
  end
end
function request() at = (at + 1237) % 5000 return requests[at] end"#;

pub struct Tools {
    pub folder: PathBuf,
    pub portico: PathBuf,
    /// ECDSA P-256.
    certificate: Pair,
}

impl Tools {
    pub fn install() -> Result<Self> {
        let (folder, certificate) = (shell::output_folder("bench")?, Ca::new("bench").issue(&["one.test"]));
        let tools = Self {
            folder,
            portico: shell::release_build()?,
            certificate,
        };
        if !tools.program("bin/traefik").exists() {
            command("micromamba create -q -y -c conda-forge nginx traefik -p")
                .arg(tools.program(""))
                .run()?;
        }
        if command("which haproxy wrk h2load /usr/bin/time").read().is_err() {
            command("apt-get update -qq").run()?;
            let mut install = command("apt-get install -y -qq haproxy wrk nghttp2-client time");
            install
                .env("DEBIAN_FRONTEND", "noninteractive")
                .stdout(Stdio::null())
                .run()?;
        }
        let Pair { certificate, key } = &tools.certificate;
        for (name, content) in [
            ("tls.crt", &**certificate),
            ("tls.key", key),
            ("tls.pem", &format!("{certificate}{key}")),
            ("large", &"x".repeat(1 << 20)),
            ("message", "\0\0\0\0\x07\n\x05hello"),
            ("routes.lua", ROUTES_SCRIPT),
        ] {
            fs::write(tools.folder.join(name), content)?;
        }
        shell::raise_file_limit()?;
        Ok(tools)
    }

    pub fn program(&self, path: &str) -> PathBuf {
        self.folder.join("tools").join(path)
    }

    pub fn versions(&self) -> Result<String> {
        let words = |text: String, count| text.split_whitespace().take(count).collect::<Vec<_>>().join(" ");
        let nginx = String::from_utf8(Command::new(self.program("sbin/nginx")).arg("-v").output()?.stderr)?;
        let traefik = words(Command::new(self.program("bin/traefik")).arg("version").read()?, 2);
        let (portico, haproxy) = (
            Command::new(&self.portico).arg("--version").read()?,
            words(command("haproxy -v").read()?, 3),
        );
        Ok(format!("{portico}; {}; {haproxy}; Traefik {traefik}", nginx.trim()))
    }
}

#[derive(Clone, Copy)]
pub struct Ports {
    pub plain: u16,
    pub tls: u16,
    pub grpc: u16,
    pub tcp: u16,
}

pub struct Contender {
    pub name: &'static str,
    pub ports: Ports,
    process: Child,
}

impl Contender {
    /// `config` is a template for the ports. Its path becomes the last argument. One with no `backend` is the backend.
    fn start(
        tools: &Tools,
        name: &'static str,
        backend: Option<&Self>,
        (program, arguments): (&Path, &str),
        config: &str,
    ) -> Result<Self> {
        let sockets = [(); 4].map(|()| TcpListener::bind("127.0.0.1:0"));
        let [plain, tls, grpc, tcp] = sockets.map(|socket| {
            socket
                .and_then(|socket| socket.local_addr())
                .map(|address| address.port())
        });
        let ports = Ports {
            plain: plain?,
            tls: tls?,
            grpc: grpc?,
            tcp: tcp?,
        };
        let (core, onward) = backend.map_or((LOAD_CORE, ports), |backend| (PROXY_CORE, backend.ports));
        let values = [
            ("$PLAIN", ports.plain),
            ("$TLS", ports.tls),
            ("$GRPC", ports.grpc),
            ("$TCP", ports.tcp),
            ("$BACKEND", onward.plain),
            ("$CALLS", onward.grpc),
        ];
        let file = format!("{name}-{}.yaml", ports.plain).replace(' ', "-");
        let config = values
            .iter()
            .fold(config.replace("$FILE", &file), |text, (name, port)| {
                text.replace(name, &port.to_string())
            });
        let path = shell::output_folder("bench/running")?.join(&file);
        fs::write(&path, config)?;
        let mut launch = command(&format!("taskset -c {core}"));
        launch
            .arg(program)
            .args(arguments.split(' '))
            .arg(&path)
            .current_dir(&tools.folder)
            .stdout(Stdio::null());
        let contender = Self {
            name,
            ports,
            process: launch.spawn()?,
        };
        let answers = || -> std::io::Result<bool> {
            let (mut stream, mut start) = (TcpStream::connect(("127.0.0.1", ports.plain))?, [0; 12]);
            stream.write_all(b"GET /r0 HTTP/1.1\r\nhost: one.test\r\n\r\n")?;
            stream
                .read_exact(&mut start)
                .map(|()| name != "Traefik" || start.ends_with(b"200"))
        };
        for _ in 0..400 {
            if answers().unwrap_or(false) {
                return Ok(contender);
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        bail!("{name} did not start")
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn backend(tools: &Tools) -> Result<Self> {
        Self::start(
            tools,
            "backend",
            None,
            (&tools.program("sbin/nginx"), "-e stderr -p . -c"),
            include_str!("config/backend.conf"),
        )
    }

    pub fn nginx(tools: &Tools, backend: &Self, name: &'static str) -> Result<Self> {
        Self::start(
            tools,
            name,
            Some(backend),
            (&tools.program("sbin/nginx"), "-e stderr -p . -c"),
            include_str!("config/nginx.conf"),
        )
    }

    pub fn haproxy(tools: &Tools, backend: &Self) -> Result<Self> {
        Self::start(
            tools,
            "HAProxy",
            Some(backend),
            (Path::new("haproxy"), "-q -db -f"),
            include_str!("config/haproxy.cfg"),
        )
    }

    pub fn traefik(tools: &Tools, backend: &Self) -> Result<Self> {
        Self::start(
            tools,
            "Traefik",
            Some(backend),
            (&tools.program("bin/traefik"), "--configFile"),
            include_str!("config/traefik.yaml"),
        )
    }

    /// With `routes`, it has those in place of the one for each listener.
    pub fn portico(tools: &Tools, backend: &Self, routes: Option<String>) -> Result<Self> {
        Self::portico_at(&tools.portico, tools, backend, routes)
    }

    pub fn portico_at(program: &Path, tools: &Tools, backend: &Self, routes: Option<String>) -> Result<Self> {
        let others = ", {name: tls, protocol: HTTPS, port: $TLS, tls: {certificateRefs: [{name: tls}]}},
            {name: grpc, protocol: HTTP, port: $GRPC}, {name: tcp, protocol: TCP, port: $TCP}";
        let listeners = format!(
            "{{name: plain, protocol: HTTP, port: $PLAIN}}{}",
            if routes.is_some() { "" } else { others }
        );
        let on = |kind, section, service| {
            spec(
                kind,
                section,
                &format!(
                    "parentRefs: [{{name: edge, sectionName: {section}}}], rules: [{{{}}}]",
                    to(service)
                ),
            )
        };
        let routes = routes.unwrap_or_else(|| {
            let services = [("web", backend.ports.plain), ("calls", backend.ports.grpc)]
                .map(|(name, port)| service(name, &[([127, 0, 0, 1], port).into()]));
            let routes = [
                on("HTTPRoute", "plain", "web"),
                on("HTTPRoute", "tls", "web"),
                on("GRPCRoute", "grpc", "calls"),
                on("TCPRoute", "tcp", "web"),
            ];
            routes.concat() + &services.concat() + &secret("tls", &tools.certificate)
        });
        Self::start(
            tools,
            "Portico",
            Some(backend),
            (program, "run"),
            &(gateway(&listeners, "") + &routes),
        )
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
