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
    sync::Mutex,
    task::{JoinHandle, spawn_local},
    time::{Instant, timeout},
};

use super::buckets::Rate;
use crate::Counters;

/// After a failure, requests do not wait for the store again for this long.
const PAUSE: Duration = Duration::from_secs(1);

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
    connected: Mutex<Option<Connected>>,
    paused_until: Cell<Option<Instant>>,
    last_used: Cell<Option<Instant>>,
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
            if let Ok(mut connected) = self.connected.try_lock() {
                *connected = None;
            }
        }
        self.paused_until.set(Some(Instant::now() + PAUSE));
    }

    /// An error is for the log, and has nothing of the login in it.
    async fn take(&self, upstreams: &Upstreams, store: &Store, bucket: Id, rate: Rate) -> Result<Duration, String> {
        let mut connection = self.connect(upstreams, store).await?;
        let Id([high, low]) = bucket;
        let mut call = TAKE.key(format!("portico:rate:{high:016x}{low:016x}"));
        call.arg(rate.interval_ns.div_ceil(1000)).arg(rate.burst);
        match call.invoke_async(&mut connection).await {
            Ok(millis) => Ok(Duration::from_millis(millis)),
            Err(error) => Err(error.code().unwrap_or(error.category()).to_owned()),
        }
    }

    async fn connect(&self, upstreams: &Upstreams, store: &Store) -> Result<MultiplexedConnection, String> {
        let mut slot = self.connected.lock().await;
        if let Some(connected) = &*slot
            && !connected.driver.is_finished()
        {
            return Ok(connected.connection.clone());
        }
        let backend = upstreams.backend(store.backend).ok_or("its backend is invalid")?;
        // All replicas must count in one place.
        let stream = upstreams
            .connect_to_first(&backend)
            .await
            .map_err(|error| error.reason())?;
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (connection, driver) = MultiplexedConnection::new_with_config(&store.login(), stream, config)
            .await
            .map_err(|error| error.category().to_owned())?;
        *slot = Some(Connected {
            connection: connection.clone(),
            driver: spawn_local(driver),
        });
        Ok(connection)
    }
}
