//! One measurement: the load of wrk or h2load, and what the proxy spent on it.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
};

use anyhow::{Context, Result, ensure};

use super::contenders::{Contender, LOAD_CORE, Ports, Tools};
use crate::shell::{Run, command};

const CONNECTIONS: u16 = 64;
const IDLE_CONNECTIONS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Workload {
    Http1,
    Tls,
    Http2,
    Grpc,
    Handshakes,
    Large,
    Tcp,
    Latency,
    ByHost,
    ByPath,
    Idle,
}

impl Workload {
    pub fn title(self) -> &'static str {
        match self {
            Self::Http1 => "HTTP/1.1",
            Self::Tls => "HTTP/1.1 over TLS",
            Self::Http2 => "HTTP/2 over TLS",
            Self::Grpc => "Unary gRPC",
            Self::Handshakes => "New TLS connections",
            Self::Large => "1 MiB bodies",
            Self::Tcp => "TCP passthrough",
            Self::Latency => "p99 latency at a fixed rate",
            Self::ByHost => "5,000 routes, by host",
            Self::ByPath => "5,000 routes, by path",
            Self::Idle => "Memory for an idle connection",
        }
    }
}

pub struct Sample {
    pub cpu_micros: f64,
    pub per_second: f64,
    /// Only for [`Workload::Latency`].
    pub p99_micros: f64,
}

/// `rate` is for [`Workload::Latency`], in requests a second.
pub fn measure(tools: &Tools, contender: &Contender, workload: Workload, seconds: u16, rate: f64) -> Result<Sample> {
    let Ports { plain, tls, grpc, tcp } = contender.ports;
    let (wrk, h2load) = (format!("wrk -t1 -d{seconds}s -c{CONNECTIONS}"), format!("h2load -D{seconds}"));
    let generator = match workload {
        Workload::Http1 | Workload::Idle => format!("{wrk} http://127.0.0.1:{plain}/"),
        Workload::Tls => format!("{wrk} https://127.0.0.1:{tls}/"),
        Workload::Tcp => format!("{wrk} http://127.0.0.1:{tcp}/"),
        Workload::Large => format!("{wrk} -c8 http://127.0.0.1:{plain}/large"),
        Workload::ByHost => format!("{wrk} -s routes.lua http://127.0.0.1:{plain}/ host"),
        Workload::ByPath => format!("{wrk} -s routes.lua http://127.0.0.1:{plain}/ path"),
        Workload::Http2 => format!("{h2load} -c8 -m8 https://127.0.0.1:{tls}/"),
        Workload::Grpc => format!(
            "{h2load} -c8 -m8 -d message -H content-type:application/grpc -H te:trailers http://127.0.0.1:{grpc}/a.B/C"
        ),
        // Unlike wrk, it resumes no session.
        Workload::Handshakes => format!(
            "h2load --h1 -n{0} -c{0} -r10 --rate-period=10ms https://127.0.0.1:{tls}/",
            800 * u32::from(seconds)
        ),
        Workload::Latency => {
            fs::write(tools.folder.join("latencies"), "")?;
            format!(
                "{h2load} --h1 -c{CONNECTIONS} --rps={:.0} --log-file=latencies http://127.0.0.1:{plain}/",
                rate / f64::from(CONNECTIONS)
            )
        }
    };
    let before = cpu_nanos(contender.pid())?;
    let report = command(&format!("taskset -c {LOAD_CORE} {generator}")).current_dir(&tools.folder).read()?;
    let spent = cpu_nanos(contender.pid())? - before;
    let word = |marker: &str, at: usize| report.lines().find(|line| line.contains(marker))?.split_whitespace().nth(at);
    let (requests, is_clean) = match generator.starts_with("wrk") {
        true => (word("requests in", 0), !report.contains("Non-2xx") && !report.contains("Socket errors")),
        false => (word("requests:", 7), report.contains(" 0 failed, 0 errored") && report.contains(" 0 4xx, 0 5xx")),
    };
    let requests: f64 = requests.context("no request count")?.parse()?;
    ensure!(is_clean && requests > 0.0, "{} failed requests:\n{report}", contender.name);
    let p99_micros =
        if workload == Workload::Latency { p99(&fs::read_to_string(tools.folder.join("latencies"))?)? } else { 0.0 };
    Ok(Sample { cpu_micros: spent as f64 / 1000.0 / requests, per_second: requests / f64::from(seconds), p99_micros })
}

/// The first tenth is left out, since it has the connections' set-up.
fn p99(log: &str) -> Result<f64> {
    let mut all: Vec<u32> =
        log.lines().skip(log.lines().count() / 10).filter_map(|line| line.split('\t').nth(2)?.parse().ok()).collect();
    all.sort_unstable();
    Ok((*all.get(all.len() * 99 / 100).context("no latencies")?).into())
}

/// Each connection has had one request.
pub fn idle_kibibytes(contender: &Contender) -> Result<f64> {
    let resident = || -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", contender.pid()))?;
        Ok(status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next())
            .context("no size")?
            .parse()?)
    };
    let open = |_| -> Result<TcpStream> {
        let (mut stream, mut reply) = (TcpStream::connect(("127.0.0.1", contender.ports.plain))?, [0; 1024]);
        stream.write_all(b"GET / HTTP/1.1\r\nhost: one.test\r\n\r\n")?;
        ensure!(
            stream.read(&mut reply)? > 0 && reply.starts_with(b"HTTP/1.1 200"),
            "{} failed a request",
            contender.name
        );
        Ok(stream)
    };
    open(0)?;
    let (before, _held) = (resident()?, (0..IDLE_CONNECTIONS).map(open).collect::<Result<Vec<_>>>()?);
    Ok((resident()? - before) / IDLE_CONNECTIONS as f64)
}

/// User and kernel time of all the threads.
fn cpu_nanos(pid: u32) -> Result<u64> {
    let of_thread = |thread: std::io::Result<fs::DirEntry>| -> Result<u64> {
        let stats = fs::read_to_string(thread?.path().join("schedstat"))?;
        Ok(stats.split(' ').next().unwrap_or_default().parse()?)
    };
    fs::read_dir(format!("/proc/{pid}/task"))?.map(of_thread).sum()
}
