//! The proxies and the backend: one process each, with keep-alive upstream, the forwarding headers, and no access log.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Result, bail};

use crate::shell::{self, Run, command};

const PROXY_CORE: u8 = 0;
pub const LOAD_CORE: u8 = 1;

pub struct Tools {
    folder: PathBuf,
    portico: PathBuf,
    nginx: PathBuf,
}

impl Tools {
    pub fn install() -> Result<Self> {
        let folder = shell::output_folder("bench")?;
        let nginx = folder.join("nginx/sbin/nginx");
        if !nginx.exists() {
            command("micromamba create -q -y -c conda-forge nginx -p").arg(folder.join("nginx")).run()?;
        }
        if command("which haproxy wrk").read().is_err() {
            command("apt-get update -qq").run()?;
            command("apt-get install -y -qq haproxy wrk")
                .env("DEBIAN_FRONTEND", "noninteractive")
                .stdout(Stdio::null())
                .run()?;
        }
        Ok(Self { folder, portico: shell::release_build()?, nginx })
    }

    pub fn versions(&self) -> Result<String> {
        let nginx = String::from_utf8(Command::new(&self.nginx).arg("-v").output()?.stderr)?;
        let haproxy = command("haproxy -v").read()?.split_whitespace().take(3).collect::<Vec<_>>().join(" ");
        Ok(format!("{}; {}; {haproxy}", Command::new(&self.portico).arg("--version").read()?, nginx.trim()))
    }
}

pub struct Contender {
    pub name: &'static str,
    pub port: u16,
    process: Child,
}

impl Contender {
    /// `config` is a template, in which `$PORT` is where to listen. Its path becomes the last argument.
    fn start(
        tools: &Tools,
        name: &'static str,
        core: u8,
        (program, arguments): (&Path, &str),
        config: &str,
    ) -> Result<Self> {
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let path = tools.folder.join(format!("{}.conf", name.replace(' ', "-")));
        fs::write(&path, config.replace("$PORT", &port.to_string()))?;
        let mut launch = command(&format!("taskset -c {core}"));
        launch.arg(program).args(arguments.split(' ')).arg(path).current_dir(&tools.folder).stdout(Stdio::null());
        let contender = Self { name, port, process: launch.spawn()? };
        for _ in 0..200 {
            if TcpStream::connect(("127.0.0.1", port)).is_ok() {
                return Ok(contender);
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        bail!("{name} did not start")
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    fn any_nginx(tools: &Tools, name: &'static str, core: u8, upstream: &str, location: &str) -> Result<Self> {
        let config = format!(
            "daemon off; master_process off; user root root; pid nginx-$PORT.pid; error_log stderr error;
            events {{ worker_connections 4096; }}
            http {{
              access_log off; keepalive_requests 1000000000;
              client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
              {upstream}
              server {{ listen 127.0.0.1:$PORT; location / {{ {location} }} }}
            }}"
        );
        Self::start(tools, name, core, (&tools.nginx, "-e stderr -p . -c"), &config)
    }

    pub fn backend(tools: &Tools) -> Result<Self> {
        Self::any_nginx(tools, "backend", LOAD_CORE, "", "return 200 'Hello, world.';")
    }

    pub fn nginx(tools: &Tools, name: &'static str, backend: u16) -> Result<Self> {
        let upstream =
            format!("upstream backend {{ server 127.0.0.1:{backend}; keepalive 256; keepalive_requests 1000000000; }}");
        let location = "proxy_pass http://backend; proxy_http_version 1.1; proxy_set_header Connection '';
            proxy_set_header Host $http_host; proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
            proxy_set_header X-Forwarded-Proto $scheme; proxy_set_header X-Forwarded-Host $http_host;";
        Self::any_nginx(tools, name, PROXY_CORE, &upstream, location)
    }

    pub fn haproxy(tools: &Tools, backend: u16) -> Result<Self> {
        let config = format!(
            "global\n nbthread 1\n maxconn 1000
            defaults\n mode http\n timeout connect 5s\n timeout client 75s\n timeout server 300s
            frontend front\n bind 127.0.0.1:$PORT\n option forwardfor\n default_backend back
              http-request set-header X-Forwarded-Proto http
              http-request set-header X-Forwarded-Host %[req.hdr(host)]
            backend back\n http-reuse always\n server one 127.0.0.1:{backend}\n"
        );
        Self::start(tools, "HAProxy", PROXY_CORE, (Path::new("haproxy"), "-db -f"), &config)
    }

    pub fn portico(tools: &Tools, backend: u16) -> Result<Self> {
        let config = include_str!("portico.yaml").replace("$BACKEND", &backend.to_string());
        Self::start(tools, "Portico", PROXY_CORE, (&tools.portico, "run"), &config)
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
