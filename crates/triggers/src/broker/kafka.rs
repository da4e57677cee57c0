//! Kafka, through a consumer group. Each partition has one record in progress at a time, which keeps their order.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures::future::join_all;
use jiff::Timestamp;
use krafka::{
    ConsumerRecord, Kafka, PartitionId, Record,
    auth::{AuthConfig, TlsConfig},
    consumer::{
        AutoOffsetReset, Consumer, IsolationLevel, OffsetAndMetadata, PartitionAssignmentStrategy, TopicPartition,
    },
    producer::Producer,
};
use portico_api::function::trigger::{KafkaTrigger, SaslMechanism};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    BACKLOG_CHECKS, Server, Subscriber, bounded, describe,
    settle::{Content, Message, Note},
    window::MOST_BYTES,
};
use crate::event::{ATTRIBUTE_PREFIX, Event, Reply};

/// How soon the partitions of a consumer that has died go to its successor.
const SESSION_TIMEOUT: Duration = Duration::from_secs(10);
/// For asking one partition's leader.
const LEADER_TIMEOUT: Duration = Duration::from_secs(5);
const COMMITS: Duration = Duration::from_secs(1);
const IDLE_POLL: Duration = Duration::from_secs(1);
/// A partition whose records are done waits at most this long for more.
const BUSY_POLL: Duration = Duration::from_millis(20);
const NOTHING_DONE: i64 = -1;

struct Session {
    subscriber: Arc<Subscriber>,
    topic: String,
    consumer: Consumer,
    /// Only if the trigger publishes.
    producer: Option<Producer>,
    /// One for each record in progress.
    places: Semaphore,
}

#[derive(Default)]
struct Partition {
    /// Goes through the records of one poll. Meanwhile the partition is paused.
    batch: Option<AbortOnDropHandle<()>>,
    progress: Option<Arc<AtomicI64>>,
    committed: Option<i64>,
}

type Partitions = BTreeMap<PartitionId, Partition>;

pub(super) async fn consume(subscriber: &Arc<Subscriber>, spec: &KafkaTrigger, servers: &[Server]) -> Result<()> {
    let addresses: Vec<_> = servers.iter().map(Server::address).collect();
    let builder = Kafka::builder(addresses.join(","))
        .client_id("portico")
        .security(security(subscriber, spec)?);
    let connected = bounded(builder.connect()).await;
    let kafka = connected.with_context(|| format!("cannot connect to {}", addresses.join(", ")))?;
    let group = spec.group.as_ref().unwrap_or(&subscriber.default_group);
    let session = Arc::new(bounded(Session::open(subscriber, spec, &kafka, group)).await?);
    // This comes before joining, since a member that fails while it joins holds up its successor.
    let positions = bounded(session.positions()).await?;
    if subscriber.skips_earlier_events() {
        bounded(session.start_at_the_end(&kafka, group, positions)).await?;
    }
    bounded(session.consumer.subscribe([&spec.topic])).await?;
    let outcome = tokio::select! {
        outcome = session.read() => outcome,
        Err(error) = session.report_backlog() => Err(error),
    };
    let _ = bounded(session.consumer.close()).await;
    outcome
}

fn security(subscriber: &Subscriber, spec: &KafkaTrigger) -> Result<AuthConfig> {
    let username = subscriber.credential("username").unwrap_or_default();
    let security = match (subscriber.password()?, spec.sasl_mechanism) {
        (None, None) => AuthConfig::plaintext(),
        (None, Some(_)) => bail!("saslMechanism needs credentials"),
        (Some(password), None | Some(SaslMechanism::Plain)) => AuthConfig::sasl_plain(username, password),
        (Some(password), Some(SaslMechanism::ScramSha256)) => AuthConfig::sasl_scram_sha256(username, password),
        (Some(password), Some(SaslMechanism::ScramSha512)) => AuthConfig::sasl_scram_sha512(username, password),
    };
    if spec.subscription.tls.is_none() {
        return Ok(security);
    }
    let mut tls = match subscriber.authorities()? {
        Some(pem) => TlsConfig::new().with_ca_cert_pem(pem),
        None => TlsConfig::new().with_native_roots(),
    };
    if let Some(identity) = subscriber.identity()? {
        tls = tls.with_client_cert_pem(identity.certificate, identity.key.into_bytes());
    }
    Ok(security.with_tls(tls))
}

impl Session {
    async fn open(subscriber: &Arc<Subscriber>, spec: &KafkaTrigger, kafka: &Kafka, group: &str) -> Result<Self> {
        let consumer = kafka
            .consumer(group)
            .enable_auto_commit(false)
            // Even with `Latest`, since a partition that is added later has only new records.
            .auto_offset_reset(AutoOffsetReset::Earliest)
            .isolation_level(IsolationLevel::ReadCommitted)
            .partition_assignment_strategy(PartitionAssignmentStrategy::CooperativeSticky)
            .session_timeout(SESSION_TIMEOUT)
            .heartbeat_interval(SESSION_TIMEOUT / 5)
            // Polls go on while events are in progress. It also bounds how long the group waits for a member to rejoin.
            .max_poll_interval(SESSION_TIMEOUT * 3)
            .fetch_max_bytes(MOST_BYTES as i32 / 4)
            // With a limit, one paused partition's records would keep the others from being fetched. Each has one fetch at most.
            .max_buffered_records(0)
            .metrics_push(false)
            .build()
            .await?;
        let mut producer = None;
        if spec.subscription.dead_letter.is_some() || spec.subscription.output.is_some() {
            let builder = kafka.producer().linger(Duration::ZERO).metrics_push(false);
            producer = Some(builder.build().await?);
        }
        Ok(Self {
            subscriber: subscriber.clone(),
            topic: spec.topic.clone(),
            consumer,
            producer,
            places: Semaphore::new(subscriber.concurrency),
        })
    }

    /// A new group's first offsets are stored at once, or a restart would skip what has come since.
    async fn start_at_the_end(&self, kafka: &Kafka, group: &str, positions: Vec<Result<Position>>) -> Result<()> {
        let positions = positions.into_iter().collect::<Result<Vec<_>>>()?;
        if positions.iter().any(|position| position.committed.is_some()) {
            return Ok(());
        }
        let ends = positions
            .iter()
            .map(|position| (TopicPartition::new(&self.topic, position.partition), position.end));
        let outcomes = kafka
            .admin()
            .alter_consumer_group_offsets(group, ends, Default::default())
            .await?;
        for outcome in outcomes.into_values() {
            outcome.context("cannot store the group's first offsets")?;
        }
        Ok(())
    }

    async fn read(self: &Arc<Self>) -> Result<()> {
        let mut partitions = Partitions::new();
        let mut next_commit = Instant::now() + COMMITS;
        while !self.subscriber.stop.is_cancelled() {
            let is_busy = partitions.values().any(|partition| partition.batch.is_some());
            let records = self.consumer.poll(if is_busy { BUSY_POLL } else { IDLE_POLL }).await?;
            let assigned = self.consumer.assignment().await.remove(&self.topic).unwrap_or_default();
            partitions.retain(|id, _| assigned.contains(id));
            self.start(records, &mut partitions).await;
            for (id, partition) in &mut partitions {
                if partition.batch.take_if(|batch| batch.is_finished()).is_some() {
                    self.consumer.resume(&self.topic, &[*id]).await;
                }
            }
            if Instant::now() >= next_commit {
                self.commit(&mut partitions).await;
                next_commit = Instant::now() + COMMITS;
            }
        }
        self.commit(&mut partitions).await;
        for batch in partitions.values_mut().filter_map(|partition| partition.batch.take()) {
            let _ = batch.await;
        }
        self.commit(&mut partitions).await;
        Ok(())
    }

    async fn start(self: &Arc<Self>, records: Vec<ConsumerRecord>, partitions: &mut Partitions) {
        let mut batches = BTreeMap::<PartitionId, Vec<ConsumerRecord>>::new();
        for record in records {
            batches.entry(record.partition).or_default().push(record);
        }
        for (id, records) in batches {
            self.consumer.pause(&self.topic, &[id]).await;
            let partition = partitions.entry(id).or_default();
            let progress = partition.progress.get_or_insert_with(|| Arc::new(NOTHING_DONE.into()));
            let work = self.clone().work_through(records, progress.clone());
            // If there still is a batch, the group has handed the partition out anew, from its committed offset.
            partition.batch = Some(AbortOnDropHandle::new(tokio::spawn(work)));
        }
    }

    /// `progress` is the offset after the last record that is done.
    async fn work_through(self: Arc<Self>, records: Vec<ConsumerRecord>, progress: Arc<AtomicI64>) {
        for record in records {
            let _place = self.places.acquire().await;
            if self.subscriber.stop.is_cancelled() {
                return;
            }
            let received = Received { session: &self, record };
            self.subscriber.settle(&received).await;
            progress.store(received.record.offset.saturating_add(1), Relaxed);
        }
    }

    /// A failure costs only duplicates, and the next commit makes up for it.
    async fn commit(&self, partitions: &mut Partitions) {
        let mut offsets = Vec::new();
        for (id, partition) in partitions.iter() {
            let done = partition
                .progress
                .as_ref()
                .map_or(NOTHING_DONE, |progress| progress.load(Relaxed));
            if done != NOTHING_DONE && partition.committed != Some(done) {
                offsets.push((TopicPartition::new(&self.topic, *id), OffsetAndMetadata::new(done)));
            }
        }
        if offsets.is_empty() {
            return;
        }
        if let Err(error) = bounded(self.consumer.commit_offsets(offsets.clone())).await {
            return self
                .subscriber
                .courier
                .report
                .error(&format!("cannot commit: {error:#}"));
        }
        for (place, offset) in offsets {
            partitions.entry(place.partition()).or_default().committed = Some(offset.offset);
        }
    }

    async fn report_backlog(&self) -> Result<Infallible> {
        loop {
            let mut backlog: u64 = 0;
            let report = &self.subscriber.courier.report;
            let mut positions = bounded(self.positions()).await?;
            let failure = positions.extract_if(.., |position| position.is_err()).last();
            // One partition with no leader must not stop the others.
            match failure {
                Some(Err(error)) if positions.is_empty() => return Err(error),
                Some(Err(error)) => report.error(&describe(&error)),
                _ => {}
            }
            for position in positions.into_iter().flatten() {
                let next = position.committed.unwrap_or(0).max(position.start);
                backlog = backlog.saturating_add(position.end.saturating_sub(next).max(0).unsigned_abs());
            }
            report.ready(backlog);
            sleep(BACKLOG_CHECKS).await;
        }
    }

    async fn positions(&self) -> Result<Vec<Result<Position>>> {
        let topic = &*self.topic;
        let metadata = self.consumer.fetch_metadata(Some(topic)).await;
        let metadata = metadata.with_context(|| format!("cannot find the topic {topic}"))?;
        let Some(found) = metadata.topics.iter().find(|found| found.name == topic) else {
            bail!("there is no topic {topic}");
        };
        let all: Vec<_> = found.partitions.keys().map(|partition| (topic, *partition)).collect();
        let committed = self.consumer.committed(&all).await?;
        let positions = all.into_iter().map(|(_, partition)| {
            let stored = committed.get(&(topic.to_owned(), partition));
            self.position(partition, stored.map(|stored| stored.offset))
        });
        Ok(join_all(positions).await)
    }

    async fn position(&self, partition: PartitionId, committed: Option<i64>) -> Result<Position> {
        let asked = timeout(LEADER_TIMEOUT, self.consumer.fetch_watermarks(&self.topic, partition)).await;
        let range = asked.map_err(anyhow::Error::from).and_then(|answer| Ok(answer?));
        let (start, end) = range.with_context(|| format!("cannot reach partition {partition}"))?;
        Ok(Position {
            partition,
            start,
            end,
            committed: committed.filter(|offset| *offset >= 0),
        })
    }
}

struct Position {
    partition: PartitionId,
    start: i64,
    end: i64,
    committed: Option<i64>,
}

struct Received<'a> {
    session: &'a Session,
    record: ConsumerRecord,
}

impl Received<'_> {
    /// With the event's key, so that what belongs together stays in one partition.
    async fn send(&self, mut record: Record) -> Result<()> {
        record.key = self.record.key.clone();
        let producer = self.session.producer.as_ref().context("there is no producer")?;
        let _stored = producer.send(record).await?;
        Ok(())
    }
}

impl Message for Received<'_> {
    fn id(&self) -> String {
        format!("{}-{}", self.record.partition, self.record.offset)
    }

    fn event(&self) -> Result<Event, String> {
        let record = &self.record;
        let headers = record.headers.iter();
        Ok(Event {
            id: self.id(),
            subject: record.key.clone(),
            time: Timestamp::from_millisecond(record.timestamp)
                .ok()
                .filter(|_| record.timestamp >= 0),
            headers: headers
                .filter_map(|(name, value)| Some((name.clone(), value.clone()?)))
                .collect(),
            data: record.value.clone().unwrap_or_default(),
        })
    }

    async fn copy_to(&self, destination: &str, notes: &[Note], content: Content) -> Result<()> {
        let mut record = Record::new(destination, Bytes::new());
        if content == Content::Whole {
            record.value = self.record.value.clone();
            record.headers = self.record.headers.clone();
        }
        for (name, value) in notes {
            record = record.header(*name, value.clone());
        }
        self.send(record).await
    }

    async fn publish(&self, destination: &str, reply: &Reply) -> Result<()> {
        let mut record = Record::new(destination, reply.data.clone());
        for (name, value) in &reply.headers {
            record = record.header(name.replacen(ATTRIBUTE_PREFIX, "ce_", 1), value.clone());
        }
        self.send(record).await
    }
}
