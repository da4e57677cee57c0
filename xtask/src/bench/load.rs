//! One measurement: wrk's load, and the CPU time that the proxy spent on it.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::contenders::{Contender, LOAD_CORE};
use crate::shell::{Run, command};

pub struct Sample {
    pub cpu_micros: f64,
    pub per_second: f64,
    pub p99_millis: f64,
}

pub fn measure(contender: &Contender, seconds: u16) -> Result<Sample> {
    let before = cpu_nanos(contender.pid())?;
    let wrk =
        format!("taskset -c {LOAD_CORE} wrk -t1 -c64 -d{seconds}s --latency http://127.0.0.1:{}/", contender.port);
    let report = command(&wrk).read()?;
    let spent = cpu_nanos(contender.pid())? - before;
    ensure!(
        !report.contains("Non-2xx") && !report.contains("Socket errors"),
        "{} failed requests:\n{report}",
        contender.name
    );
    let word = |marker: &str, at: usize| report.lines().find(|line| line.contains(marker))?.split_whitespace().nth(at);
    let requests: f64 = word("requests in", 0).context("no request count")?.parse()?;
    let p99 = word("99%", 1).context("no latency")?;
    let units = [("us", 0.001), ("ms", 1.0), ("s", 1000.0)];
    let p99_millis =
        units.into_iter().find_map(|(unit, scale)| Some(p99.strip_suffix(unit)?.parse::<f64>().ok()? * scale));
    Ok(Sample {
        cpu_micros: spent as f64 / 1000.0 / requests,
        per_second: word("Requests/sec", 1).context("no rate")?.parse()?,
        p99_millis: p99_millis.context("no latency")?,
    })
}

/// User and kernel time of all the threads.
fn cpu_nanos(pid: u32) -> Result<u64> {
    let of_thread = |thread: std::io::Result<fs::DirEntry>| -> Result<u64> {
        let stats = fs::read_to_string(thread?.path().join("schedstat"))?;
        Ok(stats.split(' ').next().unwrap_or_default().parse()?)
    };
    fs::read_dir(format!("/proc/{pid}/task"))?.map(of_thread).sum()
}
