//! Clients that do nothing wrong: of each version, to each backend, on a kept connection and on new ones.

use std::{collections::BTreeMap, fmt, net::SocketAddr, time::Duration};

use portico_testkit::client::{Client, Result, full, request};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::backends::PIECE;

const PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Outcomes {
    latencies: Vec<Duration>,
    /// How many requests were lost for each cause.
    pub failures: BTreeMap<String, usize>,
}

#[derive(Clone, Copy)]
struct SoundClient {
    address: SocketAddr,
    is_http2: bool,
    backend: &'static str,
    keeps_connection: bool,
}

pub async fn run(address: SocketAddr, end: Instant) -> Outcomes {
    let mut clients = JoinSet::new();
    for is_http2 in [false, true] {
        for backend in ["http1", "http2"] {
            for keeps_connection in [false, true] {
                let client = SoundClient {
                    address,
                    is_http2,
                    backend,
                    keeps_connection,
                };
                clients.spawn(client.run(end));
            }
        }
    }
    let mut all = Outcomes::default();
    for outcome in clients.join_all().await.into_iter().flatten() {
        match outcome {
            Ok(latency) => all.latencies.push(latency),
            Err(cause) => *all.failures.entry(cause).or_default() += 1,
        }
    }
    all.latencies.sort();
    all
}

impl SoundClient {
    async fn run(self, end: Instant) -> Vec<std::result::Result<Duration, String>> {
        let mut outcomes = Vec::new();
        let mut kept = None;
        while Instant::now() < end {
            let bytes = if outcomes.len() % 4 == 0 { PIECE.len() } else { 100 };
            let start = Instant::now();
            match self.exchange(kept.take(), bytes).await {
                Ok(client) => {
                    outcomes.push(Ok(start.elapsed()));
                    kept = self.keeps_connection.then_some(client);
                }
                Err(error) => {
                    let version = if self.is_http2 { "HTTP/2" } else { "HTTP/1.1" };
                    outcomes.push(Err(format!("{version} to {}, {bytes} bytes: {error:?}", self.backend)));
                }
            }
            sleep(PAUSE).await;
        }
        outcomes
    }

    /// It is a POST, so neither the proxy nor the client may try it again.
    async fn exchange(self, kept: Option<Client>, bytes: usize) -> Result<Client> {
        let mut client = match kept {
            Some(client) => client,
            None => Client::connect(self.address, self.is_http2).await?,
        };
        let sent = PIECE.slice(..bytes);
        let head = request("POST", &format!("/sound/{}", self.backend));
        let reply = client.try_send(head, full(sent.clone())).await?;
        if reply.status != 200 || reply.body != sent {
            return Err(format!("{} {:.40}", reply.status, String::from_utf8_lossy(&reply.body)).into());
        }
        Ok(client)
    }
}

impl fmt::Display for Outcomes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lost: usize = self.failures.values().sum();
        let [median, p99, most] = [50, 99, 100].map(|percent| {
            let index = self.latencies.len().saturating_sub(1) * percent / 100;
            self.latencies.get(index).copied().unwrap_or_default()
        });
        let total = lost + self.latencies.len();
        write!(formatter, "Sound clients lost {lost} of {total} requests. ")?;
        write!(
            formatter,
            "The median took {median:.1?}, the p99 {p99:.0?} and the slowest {most:.0?}."
        )?;
        for (cause, count) in &self.failures {
            write!(formatter, "\n- {count}: {cause}")?;
        }
        Ok(())
    }
}
