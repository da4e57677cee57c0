//! Measurements with clients that are mostly idle, which wrk and h2load cannot be.

use std::{
    collections::BTreeMap,
    io::{Read, Write},
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use portico_testkit::PATIENCE;
use rustix::thread::{CpuSet, sched_setaffinity};

use super::{
    contenders::{Contender, LOAD_CORE},
    everyday,
    load::Sample,
};

const IDLE_CLIENTS: usize = 10_000;
const PAUSING_CLIENTS: u32 = 500;
const PAUSE: Duration = Duration::from_secs(1);

struct Client(TcpStream);

impl Client {
    fn connect(contender: &Contender) -> Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", contender.ports.plain))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(stream))
    }

    /// Returns the response's body.
    fn send(&mut self, request: &str) -> Result<String> {
        self.0.write_all(request.as_bytes())?;
        let mut response = String::new();
        let mut buffer = [0; 8192];
        loop {
            let count = self.0.read(&mut buffer)?;
            ensure!(count > 0, "the connection was closed");
            response += str::from_utf8(&buffer[..count])?;
            if let Some((head, body)) = response.split_once("\r\n\r\n")
                && body.len() == content_length(head)?
            {
                ensure!(head.starts_with("HTTP/1.1 200"), "a request failed:\n{head}");
                return Ok(body.into());
            }
        }
    }
}

fn content_length(head: &str) -> Result<usize> {
    let head = head.to_ascii_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    Ok(length.context("a response has no length")?.parse()?)
}

/// Each has had one request.
fn open_clients(contender: &Contender, count: usize) -> Result<Vec<Client>> {
    let request = everyday::http1_request();
    let mut clients = Vec::new();
    for _ in 0..count {
        let mut client = Client::connect(contender)?;
        client.send(&request)?;
        clients.push(client);
    }
    Ok(clients)
}

pub fn idle_kibibytes(contender: &Contender) -> Result<f64> {
    open_clients(contender, 1)?;
    let before = contender.resident_kibibytes()?;
    let _held = open_clients(contender, IDLE_CLIENTS)?;
    Ok((contender.resident_kibibytes()? - before) / IDLE_CLIENTS as f64)
}

/// Each client sends a request every second. They are spread evenly, so each request finds its proxy asleep.
pub fn with_pauses(all: &[&Contender], seconds: u16) -> Result<Vec<Sample>> {
    let on_load_core = || {
        let mut cores = CpuSet::new();
        cores.set(LOAD_CORE);
        sched_setaffinity(None, &cores)?;
        send_with_pauses(all, seconds)
    };
    let outcome = thread::scope(|scope| scope.spawn(on_load_core).join());
    outcome.map_err(|_| anyhow!("the clients' thread has panicked"))?
}

fn send_with_pauses(all: &[&Contender], seconds: u16) -> Result<Vec<Sample>> {
    let mut clients = Vec::new();
    for contender in all {
        clients.push(open_clients(contender, PAUSING_CLIENTS as usize)?);
    }
    thread::sleep(PAUSE);
    let mut before = Vec::new();
    for contender in all {
        before.push(contender.cpu_nanos()?);
    }
    let request = everyday::http1_request();
    let requests = PAUSING_CLIENTS * u32::from(seconds);
    let spacing = PAUSE / PAUSING_CLIENTS / all.len() as u32;
    let mut due = Instant::now();
    for number in 0..requests {
        for own in &mut clients {
            due += spacing;
            thread::sleep(due.saturating_duration_since(Instant::now()));
            own[(number % PAUSING_CLIENTS) as usize].send(&request)?;
        }
    }
    let mut samples = Vec::new();
    for (contender, before) in all.iter().zip(before) {
        samples.push(Sample::new(requests.into(), contender.cpu_nanos()? - before, seconds));
    }
    Ok(samples)
}

/// How many of so many connections each of a new Portico's threads takes.
///
/// With one request at a time, each thread has one connection to the backend, which answers with its number.
pub fn spread_over_threads(portico: &Contender, count: usize) -> Result<Vec<usize>> {
    let mut counts = BTreeMap::<String, usize>::new();
    let mut held = Vec::new();
    for _ in 0..count {
        let mut client = Client::connect(portico)?;
        let number = client.send("GET /connection HTTP/1.1\r\nhost: one.test\r\n\r\n")?;
        *counts.entry(number).or_default() += 1;
        held.push(client);
    }
    Ok(counts.into_values().collect())
}
