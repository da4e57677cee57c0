//! The frames of the stream: JSON, each with its length in front.

use std::{net::SocketAddr, sync::Arc};

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use portico_ir::{Backend, Demand, Der, Directive, Key, Locality, Resource, SCHEMA_VERSION};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{
    net::TcpStream,
    time::{Instant, timeout_at},
};
use tokio_rustls::TlsStream;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use crate::{Error, STALL, or_stalled};

pub(crate) type Hash = u128;

/// What an end that has not proved itself may send at once.
const MAX_HELLO: usize = 32 << 10;
/// Any pod can pass for a sidecar. This holds a report of the most keys, each with the longest name.
pub(crate) const MAX_SIDECAR_FRAME: usize = 1 << 20;
pub(crate) const MAX_FRAME: usize = 32 << 20;

/// Counts the additions to a version that the controller makes unasked. A proxy refuses a field that it does not know.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(crate) struct Revision(u32);

impl Revision {
    const NEARBY_ENDPOINTS: Self = Self(1);
    pub const MUTUAL_TLS: Self = Self(2);
    const TAIL: Self = Self(3);
    pub const LATEST: Self = Self::TAIL;

    fn is_first(&self) -> bool {
        self.0 == 0
    }
}

/// The resource as one proxy must get it. It keeps the hash of the original, which the proxy only repeats.
pub(crate) fn tailor(mut resource: Resource, locality: &Locality, revision: Revision) -> Resource {
    match &mut resource {
        Resource::Backend(backend) => tailor_backend(backend, locality, revision),
        Resource::ServicePort(port) if port.backend.endpoints.topology.is_some() => {
            tailor_backend(&mut Arc::make_mut(port).backend, locality, revision);
        }
        Resource::Gateway(gateway) if revision < Revision::TAIL => Arc::make_mut(gateway).tail_tickets.clear(),
        _ => {}
    }
    resource
}

fn tailor_backend(backend: &mut Arc<Backend>, locality: &Locality, revision: Revision) {
    if backend.endpoints.topology.is_some() {
        let endpoints = &mut Arc::make_mut(backend).endpoints;
        endpoints.localize(locality);
        if revision < Revision::NEARBY_ENDPOINTS {
            endpoints.nearby.clear();
        }
    }
    if revision < Revision::MUTUAL_TLS && !backend.endpoints.identities.is_empty() {
        Arc::make_mut(backend).endpoints.identities = Box::default();
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum FromProxy {
    /// A witness only reports.
    Hello {
        version: u32,
        token: String,
        is_witness: bool,
        #[serde(default, skip_serializing_if = "Revision::is_first")]
        revision: Revision,
        /// What it wants a certificate for.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        public_key: Option<Der>,
        /// A sidecar has found that calls to Services go around its routes.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_bypassed: bool,
    },
    /// What the proxy now runs under these keys.
    Have(Vec<(Key, Option<Hash>)>),
    /// All the keys that it has but cannot serve, such as a listener whose port is taken.
    Failing(Vec<Key>),
    /// Ends a report: the first one, or the one that acknowledges a transaction.
    Done,
    Heartbeat,
    /// Takes the place of the last such report.
    Demand(Vec<Demand>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum FromController {
    Welcome {
        version: u32,
        #[serde(default, skip_serializing_if = "Revision::is_first")]
        revision: Revision,
    },
    Refused(String),
    /// For the key in the proxy's greeting. It takes effect with the next transaction.
    Certificate {
        chain: Vec<Der>,
        roots: Vec<Der>,
    },
    Change(Change),
    Commit,
    /// Only the leader sends these.
    Directives(Vec<Directive>),
    /// Names the leader, if that is another replica.
    Heartbeat {
        leader: Option<SocketAddr>,
    },
}

impl FromController {
    pub const WELCOME: Self = Self::Welcome {
        version: SCHEMA_VERSION,
        revision: Revision::LATEST,
    };
}

/// The resource stays raw, so that one which cannot be decoded spoils no other.
#[derive(Serialize, Deserialize)]
pub(crate) struct Change {
    pub key: Key,
    pub value: Option<(Hash, Box<RawValue>)>,
}

impl Change {
    pub fn new(key: Key, hash: Hash, resource: &Resource) -> std::io::Result<Self> {
        let raw = serde_json::value::to_raw_value(resource)?;
        Ok(Self {
            key,
            value: Some((hash, raw)),
        })
    }
}

pub(crate) fn hash(resource: &Resource) -> Hash {
    portico_ir::digest(&serde_json::to_vec(resource).unwrap_or_default())
}

pub(crate) struct Wire {
    frames: Framed<TlsStream<TcpStream>, LengthDelimitedCodec>,
    max_received: usize,
    last_heard: Instant,
}

impl Wire {
    pub fn new(stream: impl Into<TlsStream<TcpStream>>) -> Self {
        Self {
            frames: Framed::new(stream.into(), LengthDelimitedCodec::new()),
            max_received: MAX_HELLO,
            last_heard: Instant::now(),
        }
    }

    /// `max_frame` is for what it receives from now on.
    pub fn trust(&mut self, max_frame: usize) {
        self.max_received = max_frame;
        self.last_heard = Instant::now();
    }

    pub async fn queue(&mut self, frame: &impl Serialize) -> Result<(), Error> {
        let bytes = serde_json::to_vec(frame).map_err(std::io::Error::from)?;
        // The codec has one limit for both directions.
        self.frames.codec_mut().set_max_frame_length(MAX_FRAME);
        or_stalled(self.frames.feed(Bytes::from(bytes))).await
    }

    pub async fn send(&mut self, frame: &impl Serialize) -> Result<(), Error> {
        self.queue(frame).await?;
        or_stalled(SinkExt::<Bytes>::flush(&mut self.frames)).await
    }

    /// Safe to cancel.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        self.frames.codec_mut().set_max_frame_length(self.max_received);
        let frame = timeout_at(self.last_heard + STALL, self.frames.next())
            .await
            .map_err(|_| Error::Stalled)?;
        self.last_heard = Instant::now();
        serde_json::from_slice(&frame.ok_or(Error::Closed)??).map_err(|error| Error::Decode(error.column()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reads_and_writes_alike<Frame: Serialize + DeserializeOwned>(file: &str) {
        for release in portico_testkit::surface::releases() {
            for line in std::fs::read_to_string(release.join(file)).unwrap().lines() {
                assert_eq!(
                    serde_json::to_string(&serde_json::from_str::<Frame>(line).unwrap()).unwrap(),
                    line
                );
            }
        }
    }

    #[test]
    fn a_proxy_of_the_first_release_gets_no_field_that_it_would_refuse() {
        let placed = |address, zone| serde_json::json!({"address": address, "nodes": [], "zones": [zone]});
        let placements = [placed("192.0.2.1:80", "a"), placed("192.0.2.2:80", "b")];
        let backend = serde_json::json!({"Backend": {"protocol": "Http1", "endpoints": {
            "addresses": ["192.0.2.1:80", "192.0.2.2:80"],
            "topology": {"placements": placements, "is_node_only": false},
            "identities": [["192.0.2.1", "spiffe://cluster.local/ns/shop/sa/web"]],
        }}});
        let locality = Locality {
            node: None,
            zone: Some("a".into()),
        };
        let fields = |revision| {
            let sent = tailor(serde_json::from_value(backend.clone()).unwrap(), &locality, revision);
            let sent = serde_json::to_value(sent).unwrap();
            let mut names: Vec<_> = sent["Backend"]["endpoints"]
                .as_object()
                .unwrap()
                .keys()
                .cloned()
                .collect();
            names.sort();
            names
        };
        assert_eq!(fields(Revision::default()), ["addresses", "allow_local"]);
        assert_eq!(
            fields(Revision::LATEST),
            ["addresses", "allow_local", "identities", "nearby"]
        );
    }

    #[test]
    fn the_frames_of_each_release_are_still_spoken() {
        reads_and_writes_alike::<FromProxy>("from-proxy.jsonl");
        reads_and_writes_alike::<FromController>("from-controller.jsonl");
        assert_eq!(
            portico_ir::SCHEMA_VERSION,
            1,
            "the server must go on accepting the version before"
        );
    }
}
