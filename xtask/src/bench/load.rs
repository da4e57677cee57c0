//! One measurement: the load of wrk or h2load, and what the proxy spent on it.

use std::{
    collections::VecDeque,
    fs,
    process::{Child, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::{
    contenders::{Contender, LOAD_CORE},
    tools::Tools,
    workload::{H2LOAD, Workload},
};
use crate::shell::command;

/// Between a generator's turns. After much longer, a proxy would take its connections for idle.
const PAUSE: Duration = Duration::from_millis(80);

pub struct Sample {
    pub requests: u64,
    pub cpu_micros: f64,
    pub per_second: f64,
    /// Only for [`Workload::Latency`].
    pub p99_micros: f64,
}

impl Sample {
    pub fn new(requests: u64, cpu_nanos: u64, seconds: u16) -> Self {
        Self {
            requests,
            cpu_micros: cpu_nanos as f64 / 1000.0 / requests as f64,
            per_second: requests as f64 / f64::from(seconds),
            p99_micros: 0.0,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Load<'a> {
    pub tools: &'a Tools,
    pub workload: Workload,
    /// For each contender.
    pub seconds: u16,
    /// For [`Workload::Latency`], in requests a second.
    pub rate: f64,
}

impl Load<'_> {
    /// Loads all at once. One may be starved meanwhile, so the reports are not judged. Returns each one's requests.
    pub fn warm_up(mut self, all: &[Contender]) -> Result<Vec<u64>> {
        if matches!(self.workload, Workload::Handshakes | Workload::Latency) {
            self.workload = Workload::Http1;
        }
        let mut runs = Vec::new();
        for contender in all {
            runs.push(Run::start(self, contender, 2)?);
        }
        let mut counts = Vec::new();
        for mut run in runs {
            counts.push(run.report()?.requests);
        }
        Ok(counts)
    }

    pub fn measure(self, all: &[&Contender]) -> Result<Vec<Sample>> {
        let mut handshakes = Vec::new();
        for contender in all {
            handshakes.push(self.handshake_nanos(contender)?);
        }
        let mut samples = Vec::new();
        // A paced generator would make up for a pause with a burst.
        if self.workload.is_paced() || all.len() == 1 {
            for (contender, handshake_nanos) in all.iter().zip(handshakes) {
                samples.push(Run::start(self, contender, self.seconds)?.finish(handshake_nanos)?);
            }
            return Ok(samples);
        }
        let mut runs = Vec::new();
        for contender in all {
            runs.push(Run::start(self, contender, self.seconds * all.len() as u16)?);
        }
        take_turns(&mut runs)?;
        for (run, handshake_nanos) in runs.into_iter().zip(handshakes) {
            samples.push(run.finish(handshake_nanos)?);
        }
        Ok(samples)
    }

    /// What the handshakes of a round's lasting connections cost. They can be a tenth of it, and have their own row.
    fn handshake_nanos(self, contender: &Contender) -> Result<u64> {
        let Some(connections) = self.workload.lasting_handshakes() else {
            return Ok(0);
        };
        let before = contender.cpu_nanos()?;
        let url = format!("https://127.0.0.1:{}/", contender.ports.tls);
        let done = command(&format!("taskset -c {LOAD_CORE} {H2LOAD} {connections} {url}")).output()?;
        let output = String::from_utf8_lossy(&done.stdout);
        let name = contender.name;
        ensure!(Report::parse(&output)?.is_clean, "{name} failed handshakes:\n{output}");
        Ok(contender.cpu_nanos()? - before)
    }
}

/// Lets one generator run at a time. A machine's speed drifts within a second, and short turns share that out evenly.
fn take_turns(runs: &mut [Run]) -> Result<()> {
    let turn = PAUSE / (runs.len() as u32 - 1);
    for run in runs.iter_mut() {
        run.signal(Signal::STOP)?;
    }
    let mut left: VecDeque<_> = runs.iter_mut().collect();
    while let Some(run) = left.pop_front() {
        run.signal(Signal::CONT)?;
        std::thread::sleep(turn);
        if run.is_running()? {
            run.signal(Signal::STOP)?;
            left.push_back(run);
        }
    }
    Ok(())
}

/// The load at work on one contender.
struct Run<'a> {
    load: Load<'a>,
    contender: &'a Contender,
    generators: Vec<Child>,
    cpu_before: u64,
}

impl<'a> Run<'a> {
    fn start(load: Load<'a>, contender: &'a Contender, seconds: u16) -> Result<Self> {
        let folder = &load.tools.folder;
        fs::write(folder.join("latencies"), "")?;
        let mut run = Self {
            load,
            contender,
            generators: Vec::new(),
            cpu_before: contender.cpu_nanos()?,
        };
        let mut targets = vec![contender];
        if load.workload == Workload::Processes {
            targets.push(contender.twin.as_deref().unwrap_or(contender));
        }
        for target in targets {
            let generator = load.workload.generator(load.tools, target.ports, seconds, load.rate);
            let mut launch = command(&format!("taskset -c {LOAD_CORE} {}", generator.words));
            for header in &generator.headers {
                launch.args(["-H", header]);
            }
            run.generators
                .push(launch.current_dir(folder).stdout(Stdio::piped()).spawn()?);
        }
        Ok(run)
    }

    /// A generator that has been waited for has given up its process ID.
    fn signal(&mut self, signal: Signal) -> Result<()> {
        for generator in &mut self.generators {
            if generator.try_wait()?.is_none() {
                kill_process(Pid::from_child(generator), signal)?;
            }
        }
        Ok(())
    }

    fn is_running(&mut self) -> Result<bool> {
        for generator in &mut self.generators {
            if generator.try_wait()?.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// That of all its generators together.
    fn report(&mut self) -> Result<Report> {
        let mut total = Report {
            requests: 0,
            is_clean: true,
            output: String::new(),
        };
        for generator in &mut self.generators {
            let output = std::io::read_to_string(generator.stdout.take().context("no report")?)?;
            ensure!(generator.wait()?.success(), "the load generator failed:\n{output}");
            let report = Report::parse(&output)?;
            total.requests += report.requests;
            total.is_clean &= report.is_clean;
            total.output += &output;
        }
        Ok(total)
    }

    fn finish(mut self, handshake_nanos: u64) -> Result<Sample> {
        let report = self.report()?;
        let spent = self.contender.cpu_nanos()? - self.cpu_before;
        let spent = spent
            .checked_sub(handshake_nanos)
            .context("the round is too short for its handshakes")?;
        let name = self.contender.name;
        let output = &report.output;
        ensure!(
            report.is_clean && report.requests > 0,
            "{name} failed requests:\n{output}"
        );
        let mut sample = Sample::new(report.requests, spent, self.load.seconds);
        if self.load.workload == Workload::Latency {
            sample.p99_micros = p99(&fs::read_to_string(self.load.tools.folder.join("latencies"))?)?;
        }
        Ok(sample)
    }
}

/// A stopped generator would never end by itself.
impl Drop for Run<'_> {
    fn drop(&mut self) {
        for generator in &mut self.generators {
            let _ = generator.kill();
            let _ = generator.wait();
        }
    }
}

/// What wrk or h2load has printed.
struct Report {
    requests: u64,
    is_clean: bool,
    output: String,
}

impl Report {
    fn parse(output: &str) -> Result<Self> {
        let word = |marker: &str, index: usize| {
            let line = output.lines().find(|line| line.contains(marker))?;
            line.split_whitespace().nth(index)
        };
        if let Some(of_wrk) = word("requests in", 0) {
            return Ok(Self {
                requests: of_wrk.parse()?,
                is_clean: !output.contains("Non-2xx") && !output.contains("Socket errors"),
                output: output.into(),
            });
        }
        let of_h2load = word("requests:", 7).with_context(|| format!("no count of requests in:\n{output}"))?;
        Ok(Self {
            requests: of_h2load.parse()?,
            is_clean: output.contains(" 0 failed, 0 errored") && output.contains(" 0 4xx, 0 5xx"),
            output: output.into(),
        })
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
