//! Redis streams, through a consumer group.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
use bytes::Bytes;
use jiff::Timestamp;
use portico_api::function::trigger::RedisTrigger;
use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, RedisConnectionInfo, Value, aio::MultiplexedConnection, cmd,
    from_redis_value,
};
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::{Instant, sleep},
};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::{
    BACKLOG_CHECKS, Server, Subscriber, bounded,
    settle::{Content, Message, Note},
    window::Window,
};
use crate::event::{Event, Reply};

/// Every pod uses this one name. Whose an entry is follows from how long it has been idle.
const CONSUMER: &str = "portico";
/// An entry in progress is claimed anew at each check of the backlog. One that is idle for this long has lost its consumer.
const ABANDONED_AFTER_MS: u64 = 10_000;
const CLAIMS: Duration = Duration::from_secs(2);
const BLOCK_MS: u64 = 1000;
const START: &str = "0-0";

struct Session {
    subscriber: Arc<Subscriber>,
    spec: RedisTrigger,
    group: String,
    /// For all but the reads, which block a connection of their own.
    commands: Connection,
    in_progress: Mutex<BTreeSet<String>>,
}

struct Connection {
    multiplexed: MultiplexedConnection,
    _driver: AbortOnDropHandle<()>,
}

struct Entry {
    session: Arc<Session>,
    id: String,
    fields: Vec<(Bytes, Bytes)>,
}

pub(super) async fn consume(subscriber: &Arc<Subscriber>, spec: &RedisTrigger, servers: &[Server]) -> Result<()> {
    let server = servers.first().context("there is no server")?;
    let connect = async || {
        let opened = bounded(Connection::open(subscriber, spec, server)).await;
        opened.with_context(|| format!("cannot connect to {}", server.address()))
    };
    let session = Arc::new(Session {
        subscriber: subscriber.clone(),
        spec: spec.clone(),
        group: spec.group.clone().unwrap_or(subscriber.default_group.clone()),
        commands: connect().await?,
        in_progress: Mutex::default(),
    });
    let reads = connect().await?;
    session.create_group().await.context("cannot create the group")?;
    let window = Window::new(subscriber.concurrency);
    tokio::select! {
        outcome = session.read(&reads, &window) => outcome,
        Err(error) = session.watch_over() => Err(error),
    }
}

impl Connection {
    async fn open(subscriber: &Subscriber, spec: &RedisTrigger, server: &Server) -> Result<Self> {
        let database = spec.url.split('/').nth(3).and_then(|number| number.parse().ok());
        let mut login = RedisConnectionInfo::default()
            .set_db(database.unwrap_or(0))
            .set_skip_set_lib_name();
        if let Some(password) = subscriber.password()? {
            login = login.set_password(password);
        }
        if let Some(username) = subscriber.credential("username") {
            login = login.set_username(username);
        }
        let stream = TcpStream::connect(server.address()).await?;
        stream.set_nodelay(true)?;
        if !server.uses_tls {
            return Self::log_in(&login, stream).await;
        }
        let name = ServerName::try_from(portico_ir::bare_host(&server.host).to_owned())?;
        let connector = TlsConnector::from(Arc::new(subscriber.tls_config()?));
        Self::log_in(&login, connector.connect(name, stream).await?).await
    }

    async fn log_in(
        login: &RedisConnectionInfo,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<Self> {
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (multiplexed, driver) = MultiplexedConnection::new_with_config(login, stream, config).await?;
        Ok(Self {
            multiplexed,
            _driver: AbortOnDropHandle::new(tokio::spawn(driver)),
        })
    }

    async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        bounded(command.query_async(&mut self.multiplexed.clone())).await
    }
}

impl Session {
    async fn create_group(&self) -> Result<()> {
        let start = if self.subscriber.skips_earlier_events() {
            "$"
        } else {
            START
        };
        let mut create = cmd("XGROUP");
        create.arg(&["CREATE", &self.spec.stream, &self.group, start, "MKSTREAM"]);
        match self.commands.ask::<()>(&create).await {
            Err(error) if error.downcast_ref().and_then(redis::RedisError::code) == Some("BUSYGROUP") => Ok(()),
            outcome => outcome,
        }
    }

    async fn read(self: &Arc<Self>, reads: &Connection, window: &Window) -> Result<()> {
        let stop = &self.subscriber.stop;
        let mut next_claim = Instant::now();
        let mut cursor = START.to_owned();
        while let Some(room) = stop.run_until_cancelled(window.room()).await {
            let entries = if Instant::now() >= next_claim {
                let entries = self.claim_abandoned(reads, &mut cursor, room).await?;
                if cursor == START {
                    next_claim = Instant::now() + CLAIMS;
                }
                entries
            } else {
                self.read_new(reads, room).await?
            };
            for entry in entries {
                self.start(entry, window)?;
            }
        }
        window.emptied().await;
        Ok(())
    }

    async fn claim_abandoned(&self, reads: &Connection, cursor: &mut String, room: usize) -> Result<Vec<Value>> {
        let mut claim = cmd("XAUTOCLAIM");
        claim
            .arg(&[&self.spec.stream, &self.group, CONSUMER])
            .arg(ABANDONED_AFTER_MS);
        claim.arg(&*cursor).arg("COUNT").arg(room);
        let mut parts = reads.ask::<Vec<Value>>(&claim).await?.into_iter();
        *cursor = from_redis_value(parts.next().unwrap_or(Value::Nil))?;
        Ok(from_redis_value(parts.next().unwrap_or(Value::Nil))?)
    }

    async fn read_new(&self, reads: &Connection, room: usize) -> Result<Vec<Value>> {
        let mut read = cmd("XREADGROUP");
        read.arg(&["GROUP", &self.group, CONSUMER]).arg("COUNT").arg(room);
        read.arg("BLOCK")
            .arg(BLOCK_MS)
            .arg(&["STREAMS", &self.spec.stream, ">"]);
        let Some(stream) = reads.ask::<Vec<Value>>(&read).await?.pop() else {
            return Ok(Vec::new());
        };
        let (_, entries): (Value, Vec<Value>) = from_redis_value(stream)?;
        Ok(entries)
    }

    fn start(self: &Arc<Self>, entry: Value, window: &Window) -> Result<()> {
        // Redis 6 gives nothing for an entry that has been deleted.
        let Some((id, fields)) = from_redis_value::<Option<(String, Vec<(Vec<u8>, Vec<u8>)>)>>(entry)? else {
            return Ok(());
        };
        if !self.in_progress().insert(id.clone()) {
            return Ok(());
        }
        let size = fields.iter().map(|(name, value)| name.len() + value.len()).sum();
        let entry = Entry {
            session: self.clone(),
            id,
            fields: fields
                .into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        };
        window.start(size, async move {
            let session = &entry.session;
            session.subscriber.settle(&entry).await;
            let mut acknowledge = cmd("XACK");
            acknowledge.arg(&[&session.spec.stream, &session.group, &entry.id]);
            if let Err(error) = session.commands.ask::<()>(&acknowledge).await {
                let report = &session.subscriber.courier.report;
                report.error(&format!("cannot acknowledge {}: {error:#}", entry.id));
            }
            session.in_progress().remove(&entry.id);
        });
        Ok(())
    }

    /// Keeps the entries in progress from counting as abandoned, and reports the backlog.
    async fn watch_over(&self) -> Result<Infallible> {
        loop {
            let ids: Vec<String> = self.in_progress().iter().cloned().collect();
            if !ids.is_empty() {
                let mut claim = cmd("XCLAIM");
                claim
                    .arg(&[&self.spec.stream, &self.group, CONSUMER, "0"])
                    .arg(ids)
                    .arg("JUSTID");
                self.commands.ask::<Value>(&claim).await?;
            }
            self.subscriber.courier.report.ready(self.backlog().await?);
            sleep(BACKLOG_CHECKS).await;
        }
    }

    async fn backlog(&self) -> Result<u64> {
        let mut inquiry = cmd("XINFO");
        inquiry.arg("GROUPS").arg(&self.spec.stream);
        for mut group in self.commands.ask::<Vec<HashMap<String, Value>>>(&inquiry).await? {
            let mut take = |field: &str| group.remove(field).unwrap_or(Value::Nil);
            if from_redis_value::<Vec<u8>>(take("name"))? == self.group.as_bytes() {
                // Redis 6 does not count the unread entries, nor does Redis 7 while some among them are deleted.
                let unread: Option<u64> = from_redis_value(take("lag"))?;
                let pending: u64 = from_redis_value(take("pending"))?;
                return Ok(pending.saturating_add(unread.unwrap_or(0)));
            }
        }
        anyhow::bail!("the group {} has been deleted", self.group)
    }

    fn in_progress(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.in_progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn add(&self, stream: &str, fields: Vec<(&[u8], &[u8])>) -> Result<()> {
        let mut add = cmd("XADD");
        add.arg(stream).arg("*").arg(fields);
        self.commands.ask::<Value>(&add).await.map(drop)
    }
}

impl Entry {
    fn as_json(&self) -> Result<Bytes, String> {
        let mut object = BTreeMap::new();
        for (name, value) in &self.fields {
            let (Ok(name), Ok(value)) = (str::from_utf8(name), str::from_utf8(value)) else {
                return Err("it has a field that is not text. Name that in the trigger's field".into());
            };
            object.insert(name, value);
        }
        Ok(serde_json::to_vec(&object).map_err(|error| error.to_string())?.into())
    }
}

impl Message for Entry {
    fn id(&self) -> String {
        self.id.clone()
    }

    fn event(&self) -> Result<Event, String> {
        let mut headers = Vec::new();
        let data = match &self.session.spec.field {
            None => {
                headers.push(("content-type".into(), "application/json".into()));
                self.as_json()?
            }
            Some(wanted) => {
                for (name, value) in &self.fields {
                    headers.push((String::from_utf8_lossy(name).into_owned(), value.clone()));
                }
                let found = self.fields.iter().find(|(name, _)| name == wanted);
                found.ok_or_else(|| format!("it has no field {wanted}"))?.1.clone()
            }
        };
        let milliseconds = self.id.split('-').next().and_then(|start| start.parse().ok());
        Ok(Event {
            id: self.id(),
            subject: None,
            time: milliseconds.and_then(|count| Timestamp::from_millisecond(count).ok()),
            headers,
            data,
        })
    }

    async fn copy_to(&self, destination: &str, notes: &[Note], content: Content) -> Result<()> {
        let mut fields = Vec::new();
        if content == Content::Whole {
            fields.extend(self.fields.iter().map(|(name, value)| (&name[..], &value[..])));
        }
        fields.extend(notes.iter().map(|(name, value)| (name.as_bytes(), &value[..])));
        self.session.add(destination, fields).await
    }

    async fn publish(&self, destination: &str, reply: &Reply) -> Result<()> {
        let mut fields = vec![(&b"data"[..], &reply.data[..])];
        fields.extend(reply.headers.iter().map(|(name, value)| (name.as_bytes(), &value[..])));
        self.session.add(destination, fields).await
    }
}
