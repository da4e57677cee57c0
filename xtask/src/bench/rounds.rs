//! Paired rounds. The machine's speed drifts, so contenders are compared round by round.

use std::fmt;

use anyhow::{Result, ensure};

use super::{
    clients,
    contenders::{Contender, Setup},
    load::{Load, Sample},
    workload::Workload,
};

/// Two processes of one program can differ by 3% for all their lives, so each has only a few rounds.
const ROUNDS_OF_A_PROCESS: usize = 3;
/// The lines that a proxy may still have in its buffer when its log is counted.
const UNWRITTEN_LINES: u64 = 1000;

/// One contender's sample from each round.
pub struct Series {
    pub name: &'static str,
    samples: Vec<Sample>,
}

pub type Figure = fn(&Sample) -> f64;
pub const CPU: Figure = |sample| sample.cpu_micros;

#[derive(Clone, Copy)]
pub struct Quartiles {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Quartiles {
    pub fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.collect();
        values.sort_by(f64::total_cmp);
        let at = |quarter: usize| values[((values.len() - 1) * quarter + 2) / 4];
        Self {
            low: at(1),
            median: at(2),
            high: at(3),
        }
    }
}

impl fmt::Display for Quartiles {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:.2} ({:.2} to {:.2})", self.median, self.low, self.high)
    }
}

impl Series {
    pub fn median(&self, figure: Figure) -> f64 {
        Quartiles::of(self.samples.iter().map(figure)).median
    }

    /// The median, for a table.
    pub fn micros(&self, figure: Figure) -> String {
        let median = self.median(figure);
        let decimals = usize::from(median < 100.0);
        format!("{median:.decimals$} µs")
    }

    pub fn ratio_to(&self, other: &Series, figure: Figure) -> Quartiles {
        let pairs = self.samples.iter().zip(&other.samples);
        Quartiles::of(pairs.map(|(own, other)| figure(own) / figure(other)))
    }
}

/// Returns a series for each of the contenders that `start` gives, in the same order.
pub fn run<const N: usize>(
    load: Load<'_>,
    rounds: u16,
    start: impl Fn() -> Result<[Contender; N]>,
) -> Result<[Series; N]> {
    let mut series: [Series; N] = std::array::from_fn(|_| Series {
        name: "",
        samples: Vec::new(),
    });
    let rounds: Vec<usize> = (0..rounds.into()).collect();
    for of_one_process in rounds.chunks(ROUNDS_OF_A_PROCESS) {
        let all = start()?;
        let mut requests = load.warm_up(&all)?;
        for round in of_one_process {
            // The order changes, so that none always follows the same other.
            let mut order: [usize; N] = std::array::from_fn(|place| (place + round / 2) % N);
            if round % 2 == 1 {
                order.reverse();
            }
            let contenders = order.map(|index| &all[index]);
            let samples = match load.workload {
                Workload::Pauses => clients::with_pauses(&contenders, 3 * load.seconds)?,
                _ => load.measure(&contenders)?,
            };
            for (index, sample) in order.into_iter().zip(samples) {
                requests[index] += sample.requests;
                series[index].name = all[index].name;
                series[index].samples.push(sample);
            }
        }
        if load.workload.setup() == Setup::Everyday {
            check_logs(&all, &requests)?;
        }
    }
    Ok(series)
}

/// A proxy that drops lines would look cheaper than it is.
fn check_logs(all: &[Contender], requests: &[u64]) -> Result<()> {
    for (contender, requests) in all.iter().zip(requests) {
        let name = contender.name;
        let lines = contender.logged_lines()?;
        ensure!(
            lines + UNWRITTEN_LINES >= *requests,
            "{name} logged {lines} of {requests} requests"
        );
    }
    Ok(())
}
