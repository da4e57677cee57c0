//! Timers and queues that call a function. The comments on these types become the descriptions in the CRDs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Name, policy::Duration, tenant::LocalRef};

/// One field of a schedule: a list of values or ranges, each with an optional step.
macro_rules! field {
    ($value:literal) => {
        concat!(field!(item $value), "(,", field!(item $value), ")*")
    };
    (item $value:literal) => {
        concat!(r"(\*|\?|(", $value, ")(-(", $value, r"))?)(/[1-9]\d?)?")
    };
}

const SCHEDULE: &str = concat!(
    r"^\s*(?i:@(yearly|annually|monthly|weekly|daily|hourly)|",
    field!(r"[0-5]?\d"),
    r"\s+",
    field!(r"[01]?\d|2[0-3]"),
    r"\s+",
    field!(r"0?[1-9]|[12]\d|3[01]|L"),
    r"\s+",
    field!("0?[1-9]|1[0-2]|[a-z]{3}"),
    r"\s+",
    field!("[0-7]|[a-z]{3}"),
    r")\s*$",
);
const KAFKA_NAME: &str = r"^[-._a-zA-Z0-9]+$";
const NATS_NAME: &str = r"^[^\s.*>/\\]+$";

/// What every trigger has.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Delivery {
    /// For status and metrics. The default is the type and the place in its list, such as redis-0.
    #[schemars(length(max = 63), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: Option<Name>,
    /// Where each event is posted. The default is /.
    #[schemars(length(max = 1024), regex(pattern = r"^/([-._~:@a-zA-Z0-9]+/?)*$"))]
    pub path: Option<String>,
    /// For data that does not name its own type. By default it is JSON, text or bytes, whichever fits first.
    #[schemars(length(max = 255), regex(pattern = r"^[!-~]+/[ -~]+$"))]
    pub content_type: Option<String>,
    /// How long the function may take to answer, once it is awake. The default is 5m.
    pub timeout: Option<Duration>,
    /// What follows a failure.
    #[serde(default)]
    pub retry: Retry,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Retry {
    /// How often the function is called with one event, the first call included. The default is 5.
    #[schemars(range(min = 1, max = 1000))]
    pub attempts: Option<u32>,
    /// The wait after the first failure. It doubles with each further one. The default is 1s.
    pub backoff: Option<Duration>,
    /// The longest wait. The default is 1m.
    pub max_backoff: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CronTrigger {
    /// Minute, hour, day of the month, month and day of the week, such as "30 2 * * MON-FRI".
    #[schemars(length(max = 255), regex(pattern = SCHEDULE))]
    pub schedule: String,
    /// Such as Europe/Berlin. The default is UTC.
    #[schemars(length(min = 1, max = 64), extend("x-kubernetes-validations" = [{
        "rule": "timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0",
        "message": "it must be the name of a time zone, such as Europe/Berlin",
    }]))]
    pub time_zone: Option<String>,
    /// The event's data. The default is {}.
    #[schemars(length(max = 16_384))]
    pub data: Option<String>,
    #[serde(flatten)]
    pub delivery: Delivery,
}

/// What the triggers of all brokers have.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Subscription {
    /// A Secret with username and password. For NATS it may instead have token, or a credentials file as creds.
    pub credentials: Option<LocalRef>,
    /// Connects with TLS. An empty one trusts the system's CAs.
    pub tls: Option<Tls>,
    /// Where a new group or consumer begins. The default is Earliest.
    pub start_from: Option<StartFrom>,
    /// The stream, subject or topic for the events that fail. With none, they are dropped, and status says so.
    #[schemars(length(min = 1, max = 249))]
    pub dead_letter: Option<String>,
    /// The stream, subject or topic for the function's replies.
    #[schemars(length(min = 1, max = 249))]
    pub output: Option<String>,
    /// The most events in progress at once. The default is what maxReplicas pods call for, up to 1000.
    #[schemars(range(min = 1, max = 1000))]
    pub concurrency: Option<u32>,
    /// A larger event goes to the dead letters, and a larger reply is a failure. The default is 1048576.
    #[schemars(range(min = 1, max = 16_777_216))]
    pub max_event_bytes: Option<u32>,
    #[serde(flatten)]
    pub delivery: Delivery,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// A Secret with the CAs in its entry ca.crt.
    pub ca_secret_ref: Option<LocalRef>,
    /// A Secret with the certificate that is shown to the broker, in tls.crt and tls.key.
    pub client_certificate_ref: Option<LocalRef>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum StartFrom {
    Earliest,
    Latest,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct NatsTrigger {
    /// Such as nats://nats:4222. The scheme tls connects with TLS.
    #[schemars(length(max = 512), regex(pattern = r"^(nats|tls)://[^@/\s]+/?$"))]
    pub url: String,
    /// The JetStream stream. It must exist.
    #[schemars(length(max = 255), regex(pattern = NATS_NAME))]
    pub stream: String,
    /// Takes only the messages with this subject, which may have wildcards.
    #[schemars(length(max = 255), regex(pattern = r"^\S+$"))]
    pub subject: Option<String>,
    /// The durable consumer. The default is made from the function's namespace and name.
    #[schemars(length(max = 255), regex(pattern = NATS_NAME))]
    pub consumer: Option<String>,
    #[serde(flatten)]
    pub subscription: Subscription,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct RedisTrigger {
    /// Such as redis://redis:6379/0. The scheme rediss connects with TLS.
    #[schemars(length(max = 512), regex(pattern = r"^rediss?://[^@/\s]+(/\d{0,3})?$"))]
    pub url: String,
    /// The stream's key. It is made if it does not exist.
    #[schemars(length(min = 1, max = 249))]
    pub stream: String,
    /// The consumer group. The default is made from the function's namespace and name.
    #[schemars(length(min = 1, max = 255))]
    pub group: Option<String>,
    /// The field that holds the event's data. By default the data is a JSON object with all the fields.
    #[schemars(length(min = 1, max = 255))]
    pub field: Option<String>,
    #[serde(flatten)]
    pub subscription: Subscription,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KafkaTrigger {
    /// Each as HOST:PORT.
    #[schemars(length(min = 1, max = 16), inner(length(max = 260), regex(pattern = r"^[^@/,\s]+$")))]
    pub brokers: Vec<String>,
    /// It must exist.
    #[schemars(length(max = 249), regex(pattern = KAFKA_NAME))]
    pub topic: String,
    /// The consumer group. The default is made from the function's namespace and name.
    #[schemars(length(max = 255), regex(pattern = KAFKA_NAME))]
    pub group: Option<String>,
    /// How the credentials are shown. The default is PLAIN.
    pub sasl_mechanism: Option<SaslMechanism>,
    #[serde(flatten)]
    pub subscription: Subscription,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum SaslMechanism {
    #[serde(rename = "PLAIN")]
    Plain,
    #[serde(rename = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "SCRAM-SHA-512")]
    ScramSha512,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EventTriggers {
    /// Timers.
    #[schemars(length(max = 16))]
    pub cron: Vec<CronTrigger>,
    /// JetStream streams.
    #[schemars(length(max = 16))]
    pub nats: Vec<NatsTrigger>,
    /// Redis or Valkey streams.
    #[schemars(length(max = 16))]
    pub redis: Vec<RedisTrigger>,
    /// Kafka topics.
    #[schemars(length(max = 16))]
    pub kafka: Vec<KafkaTrigger>,
}

/// One entry of any of those lists.
#[derive(Clone, Debug, PartialEq)]
pub struct Trigger {
    pub name: Name,
    /// Such as `triggers.redis[0]`.
    pub field: String,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Cron(CronTrigger),
    Broker(Broker),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Broker {
    Nats(NatsTrigger),
    Redis(RedisTrigger),
    Kafka(KafkaTrigger),
}

impl EventTriggers {
    pub fn is_empty(&self) -> bool {
        self.cron.is_empty() && self.nats.is_empty() && self.redis.is_empty() && self.kafka.is_empty()
    }

    pub fn all(&self) -> Vec<Trigger> {
        let lists: [Vec<Origin>; 4] = [
            self.cron.iter().cloned().map(Origin::Cron).collect(),
            self.nats
                .iter()
                .cloned()
                .map(Broker::Nats)
                .map(Origin::Broker)
                .collect(),
            self.redis
                .iter()
                .cloned()
                .map(Broker::Redis)
                .map(Origin::Broker)
                .collect(),
            self.kafka
                .iter()
                .cloned()
                .map(Broker::Kafka)
                .map(Origin::Broker)
                .collect(),
        ];
        let mut all = Vec::new();
        for list in lists {
            for (index, origin) in list.into_iter().enumerate() {
                let kind = origin.kind();
                let name = origin.delivery().name.clone();
                all.push(Trigger {
                    name: name.unwrap_or_else(|| format!("{kind}-{index}").into()),
                    field: format!("triggers.{kind}[{index}]"),
                    origin,
                });
            }
        }
        all
    }
}

impl Origin {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Cron(_) => "cron",
            Self::Broker(Broker::Nats(_)) => "nats",
            Self::Broker(Broker::Redis(_)) => "redis",
            Self::Broker(Broker::Kafka(_)) => "kafka",
        }
    }

    pub fn delivery(&self) -> &Delivery {
        match self {
            Self::Cron(cron) => &cron.delivery,
            Self::Broker(broker) => &broker.subscription().delivery,
        }
    }
}

impl Broker {
    pub fn subscription(&self) -> &Subscription {
        match self {
            Self::Nats(nats) => &nats.subscription,
            Self::Redis(redis) => &redis.subscription,
            Self::Kafka(kafka) => &kafka.subscription,
        }
    }

    /// The group or the consumer, if the trigger names one.
    pub fn group(&self) -> Option<&str> {
        match self {
            Self::Nats(nats) => nats.consumer.as_deref(),
            Self::Redis(redis) => redis.group.as_deref(),
            Self::Kafka(kafka) => kafka.group.as_deref(),
        }
    }

    /// Whether it is known from the spec that the trigger gets what is sent there.
    pub fn takes_from(&self, destination: &str) -> bool {
        match self {
            Self::Nats(nats) => nats.subject.as_deref() == Some(destination),
            Self::Redis(_) | Self::Kafka(_) => self.queue() == destination,
        }
    }

    /// The stream or the topic.
    pub fn queue(&self) -> &str {
        match self {
            Self::Nats(nats) => &nats.stream,
            Self::Redis(redis) => &redis.stream,
            Self::Kafka(kafka) => &kafka.topic,
        }
    }
}

impl Subscription {
    pub fn secrets(&self) -> impl Iterator<Item = &Name> {
        let of_tls = self
            .tls
            .iter()
            .flat_map(|tls| [&tls.ca_secret_ref, &tls.client_certificate_ref]);
        of_tls.flatten().chain(&self.credentials).map(|secret| &secret.name)
    }
}

impl Delivery {
    pub fn path(&self) -> &str {
        self.path.as_deref().unwrap_or("/")
    }

    pub fn timeout(&self) -> std::time::Duration {
        let millis = self.timeout.map(|timeout| timeout.millis).filter(|millis| *millis > 0);
        std::time::Duration::from_millis(millis.unwrap_or(300_000))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TriggerStatus {
    /// The trigger's name.
    pub name: Name,
    /// A Disconnected broker is tried again. Refused needs a change. Unknown means that the consumer does not answer.
    pub state: TriggerState,
    /// The events that wait or are in progress.
    pub backlog: Option<u64>,
    /// It stays after the trouble has passed.
    pub last_error: Option<String>,
    /// When that happened.
    pub last_error_time: Option<String>,
    /// The id of the last event that failed and had no dead-letter destination.
    pub last_dropped: Option<String>,
    /// A timer's, with its time zone.
    pub schedule: Option<String>,
    /// A timer's ticks up to this time are done.
    pub done_until: Option<String>,
    /// When a timer fires next.
    pub next_tick: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum TriggerState {
    #[default]
    Starting,
    Ready,
    Disconnected,
    Refused,
    Unknown,
}
