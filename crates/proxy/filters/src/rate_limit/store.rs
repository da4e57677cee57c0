//! Buckets in Redis or Valkey, on the server's own clock.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::{Arc, LazyLock},
    time::Duration,
};

use foldhash::HashMap;
use portico_ir::policy as ir;
use portico_net::{Id, limits};
use portico_upstream::Upstreams;
use redis::{AsyncConnectionConfig, RedisConnectionInfo, Script, aio::MultiplexedConnection};
use tokio::{
    sync::Notify,
    task::{JoinHandle, spawn_local},
    time::{Instant, timeout},
};

use super::buckets::Rate;
use crate::Counters;

/// After a failure, requests do not wait for the store again for this long.
const PAUSE: Duration = Duration::from_secs(1);

/// How many read-only endpoints one request goes past.
const MOST_REPLICAS: usize = 8;

/// Takes the interval in microseconds and the burst, and returns how many milliseconds to wait.
static TAKE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local time = redis.call('TIME')
        local now = time[1] * 1e6 + time[2]
        local full_at = math.max(tonumber(redis.call('GET', KEYS[1]) or 0), now) + ARGV[1]
        local wait = full_at - now - ARGV[1] * ARGV[2]
        if wait > 0 then return math.ceil(wait / 1000) end
        redis.call('SET', KEYS[1], string.format('%.0f', full_at), 'PX', string.format('%.0f', (full_at - now) / 1000 + 1))
        return 0",
    )
});

#[derive(Clone)]
pub(super) struct Store {
    /// Equal for limits that can share a connection.
    id: Id,
    backend: Id,
    pub spec: ir::Store,
}

impl Store {
    pub fn new(gateway: &str, spec: &ir::Store) -> Self {
        Self {
            id: Id::of_settings(&(gateway, spec)),
            backend: Id::of(gateway, &spec.backend),
            spec: spec.clone(),
        }
    }

    /// All proxies must count in one place, so each goes through the endpoints in the same order.
    async fn open(&self, upstreams: &Upstreams, endpoint: usize) -> Result<Connected, String> {
        let backend = upstreams.backend(self.backend).ok_or("its backend is invalid")?;
        let stream = upstreams.connect_to_nth(&backend, endpoint).await;
        let stream = stream.map_err(|error| error.reason())?;
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (mut connection, driver) = MultiplexedConnection::new_with_config(&self.login(), stream, config)
            .await
            .map_err(|error| error.category().to_owned())?;
        let driver = spawn_local(driver);
        // Otherwise the first request would take three round trips. If this fails, that request says why.
        let _: Result<String, _> = TAKE.load_async(&mut connection).await;
        Ok(Connected { connection, driver })
    }

    fn login(&self) -> RedisConnectionInfo {
        let mut login = RedisConnectionInfo::default()
            .set_db(self.spec.database.into())
            .set_skip_set_lib_name();
        if let Some(username) = &self.spec.username {
            login = login.set_username(username);
        }
        if let Some(password) = &self.spec.password {
            login = login.set_password(String::from_utf8_lossy(password.expose()));
        }
        login
    }
}

/// One thread's connections to stores.
pub(crate) struct RateStores {
    upstreams: Rc<Upstreams>,
    counters: Arc<Counters>,
    links: RefCell<HashMap<Id, Rc<Link>>>,
}

#[derive(Default)]
struct Link {
    state: RefCell<State>,
    connecting_has_ended: Notify,
    /// The place of the endpoint in the backend's list. It stays at the first until that turns out to be a replica.
    endpoint: Cell<usize>,
    paused_until: Cell<Option<Instant>>,
    last_used: Cell<Option<Instant>>,
}

#[derive(Default)]
enum State {
    #[default]
    Closed,
    Connecting,
    Connected(Connected),
    /// For the log.
    Failed(String),
}

struct Connected {
    connection: MultiplexedConnection,
    /// It ends when the server closes the connection, as it does with idle ones.
    driver: JoinHandle<()>,
}

impl RateStores {
    pub fn new(upstreams: Rc<Upstreams>, counters: Arc<Counters>) -> Self {
        Self {
            upstreams,
            counters,
            links: RefCell::default(),
        }
    }

    /// How long to wait, or `None` if the store does not say.
    pub(super) async fn take(&self, store: &Store, bucket: Id, rate: Rate) -> Option<Duration> {
        let link = self.links.borrow_mut().entry(store.id).or_default().clone();
        let began = Instant::now();
        link.last_used.set(Some(began));
        if !link.is_paused_at(began) {
            let asking = link.take(&self.upstreams, store, bucket, rate);
            match timeout(Duration::from_millis(store.spec.timeout_ms), asking).await {
                Ok(Ok(wait)) => return Some(wait),
                Ok(Err(cause)) => link.fail(began, &cause),
                Err(_) => link.fail(began, "timed out"),
            }
        }
        self.counters.rate_store_failures.increment();
        None
    }

    pub fn sweep(&self) {
        let is_in_use = |link: &Link| {
            link.last_used
                .get()
                .is_some_and(|used| used.elapsed() < limits::POOL_IDLE)
        };
        self.links.borrow_mut().retain(|_, link| is_in_use(link));
    }
}

impl Link {
    fn is_paused_at(&self, time: Instant) -> bool {
        self.paused_until.get().is_some_and(|until| until > time)
    }

    /// Requests that were under way together are one failure.
    fn fail(&self, began: Instant, cause: &str) {
        if !self.is_paused_at(began) {
            tracing::warn!(?cause, "the rate limit store failed");
            self.disconnect();
        }
        self.paused_until.set(Some(Instant::now() + PAUSE));
    }

    fn disconnect(&self) {
        let mut state = self.state.borrow_mut();
        if matches!(*state, State::Connected(_)) {
            *state = State::Closed;
        }
    }

    /// An error is for the log, and has nothing of the login in it.
    async fn take(
        self: &Rc<Self>,
        upstreams: &Rc<Upstreams>,
        store: &Store,
        bucket: Id,
        rate: Rate,
    ) -> Result<Duration, String> {
        let Id([high, low]) = bucket;
        let mut call = TAKE.key(format!("portico:rate:{high:016x}{low:016x}"));
        call.arg(rate.interval_ns.div_ceil(1000)).arg(rate.burst);
        for _ in 0..MOST_REPLICAS {
            let mut connection = self.connection(upstreams, store).await?;
            let endpoint = self.endpoint.get();
            match call.invoke_async(&mut connection).await {
                Ok(millis) => return Ok(Duration::from_millis(millis)),
                Err(error) if error.code() != Some("READONLY") => {
                    return Err(error.code().unwrap_or(error.category()).to_owned());
                }
                // Another request has moved on already.
                Err(_) if self.endpoint.get() != endpoint => {}
                Err(_) => {
                    self.endpoint.set(endpoint + 1);
                    self.disconnect();
                }
            }
        }
        Err("its endpoints are read-only replicas".into())
    }

    async fn connection(
        self: &Rc<Self>,
        upstreams: &Rc<Upstreams>,
        store: &Store,
    ) -> Result<MultiplexedConnection, String> {
        if let Some(connection) = self.open_connection() {
            return Ok(connection);
        }
        if !matches!(self.state.replace(State::Connecting), State::Connecting) {
            // It may take longer than any request waits, so it has a task and a timeout of its own.
            spawn_local(self.clone().connect(upstreams.clone(), store.clone()));
        }
        self.connecting_has_ended.notified().await;
        if let State::Failed(cause) = &*self.state.borrow() {
            return Err(cause.clone());
        }
        self.open_connection().ok_or_else(|| "it closed the connection".into())
    }

    fn open_connection(&self) -> Option<MultiplexedConnection> {
        match &*self.state.borrow() {
            State::Connected(connected) if !connected.driver.is_finished() => Some(connected.connection.clone()),
            _ => None,
        }
    }

    async fn connect(self: Rc<Self>, upstreams: Rc<Upstreams>, store: Store) {
        let opening = timeout(limits::CONNECT_TIMEOUT, store.open(&upstreams, self.endpoint.get()));
        let state = match opening.await.unwrap_or_else(|_| Err("connecting took too long".into())) {
            Ok(connected) => {
                self.paused_until.set(None);
                State::Connected(connected)
            }
            Err(cause) => {
                // Among replicas, the primary may be any of the others.
                if self.endpoint.get() > 0 {
                    self.endpoint.update(|index| index + 1);
                }
                State::Failed(cause)
            }
        };
        self.state.replace(state);
        self.connecting_has_ended.notify_waiters();
    }
}
