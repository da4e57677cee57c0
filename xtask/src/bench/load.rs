//! One measurement: the load of wrk or h2load, and what the proxy spent on it.

use std::{
    collections::VecDeque,
    fs,
    io::{Read, Write},
    net::TcpStream,
    process::{Child, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::contenders::{Contender, LOAD_CORE, Ports, Tools};
use crate::shell::command;

const CONNECTIONS: u16 = 64;
/// Left to choose, the proxies agree on different key exchanges, by the machine's OpenSSL settings.
const H2LOAD: &str = "h2load --groups=X25519";
const IDLE_CONNECTIONS: usize = 10_000;
/// Between a generator's turns. After much longer, a proxy would take its connections for idle.
const PAUSE: Duration = Duration::from_millis(80);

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

    /// Whether the generator sets the rate.
    pub fn is_paced(self) -> bool {
        matches!(self, Self::Handshakes | Self::Latency)
    }

    fn generator(self, Ports { plain, tls, grpc, tcp }: Ports, seconds: u16, rate: f64) -> String {
        let (wrk, h2load) = (
            format!("wrk -t1 -d{seconds}s -c{CONNECTIONS}"),
            format!("{H2LOAD} -D{seconds}"),
        );
        match self {
            Self::Http1 | Self::Idle => format!("{wrk} http://127.0.0.1:{plain}/"),
            Self::Tls => format!("{h2load} --h1 -c{CONNECTIONS} https://127.0.0.1:{tls}/"),
            Self::Tcp => format!("{wrk} http://127.0.0.1:{tcp}/"),
            Self::Large => format!("{wrk} -c8 http://127.0.0.1:{plain}/large"),
            Self::ByHost => format!("{wrk} -s routes.lua http://127.0.0.1:{plain}/ host"),
            Self::ByPath => format!("{wrk} -s routes.lua http://127.0.0.1:{plain}/ path"),
            Self::Http2 => format!("{h2load} -c8 -m8 https://127.0.0.1:{tls}/"),
            Self::Grpc => format!(
                "{h2load} -c8 -m8 -d message -H content-type:application/grpc -H te:trailers http://127.0.0.1:{grpc}/a.B/C"
            ),
            // It resumes no session.
            Self::Handshakes => format!(
                "{H2LOAD} --h1 -n{0} -c{0} -r10 --rate-period=10ms https://127.0.0.1:{tls}/",
                800 * u32::from(seconds)
            ),
            Self::Latency => format!(
                "{h2load} --h1 -c{CONNECTIONS} --rps={:.0} --log-file=latencies http://127.0.0.1:{plain}/",
                rate / f64::from(CONNECTIONS)
            ),
        }
    }
}

pub struct Sample {
    pub cpu_micros: f64,
    pub per_second: f64,
    /// Only for [`Workload::Latency`].
    pub p99_micros: f64,
}

/// Loads all at once. One may be starved meanwhile, so the reports are not read.
pub fn warm_up(tools: &Tools, all: &[Contender], workload: Workload) -> Result<()> {
    let workload = if workload.is_paced() { Workload::Http1 } else { workload };
    let loads = all
        .iter()
        .map(|one| Load::start(tools, one, workload, 2, 0.0))
        .collect::<Result<Vec<_>>>()?;
    loads.into_iter().try_for_each(|mut load| load.report().map(drop))
}

/// Gives each contender `seconds` of load. `rate` is for [`Workload::Latency`], in requests a second.
pub fn measure(tools: &Tools, all: &[&Contender], workload: Workload, seconds: u16, rate: f64) -> Result<Vec<Sample>> {
    let handshakes = all
        .iter()
        .map(|one| handshake_nanos(one, workload))
        .collect::<Result<Vec<_>>>()?;
    // A paced generator would make up for a pause with a burst.
    if workload.is_paced() || all.len() == 1 {
        let run = |(one, handshakes)| Load::start(tools, one, workload, seconds, rate)?.finish(seconds, handshakes);
        return all.iter().copied().zip(handshakes).map(run).collect();
    }
    let start = |one| Load::start(tools, one, workload, seconds * all.len() as u16, rate);
    let mut loads = all.iter().copied().map(start).collect::<Result<Vec<_>>>()?;
    take_turns(&mut loads)?;
    loads
        .into_iter()
        .zip(handshakes)
        .map(|(load, handshakes)| load.finish(seconds, handshakes))
        .collect()
}

/// What the handshakes of a round's lasting connections cost. They can be a tenth of the round, and have their own row.
fn handshake_nanos(contender: &Contender, workload: Workload) -> Result<u64> {
    let connections = match workload {
        Workload::Tls => format!("--h1 -n{CONNECTIONS} -c{CONNECTIONS}"),
        Workload::Http2 => "-n8 -c8".into(),
        _ => return Ok(0),
    };
    let (before, port) = (cpu_nanos(contender.pid())?, contender.ports.tls);
    let done = command(&format!(
        "taskset -c {LOAD_CORE} {H2LOAD} {connections} https://127.0.0.1:{port}/"
    ))
    .output()?;
    let report = String::from_utf8_lossy(&done.stdout);
    ensure!(
        report.contains(" 0 failed, 0 errored"),
        "{} failed handshakes:\n{report}",
        contender.name
    );
    Ok(cpu_nanos(contender.pid())? - before)
}

/// Lets one generator run at a time. A machine's speed drifts within a second, and short turns share that out evenly.
fn take_turns(loads: &mut [Load]) -> Result<()> {
    let turn = PAUSE / (loads.len() as u32 - 1);
    loads.iter().try_for_each(|load| load.signal(Signal::STOP))?;
    let mut left: VecDeque<_> = loads.iter_mut().collect();
    while let Some(load) = left.pop_front() {
        load.signal(Signal::CONT)?;
        std::thread::sleep(turn);
        if load.generator.try_wait()?.is_none() {
            load.signal(Signal::STOP)?;
            left.push_back(load);
        }
    }
    Ok(())
}

struct Load<'a> {
    tools: &'a Tools,
    contender: &'a Contender,
    workload: Workload,
    generator: Child,
    cpu_before: u64,
}

impl<'a> Load<'a> {
    fn start(tools: &'a Tools, contender: &'a Contender, workload: Workload, seconds: u16, rate: f64) -> Result<Self> {
        fs::write(tools.folder.join("latencies"), "")?;
        let cpu_before = cpu_nanos(contender.pid())?;
        let mut generator = command(&format!(
            "taskset -c {LOAD_CORE} {}",
            workload.generator(contender.ports, seconds, rate)
        ));
        let generator = generator.current_dir(&tools.folder).stdout(Stdio::piped()).spawn()?;
        Ok(Self {
            tools,
            contender,
            workload,
            generator,
            cpu_before,
        })
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.generator), signal)?)
    }

    fn report(&mut self) -> Result<String> {
        let report = std::io::read_to_string(self.generator.stdout.take().context("no report")?)?;
        ensure!(self.generator.wait()?.success(), "the load generator failed:\n{report}");
        Ok(report)
    }

    fn finish(mut self, seconds: u16, handshake_nanos: u64) -> Result<Sample> {
        let report = self.report()?;
        let spent = cpu_nanos(self.contender.pid())? - self.cpu_before;
        let spent = spent
            .checked_sub(handshake_nanos)
            .context("the round is too short for its handshakes")?;
        let word = |marker: &str, at: usize| {
            report
                .lines()
                .find(|line| line.contains(marker))?
                .split_whitespace()
                .nth(at)
        };
        let (requests, is_clean) = match word("requests in", 0) {
            Some(count) => (
                Some(count),
                !report.contains("Non-2xx") && !report.contains("Socket errors"),
            ),
            None => (
                word("requests:", 7),
                report.contains(" 0 failed, 0 errored") && report.contains(" 0 4xx, 0 5xx"),
            ),
        };
        let requests: f64 = requests.context("no request count")?.parse()?;
        ensure!(
            is_clean && requests > 0.0,
            "{} failed requests:\n{report}",
            self.contender.name
        );
        let p99_micros = match self.workload {
            Workload::Latency => p99(&fs::read_to_string(self.tools.folder.join("latencies"))?)?,
            _ => 0.0,
        };
        Ok(Sample {
            cpu_micros: spent as f64 / 1000.0 / requests,
            per_second: requests / f64::from(seconds),
            p99_micros,
        })
    }
}

/// A stopped generator would never end by itself.
impl Drop for Load<'_> {
    fn drop(&mut self) {
        let _ = self.generator.kill();
        let _ = self.generator.wait();
    }
}

/// The first tenth is left out, since it has the connections' set-up.
fn p99(log: &str) -> Result<f64> {
    let mut all: Vec<u32> = log
        .lines()
        .skip(log.lines().count() / 10)
        .filter_map(|line| line.split('\t').nth(2)?.parse().ok())
        .collect();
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
    let (before, _held) = (
        resident()?,
        (0..IDLE_CONNECTIONS).map(open).collect::<Result<Vec<_>>>()?,
    );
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
