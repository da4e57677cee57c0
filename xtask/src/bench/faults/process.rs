//! The proxy under test, and what the system says that it uses.

use std::{fs, net::SocketAddr, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, bail};
use portico_testkit::client::{Client, get};
use tokio::{
    process::{Child, Command},
    time::sleep,
};

use crate::{
    bench::memory,
    shell::{self, free_address},
};

pub struct Portico {
    pub address: SocketAddr,
    admin: SocketAddr,
    process: Child,
}

#[derive(Clone, Copy)]
pub struct Usage {
    pub resident_mebibytes: f64,
    pub files: usize,
}

impl Usage {
    pub fn max(self, other: Self) -> Self {
        Self {
            resident_mebibytes: self.resident_mebibytes.max(other.resident_mebibytes),
            files: self.files.max(other.files),
        }
    }
}

impl Portico {
    /// Its log goes to `target/bench/faults.log`.
    pub async fn start(program: &Path, manifests: &str) -> Result<Self> {
        let address = free_address()?;
        let admin = free_address()?;
        let folder = shell::output_folder("bench")?;
        let path = folder.join("faults.yaml");
        fs::write(&path, manifests.replace("$PORT", &address.port().to_string()))?;
        let process = Command::new(program)
            .args(["run", "--threads=2", &format!("--admin={admin}")])
            .arg(path)
            .stdout(Stdio::null())
            .stderr(fs::File::create(folder.join("faults.log"))?)
            .kill_on_drop(true)
            .spawn()?;
        for _ in 0..100 {
            sleep(Duration::from_millis(100)).await;
            if let Ok(mut client) = Client::connect(admin, false).await
                && client.send(get("/readyz")).await.status == 200
            {
                return Ok(Self {
                    address,
                    admin,
                    process,
                });
            }
        }
        bail!("Portico did not start")
    }

    fn pid(&self) -> Result<u32> {
        self.process.id().context("Portico has ended")
    }

    pub fn usage(&self) -> Result<Usage> {
        let pid = self.pid()?;
        Ok(Usage {
            resident_mebibytes: memory::resident_kibibytes(pid)? / 1024.0,
            files: fs::read_dir(format!("/proc/{pid}/fd"))?.count(),
        })
    }

    pub fn peak_resident_mebibytes(&self) -> Result<f64> {
        Ok(memory::peak_kibibytes(self.pid()?)? / 1024.0)
    }

    pub async fn metric(&self, series: &str) -> Result<u64> {
        let reply = Client::http1(self.admin).await.send(get("/metrics")).await;
        let start = format!("portico_proxy_{series} ");
        let value = str::from_utf8(&reply.body)?
            .lines()
            .find_map(|line| line.strip_prefix(&start));
        Ok(value.with_context(|| format!("there is no {series}"))?.parse()?)
    }
}
