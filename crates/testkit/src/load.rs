//! Continuous traffic that remembers every failure. It never retries.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use rustls::ClientConfig;
use tokio::{sync::watch, task::JoinSet, time::timeout};

use crate::{
    PATIENCE,
    client::{Body, Client, Result, get},
    soon,
};

/// Between one client's requests, so that the load leaves a small machine room for the change under test.
const PACE: Duration = Duration::from_millis(5);
/// Ends the traffic of a test that has hung.
const LONGEST: Duration = Duration::from_secs(1800);

#[derive(Default)]
struct Tally {
    requests: usize,
    by_client: Vec<usize>,
    failures: Vec<String>,
    is_finished: bool,
}

#[derive(Default)]
pub struct Load {
    tally: Arc<watch::Sender<Tally>>,
    clients: JoinSet<()>,
}

impl Load {
    /// Two clients keep their connections, and one makes a new one for each request.
    pub fn start(address: SocketAddr) -> Self {
        let mut load = Self::default();
        load.add(address, None);
        load
    }

    /// With `tls`, the server's name is `any.test`, unless a target begins with another.
    pub fn add(&mut self, address: SocketAddr, tls: Option<ClientConfig>) {
        self.add_for("/", address, tls);
    }

    pub fn add_for(&mut self, target: &str, address: SocketAddr, tls: Option<ClientConfig>) {
        self.add_clients(target, address, tls, &[true, true, false]);
    }

    pub fn add_without_keep_alive(&mut self, address: SocketAddr) {
        self.add_clients("/", address, None, &[false]);
    }

    fn add_clients(&mut self, target: &str, address: SocketAddr, tls: Option<ClientConfig>, keep_alive: &[bool]) {
        for &keeps_alive in keep_alive {
            let tally = self.tally.clone();
            let tls = tls.clone();
            let started = Instant::now();
            let target = target.to_owned();
            let number = self.clients.len();
            tally.send_modify(|tally| tally.by_client.push(0));
            self.clients.spawn(async move {
                let mut connection = None;
                let mut pace = tokio::time::interval(PACE);
                pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
                while !tally.borrow().is_finished && started.elapsed() < LONGEST {
                    pace.tick().await;
                    let outcome = timeout(PATIENCE, request(address, &target, tls.as_ref(), &mut connection)).await;
                    let outcome = outcome.unwrap_or_else(|elapsed| Err(elapsed.into()));
                    if !keeps_alive {
                        connection = None;
                    }
                    tally.send_modify(|tally| {
                        tally.requests += 1;
                        tally.by_client[number] += 1;
                        if let Err(error) = outcome {
                            tally
                                .failures
                                .push(format!("{:?} {address}: {error:?}", started.elapsed()));
                        }
                    });
                }
            });
        }
    }

    /// Waits for so many more requests.
    pub async fn wait_for(&self, more: usize) {
        let goal = self.tally.borrow().requests + more;
        soon(self.tally.subscribe().wait_for(|tally| tally.requests >= goal))
            .await
            .unwrap();
    }

    /// The same for every client, so that none is left waiting for an earlier answer.
    pub async fn wait_for_each(&self, more: usize) {
        let before = self.tally.borrow().by_client.clone();
        let have_all = |tally: &Tally| {
            tally
                .by_client
                .iter()
                .zip(&before)
                .all(|(now, before)| *now >= before + more)
        };
        soon(self.tally.subscribe().wait_for(have_all)).await.unwrap();
    }

    /// Fails the test if a request has failed. Returns how many there have been.
    pub async fn check(&self) -> usize {
        self.wait_for(30).await;
        let Tally { requests, failures, .. } = &*self.tally.borrow();
        assert!(
            failures.is_empty(),
            "{} of {requests} requests failed: {:#?}",
            failures.len(),
            &failures[..failures.len().min(10)]
        );
        *requests
    }

    pub async fn finish(self) -> usize {
        let requests = self.check().await;
        self.tally.send_modify(|tally| tally.is_finished = true);
        self.clients.join_all().await;
        requests
    }
}

async fn request(
    address: SocketAddr,
    target: &str,
    tls: Option<&ClientConfig>,
    connection: &mut Option<Client>,
) -> Result<()> {
    let mut client = match (connection.take(), tls) {
        (Some(client), _) => client,
        (None, Some(config)) => {
            let head = get(target);
            let name = head.uri_ref().and_then(|uri| uri.host()).unwrap_or_default();
            Client::https(address, name, config.clone(), false).await?
        }
        (None, None) => Client::connect(address, false).await?,
    };
    let reply = client.try_send(get(target), Body::empty()).await?;
    if reply.header("connection") != "close" {
        *connection = Some(client);
    }
    if reply.status == 200 {
        Ok(())
    } else {
        Err(format!("{} {:?}", reply.status, reply.body).into())
    }
}
