//! The proxy's end of the stream. It never gives up, and never takes config away for want of a controller.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    io,
    net::SocketAddr,
    ops::Bound,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use portico_ir::{self as ir, Demand, Directive, Key, Resource, SCHEMA_VERSION, Transaction, mesh::Credentials};
use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};
use tokio::{
    net::{TcpStream, ToSocketAddrs},
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};
use tokio_rustls::TlsConnector;

use crate::{
    Error, authority,
    cache::Cache,
    credentials::{self, OwnKey},
    or_stalled,
    wire::{Change, FromController, FromProxy, Hash, MAX_FRAME, Revision, Wire},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
const KEYS_PER_FRAME: usize = 1000;

/// What a report to the controller is about.
#[derive(Clone)]
enum Keys {
    /// All that the proxy runs. A list of them would add to the peak of memory at a start.
    All,
    /// Those that one transaction changed.
    Changed(Arc<Vec<Key>>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It needs nothing that the first release's controller lacks.
    Proxy,
    /// Its pod's callers expect mutual TLS of it.
    Sidecar { is_bypassed: bool },
}

pub struct ClientOptions {
    pub role: Role,
    /// A host and port.
    pub controller: String,
    /// The CAs to trust, in PEM.
    pub roots: String,
    /// Read for each connection, because the kubelet renews it.
    pub token_file: PathBuf,
    /// Where the config is kept across restarts. It holds keys, so it belongs in memory.
    pub cache_file: Option<PathBuf>,
    pub demand: watch::Receiver<Vec<Demand>>,
    pub directives: watch::Sender<Vec<Directive>>,
}

pub struct Client {
    options: ClientOptions,
    connector: TlsConnector,
    hashes: RefCell<BTreeMap<Key, Hash>>,
    /// What the leader has yet to hear, while there is a stream to it. A stream that stalls is ended.
    unreported: RefCell<Option<Vec<Keys>>>,
    /// They go to the proxy with the next transaction.
    new_credentials: RefCell<Option<Credentials>>,
    undecodable: RefCell<BTreeSet<Key>>,
    unopened: RefCell<Vec<Key>>,
    applied: Notify,
    leader: watch::Sender<Option<SocketAddr>>,
    outage: watch::Sender<Option<String>>,
    connected: Gauge,
    stalls: Counter,
    transactions: Counter,
}

impl Client {
    pub fn new(options: ClientOptions, registry: &mut Registry) -> Result<Self, rustls::Error> {
        let client = Self {
            outage: watch::Sender::new(Some("it has not connected yet".into())),
            connector: authority::connector(&options.roots)?,
            new_credentials: options.cache_file.as_deref().and_then(credentials::stored).into(),
            options,
            hashes: RefCell::default(),
            unreported: RefCell::default(),
            undecodable: RefCell::default(),
            unopened: RefCell::default(),
            applied: Notify::new(),
            leader: watch::Sender::new(None),
            connected: Gauge::default(),
            stalls: Counter::default(),
            transactions: Counter::default(),
        };
        registry.register(
            "config_connected",
            "Whether the config stream is up",
            client.connected.clone(),
        );
        registry.register(
            "config_stalls",
            "Config streams that were replaced for silence",
            client.stalls.clone(),
        );
        registry.register(
            "config_transactions",
            "Transactions applied",
            client.transactions.clone(),
        );
        Ok(client)
    }

    /// Why it has no config stream, while it has none.
    pub fn outage(&self) -> watch::Receiver<Option<String>> {
        self.outage.subscribe()
    }

    /// Never returns. After each call of `apply`, the proxy has a whole config. It returns the listeners that could not
    /// be opened, and is called again from time to time while there are any.
    pub async fn run(&self, apply: impl AsyncFnMut(Transaction) -> Vec<Key>) {
        tokio::join!(self.follow(apply), self.keep_leader_informed());
    }

    async fn follow(&self, mut apply: impl AsyncFnMut(Transaction) -> Vec<Key>) {
        let mut cache = Cache::new(self.options.cache_file.clone());
        let mut delay = FIRST_RETRY;
        let mut last_cause = String::new();
        loop {
            let started = Instant::now();
            let transactions_before = self.transactions.get();
            let Err(error) = self.receive(&mut cache, &mut apply).await;
            self.connected.set(0);
            self.outage.send_replace(Some(error.to_string()));
            cache.abandon();
            if matches!(error, Error::Stalled) {
                self.stalls.inc();
            }
            let had_stream = self.transactions.get() > transactions_before && !matches!(error, Error::Refused(_));
            // The controller ends each stream in time. If it has gone, the next attempt will tell.
            let is_routine = matches!(&error, Error::Io(cause) if cause.kind() == io::ErrorKind::UnexpectedEof);
            if had_stream && is_routine {
                last_cause.clear();
            } else if had_stream || last_cause != error.to_string() {
                last_cause = error.to_string();
                tracing::warn!(controller = self.options.controller, %error, "no config stream; trying again");
            }
            // The stored config may be old, so it is used only when no controller has a better one.
            if self.transactions.get() == 0
                && let Some(changes) = cache.stored()
            {
                tracing::info!("serving the stored config");
                let mut arrived = Arrived::default();
                for change in changes {
                    arrived.add(change);
                }
                self.apply(arrived, &mut apply).await;
            }
            delay = if started.elapsed() > LONGEST_RETRY * 2 {
                FIRST_RETRY
            } else {
                (delay * 2).min(LONGEST_RETRY)
            };
            sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }

    async fn receive(
        &self,
        cache: &mut Cache,
        apply: &mut impl AsyncFnMut(Transaction) -> Vec<Key>,
    ) -> Result<std::convert::Infallible, Error> {
        let key = OwnKey::generate()?;
        let mut wire = self.connect(&self.options.controller, Some(&key)).await?;
        let mut arrived = Arrived::default();
        let mut demand = self.demand();
        let running = || (self.transactions.get() > 0).then(|| self.hashes.borrow());
        loop {
            match self.next_frame(&mut wire, &mut demand).await? {
                FromController::Change(change) => {
                    cache.stage(&change, running().as_deref());
                    arrived.add(change);
                }
                FromController::Certificate { chain, roots } => {
                    self.store_credentials(key.with_certificate(chain, roots))
                }
                FromController::Commit => {
                    cache.commit(running().as_deref());
                    let keys = self.apply(std::mem::take(&mut arrived), apply).await;
                    self.report(&mut wire, &[keys]).await?;
                    self.outage.send_replace(None);
                    if self.connected.set(1) == 0 {
                        tracing::info!("in step with the controller");
                    }
                }
                FromController::Heartbeat { leader } => {
                    self.leader
                        .send_if_modified(|known| std::mem::replace(known, leader) != leader);
                    if !self.unopened.borrow().is_empty() {
                        self.unopened.replace(apply(Transaction::new()).await);
                        self.applied.notify_one();
                        wire.queue(&self.failing()).await?;
                    }
                    wire.send(&FromProxy::Heartbeat).await?;
                }
                FromController::Refused(cause) => return Err(Error::Refused(cause)),
                _ => return Err(Error::Unexpected),
            }
        }
    }

    fn store_credentials(&self, credentials: Credentials) {
        if let Some(path) = &self.options.cache_file
            && let Err(error) = credentials::store(path, &credentials)
        {
            tracing::warn!(%error, "the mesh's certificate cannot be stored");
        }
        self.new_credentials.replace(Some(credentials));
    }

    fn demand(&self) -> watch::Receiver<Vec<Demand>> {
        let mut demand = self.options.demand.clone();
        demand.mark_changed();
        demand
    }

    /// Meanwhile it carries on the exchange about scaling, since either stream may be the one to the leader.
    async fn next_frame(
        &self,
        wire: &mut Wire,
        demand: &mut watch::Receiver<Vec<Demand>>,
    ) -> Result<FromController, Error> {
        loop {
            tokio::select! {
                frame = wire.receive() => match frame? {
                    FromController::Directives(directives) => {
                        self.options.directives.send_replace(directives);
                    }
                    frame => return Ok(frame),
                },
                Ok(()) = demand.changed() => {
                    let report = demand.borrow_and_update().clone();
                    wire.send(&FromProxy::Demand(report)).await?;
                }
            }
        }
    }

    async fn apply(&self, arrived: Arrived, apply: &mut impl AsyncFnMut(Transaction) -> Vec<Key>) -> Keys {
        let Arrived {
            mut transaction,
            hashes,
            removed,
            undecodable,
        } = arrived;
        // This frees the list before memory peaks, and gives a map half the size of one that is filled in order.
        let hashes = BTreeMap::from_iter(hashes);
        if let Some(credentials) = self.new_credentials.take() {
            transaction.push((Credentials::key(), Some(Resource::Credentials(credentials.into()))));
        }
        self.unopened.replace(apply(transaction).await);
        self.transactions.inc();
        let mut known = self.hashes.borrow_mut();
        let mut failing = self.undecodable.borrow_mut();
        for key in &removed {
            known.remove(key);
        }
        for key in hashes.keys().chain(&removed) {
            failing.remove(key);
        }
        failing.extend(undecodable);
        let keys = if known.is_empty() && removed.is_empty() {
            *known = hashes;
            Keys::All
        } else {
            let changed = hashes.keys().cloned().chain(removed).collect();
            known.extend(hashes);
            Keys::Changed(Arc::new(changed))
        };
        if let Some(unreported) = self.unreported.borrow_mut().as_mut() {
            unreported.push(keys.clone());
        }
        self.applied.notify_one();
        keys
    }

    /// A stream that only reports has no key.
    async fn connect(&self, address: impl ToSocketAddrs, key: Option<&OwnKey>) -> Result<Wire, Error> {
        let is_witness = key.is_none();
        let token = tokio::fs::read_to_string(&self.options.token_file)
            .await?
            .trim()
            .to_owned();
        let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(address))
            .await
            .map_err(std::io::Error::from)??;
        stream.set_nodelay(true)?;
        let mut wire = Wire::new(or_stalled(self.connector.connect(authority::server_name()?, stream)).await?);
        wire.send(&FromProxy::Hello {
            version: SCHEMA_VERSION,
            token,
            is_witness,
            revision: Revision::LATEST,
            public_key: key.map(OwnKey::public),
            is_bypassed: self.options.role == Role::Sidecar { is_bypassed: true },
        })
        .await?;
        match wire.receive().await? {
            FromController::Welcome { revision, .. }
                if revision < Revision::MUTUAL_TLS && self.options.role != Role::Proxy =>
            {
                return Err(Error::OlderController);
            }
            FromController::Welcome { .. } => wire.trust(MAX_FRAME),
            FromController::Refused(cause) => return Err(Error::Refused(cause)),
            _ => return Err(Error::Unexpected),
        }
        if is_witness {
            self.unreported.replace(Some(Vec::new()));
        }
        self.report(&mut wire, &[Keys::All]).await?;
        Ok(wire)
    }

    async fn report(&self, wire: &mut Wire, transactions: &[Keys]) -> Result<(), Error> {
        for keys in transactions {
            match keys {
                Keys::All => self.report_all(wire).await?,
                Keys::Changed(keys) => self.report_changed(wire, keys).await?,
            }
        }
        wire.queue(&self.failing()).await?;
        wire.send(&FromProxy::Done).await
    }

    /// A transaction may be applied between two frames. It then has a report of its own, which follows this one.
    async fn report_all(&self, wire: &mut Wire) -> Result<(), Error> {
        let mut last = None;
        loop {
            let report = frame_after(last.as_ref(), &self.hashes.borrow());
            let Some((key, _)) = report.last() else {
                return Ok(());
            };
            last = Some(key.clone());
            wire.queue(&FromProxy::Have(report)).await?;
        }
    }

    async fn report_changed(&self, wire: &mut Wire, changed: &[Key]) -> Result<(), Error> {
        for keys in changed.chunks(KEYS_PER_FRAME) {
            let report = keys
                .iter()
                .map(|key| (key.clone(), self.hashes.borrow().get(key).copied()))
                .collect();
            wire.queue(&FromProxy::Have(report)).await?;
        }
        Ok(())
    }

    fn failing(&self) -> FromProxy {
        let mut keys: Vec<Key> = self.undecodable.borrow().iter().cloned().collect();
        keys.extend_from_slice(&self.unopened.borrow());
        FromProxy::Failing(keys)
    }

    /// The leader needs a stream of its own while the config comes from another replica.
    async fn keep_leader_informed(&self) {
        let mut leader = self.leader.subscribe();
        loop {
            let address = *leader.borrow_and_update();
            let reporting = async {
                let Some(address) = address else {
                    return std::future::pending().await;
                };
                let Err(error) = self.report_to_leader(address).await;
                tracing::debug!(%address, %error, "no stream to the leader");
                sleep(LONGEST_RETRY / 4).await;
            };
            tokio::select! {
                () = reporting => {}
                _ = leader.changed() => {}
            }
            self.unreported.take();
        }
    }

    async fn report_to_leader(&self, leader: SocketAddr) -> Result<std::convert::Infallible, Error> {
        let mut wire = self.connect(leader, None).await?;
        let mut demand = self.demand();
        loop {
            tokio::select! {
                heartbeat = self.next_frame(&mut wire, &mut demand) => {
                    heartbeat?;
                    wire.send(&FromProxy::Heartbeat).await?;
                }
                () = self.applied.notified() => {
                    let transactions = self.unreported.replace(Some(Vec::new())).unwrap_or_default();
                    self.report(&mut wire, &transactions).await?;
                }
            }
        }
    }
}

/// The next frame of a report on all keys. It is empty when none are left.
fn frame_after(last: Option<&Key>, hashes: &BTreeMap<Key, Hash>) -> Vec<(Key, Option<Hash>)> {
    let start = last.map_or(Bound::Unbounded, Bound::Excluded);
    let mut frame = Vec::new();
    for (key, hash) in hashes.range((start, Bound::Unbounded)).take(KEYS_PER_FRAME) {
        frame.push((key.clone(), Some(*hash)));
    }
    frame
}

/// A transaction so far.
#[derive(Default)]
struct Arrived {
    transaction: Transaction,
    hashes: Vec<(Key, Hash)>,
    removed: Vec<Key>,
    undecodable: Vec<Key>,
}

impl Arrived {
    /// Rules fail closed as they decode. Anything else that cannot be decoded is taken away, so that what needs it fails;
    /// except a route, whose requests would then fall to a broader one.
    fn add(&mut self, Change { key, value }: Change) {
        let Some((hash, raw)) = value else {
            self.removed.push(key.clone());
            self.transaction.push((key, None));
            return;
        };
        self.hashes.push((key.clone(), hash));
        match serde_json::from_str(raw.get()) {
            Ok(resource) => self.transaction.push((key, Some(resource))),
            Err(_) => {
                tracing::error!(resource = %key, "cannot be decoded");
                self.undecodable.push(key.clone());
                if key.kind != ir::Kind::Route {
                    self.transaction.push((key, None));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_on_all_keys_has_each_once_even_if_its_place_is_removed() {
        let mut hashes = BTreeMap::new();
        for number in 0..2500 {
            let key = Key {
                gateway: "shop/edge".into(),
                kind: ir::Kind::Route,
                name: number.to_string().into(),
            };
            hashes.insert(key, number);
        }
        let expected: Vec<_> = hashes.iter().map(|(key, hash)| (key.clone(), Some(*hash))).collect();

        let mut reported = frame_after(None, &hashes);
        for length in [KEYS_PER_FRAME, 500, 0] {
            let (last, _) = reported.last().unwrap();
            if length == 500 {
                hashes.remove(last);
            }
            let frame = frame_after(Some(last), &hashes);
            assert_eq!(frame.len(), length);
            reported.extend(frame);
        }
        assert_eq!(reported, expected);
    }
}
