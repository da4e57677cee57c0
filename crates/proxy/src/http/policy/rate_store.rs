//! Buckets in Redis or Valkey, on the server's own clock.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::LazyLock,
    time::Duration,
};

use foldhash::HashMap;
use portico_ir::policy as ir;
use redis::{AsyncConnectionConfig, RedisConnectionInfo, Script, aio::MultiplexedConnection};
use tokio::{
    sync::Mutex,
    task::{JoinHandle, spawn_local},
    time::{Instant, timeout},
};

use crate::{limits, snapshot::Id, upstream, worker::Worker};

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

/// By backend and login.
#[derive(Default)]
pub(super) struct Stores(RefCell<HashMap<Id, Vec<Login>>>);

type Login = (ir::Store, Rc<Link>);

#[derive(Default)]
struct Link {
    connection: Mutex<Option<(MultiplexedConnection, JoinHandle<()>)>>,
    paused_until: Cell<Option<Instant>>,
    used: Cell<Option<Instant>>,
}

impl Stores {
    /// How long to wait, or `None` if the store does not say.
    pub async fn take(
        &self,
        worker: &Worker,
        backend: Id,
        store: &ir::Store,
        bucket: Id,
        limit: &ir::RateLimit,
    ) -> Option<Duration> {
        let (link, now) = (self.link(backend, store), Instant::now());
        link.used.set(Some(now));
        if link.paused_until.get() > Some(now) {
            return None;
        }
        let ask = async {
            let mut connection = link.connect(worker, backend, store).await?;
            let mut call = TAKE.key(format!("portico:rate:{:016x}{:016x}", bucket.0[0], bucket.0[1]));
            let wait = call
                .arg(limit.interval_ns.div_ceil(1000))
                .arg(limit.burst)
                .invoke_async(&mut connection)
                .await;
            wait.map_err(|error| error.code().unwrap_or(error.category()).to_owned())
        };
        let outcome = timeout(Duration::from_millis(store.timeout_ms), ask)
            .await
            .unwrap_or_else(|_| Err("timed out".into()));
        if let Err(cause) = &outcome
            && link.paused_until.replace(Some(Instant::now() + PAUSE)) < Some(now)
        {
            tracing::warn!(?cause, "the rate limit store failed");
            link.connection.try_lock().map(|mut connection| connection.take()).ok();
        }
        outcome.ok().map(Duration::from_millis)
    }

    fn link(&self, backend: Id, store: &ir::Store) -> Rc<Link> {
        let mut all = self.0.borrow_mut();
        let links = all.entry(backend).or_default();
        let at = links.iter().position(|(known, _)| known == store).unwrap_or_else(|| {
            links.push((store.clone(), Rc::default()));
            links.len() - 1
        });
        links[at].1.clone()
    }

    pub fn sweep(&self) {
        self.0.borrow_mut().retain(|_, links| {
            links.retain(|(_, link)| link.used.get().is_some_and(|used| used.elapsed() < limits::POOL_IDLE));
            !links.is_empty()
        });
    }
}

impl Link {
    /// To the first endpoint, so that all replicas count in one place.
    async fn connect(&self, worker: &Worker, backend: Id, store: &ir::Store) -> Result<MultiplexedConnection, String> {
        let mut slot = self.connection.lock().await;
        // The driver ends when the server closes the connection, as it does with idle ones.
        if let Some((connection, _)) = slot.as_ref().filter(|(_, driver)| !driver.is_finished()) {
            return Ok(connection.clone());
        }
        let backend = worker
            .snapshot()
            .backend(backend)
            .cloned()
            .ok_or("its backend is invalid")?;
        let address = worker
            .upstreams
            .addresses(&backend)
            .await
            .first()
            .copied()
            .ok_or("it has no endpoint")?;
        let stream = upstream::connect(worker, address, backend.tls.as_deref(), limits::CONNECT_TIMEOUT).await;
        let mut login = RedisConnectionInfo::default()
            .set_db(store.database.into())
            .set_skip_set_lib_name();
        if let Some(username) = &store.username {
            login = login.set_username(username);
        }
        if let Some(password) = &store.password {
            login = login.set_password(String::from_utf8_lossy(password.expose()));
        }
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let connected =
            MultiplexedConnection::new_with_config(&login, stream.map_err(|error| error.reason())?, config).await;
        let (connection, driver) = connected.map_err(|error| error.category().to_owned())?;
        Ok(slot.insert((connection, spawn_local(driver))).0.clone())
    }
}
