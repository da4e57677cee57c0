//! The proxies and the backend, as one process each. `config/` has the other programs' settings.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::{manifests, memory, tools::Tools};
use crate::shell::{self, command};

const PROXY_CORE: usize = 0;
pub const LOAD_CORE: usize = 1;

/// What a proxy does for each request. In both, it keeps its backend connections and sets the forwarding headers.
#[derive(Clone, Copy, PartialEq)]
pub enum Setup {
    Bare,
    /// It also sets a request ID and HSTS, and writes a JSON access log to a file.
    Everyday,
}

#[derive(Clone, Copy)]
pub struct Ports {
    pub plain: u16,
    pub tls: u16,
    pub grpc: u16,
    pub tcp: u16,
}

impl Ports {
    fn free() -> io::Result<Self> {
        // They are all open together, so that the ports differ.
        let mut sockets = Vec::new();
        let mut next = || -> io::Result<u16> {
            let socket = TcpListener::bind("127.0.0.1:0")?;
            let port = socket.local_addr()?.port();
            sockets.push(socket);
            Ok(port)
        };
        Ok(Self {
            plain: next()?,
            tls: next()?,
            grpc: next()?,
            tcp: next()?,
        })
    }
}

pub struct Contender {
    pub name: &'static str,
    pub ports: Ports,
    process: Child,
    /// Its standard output.
    log: PathBuf,
    /// A second process, which takes half of the load and whose costs count too.
    pub twin: Option<Box<Contender>>,
}

/// Starts proxies in front of one backend.
pub struct Launcher<'a> {
    pub tools: &'a Tools,
    pub backend: Contender,
}

fn pinned(cores: &[usize], program: &Path, arguments: &str) -> Command {
    let cores: Vec<_> = cores.iter().map(usize::to_string).collect();
    let mut launch = command(&format!("taskset -c {}", cores.join(",")));
    launch.arg(program).args(arguments.split(' '));
    launch
}

impl<'a> Launcher<'a> {
    pub fn new(tools: &'a Tools) -> Result<Self> {
        let launch = pinned(&[LOAD_CORE], &tools.nginx(), "-e stderr -p . -c");
        let backend = Contender::start(tools, "backend", launch, include_str!("config/backend.conf"))?;
        Ok(Self { tools, backend })
    }

    fn start(&self, name: &'static str, launch: Command, config: &str) -> Result<Contender> {
        let config = config
            .replace("$BACKEND", &self.backend.ports.plain.to_string())
            .replace("$CALLS", &self.backend.ports.grpc.to_string());
        Contender::start(self.tools, name, launch, &config)
    }

    pub fn nginx(&self, setup: Setup) -> Result<Contender> {
        let config = match setup {
            Setup::Bare => include_str!("config/nginx.conf"),
            Setup::Everyday => include_str!("config/nginx-everyday.conf"),
        };
        let launch = pinned(&[PROXY_CORE], &self.tools.nginx(), "-e stderr -p . -c");
        self.start("nginx", launch, config)
    }

    pub fn haproxy(&self, setup: Setup) -> Result<Contender> {
        let config = match setup {
            Setup::Bare => include_str!("config/haproxy.cfg"),
            Setup::Everyday => include_str!("config/haproxy-everyday.cfg"),
        };
        let mut launch = pinned(&[PROXY_CORE], Path::new("haproxy"), "-db -f");
        // It warns of a limit on files that it never reaches here, and `-q` would turn its log off too.
        launch.stderr(Stdio::null());
        self.start("HAProxy", launch, config)
    }

    /// Traefik has the bare setup only.
    pub fn traefik(&self) -> Result<Contender> {
        let launch = pinned(&[PROXY_CORE], &self.tools.traefik(), "--configFile");
        self.start("Traefik", launch, include_str!("config/traefik.yaml"))
    }

    pub fn envoy(&self, setup: Setup) -> Result<Contender> {
        let config = match setup {
            Setup::Bare => include_str!("config/envoy.yaml"),
            Setup::Everyday => include_str!("config/envoy-everyday.yaml"),
        };
        let arguments = "--concurrency 1 --disable-hot-restart --log-level error -c";
        let launch = pinned(&[PROXY_CORE], &self.tools.envoy, arguments);
        self.start("Envoy", launch, config)
    }

    /// Neither Debian's nginx nor conda-forge's is built with HTTP/3.
    pub fn traefik_with_http3(&self) -> Result<Contender> {
        let config = include_str!("config/traefik.yaml").replace(r#"$TLS"}"#, r#"$TLS", http3: {}}"#);
        let launch = pinned(&[PROXY_CORE], &self.tools.traefik(), "--configFile");
        self.start("Traefik", launch, &config)
    }

    pub fn manifests(&self, setup: Setup) -> String {
        match setup {
            Setup::Bare => manifests::bare(self.tools, self.backend.ports),
            Setup::Everyday => manifests::everyday(self.tools, self.backend.ports),
        }
    }

    pub fn portico(&self, manifests: &str) -> Result<Contender> {
        self.portico_at(&self.tools.portico, manifests)
    }

    pub fn portico_at(&self, program: &Path, manifests: &str) -> Result<Contender> {
        self.start("Portico", pinned(&[PROXY_CORE], program, "run"), manifests)
    }

    /// It may use the load's core too.
    pub fn portico_on_both_cores(&self, threads: usize) -> Result<Contender> {
        let arguments = format!("run --threads={threads}");
        let launch = pinned(&[PROXY_CORE, LOAD_CORE], &self.tools.portico, &arguments);
        self.start("Portico", launch, &self.manifests(Setup::Everyday))
    }
}

impl Contender {
    /// `config` is a template for the ports. Its path becomes the last argument.
    fn start(tools: &Tools, name: &'static str, mut launch: Command, config: &str) -> Result<Self> {
        let ports = Ports::free()?;
        let file = format!("{name}-{}.yaml", ports.plain);
        let config = config
            .replace("$FILE", &file)
            .replace("$PLAIN", &ports.plain.to_string())
            .replace("$TLS", &ports.tls.to_string())
            .replace("$GRPC", &ports.grpc.to_string())
            .replace("$TCP", &ports.tcp.to_string());
        let path = shell::output_folder("bench/running")?.join(&file);
        fs::write(&path, config)?;
        // It is not beside the config, where each write would wake Portico's watch on that folder.
        let log = shell::output_folder("bench/logs")?.join(&file).with_extension("log");
        launch.arg(&path).current_dir(&tools.folder).stdout(File::create(&log)?);
        let contender = Self {
            name,
            ports,
            process: launch.spawn()?,
            log,
            twin: None,
        };
        for _ in 0..400 {
            if contender.is_ready().unwrap_or(false) {
                return Ok(contender);
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        bail!("{name} did not start")
    }

    /// Traefik answers 404 until it has read its routes.
    fn is_ready(&self) -> io::Result<bool> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.ports.plain))?;
        stream.write_all(b"GET /r0 HTTP/1.1\r\nhost: one.test\r\n\r\n")?;
        let mut start = [0; 12];
        stream.read_exact(&mut start)?;
        Ok(self.name != "Traefik" || start.ends_with(b"200"))
    }

    pub fn stop(mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.process), Signal::TERM)?;
        let status = self.process.wait()?;
        ensure!(status.success(), "{} ended with {status}", self.name);
        Ok(())
    }

    /// User and kernel time of all its threads.
    pub fn cpu_nanos(&self) -> Result<u64> {
        let mut total = self.twin.as_deref().map_or(Ok(0), Self::cpu_nanos)?;
        for thread in fs::read_dir(format!("/proc/{}/task", self.process.id()))? {
            let stats = fs::read_to_string(thread?.path().join("schedstat"))?;
            total += stats.split(' ').next().unwrap_or_default().parse::<u64>()?;
        }
        Ok(total)
    }

    pub fn resident_kibibytes(&self) -> Result<f64> {
        memory::resident_kibibytes(self.process.id())
    }

    pub fn logged_lines(&self) -> Result<u64> {
        let mut log = BufReader::new(File::open(&self.log)?);
        let mut count = self.twin.as_deref().map_or(Ok(0), Self::logged_lines)?;
        while log.skip_until(b'\n')? > 0 {
            count += 1;
        }
        Ok(count)
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        let _ = fs::remove_file(&self.log);
    }
}
