//! Puts challenge records into DNS with signed dynamic updates (RFC 2136 and RFC 8945), over TCP.

use std::{net::SocketAddr, time::Duration};

use hickory_proto::{
    op::{Message, Query, ResponseCode, update_message},
    rr::{
        Name as DnsName, RData, RecordSet, RecordType, TSigner,
        rdata::{TXT, tsig},
    },
};
use k8s_openapi::api::core::v1::Secret;
use portico_api::{
    Name, NamespacedName,
    core::decode_base64,
    tenant::{Dns01, TsigAlgorithm},
};
use portico_reconcile::Objects;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::now;

const TIMEOUT: Duration = Duration::from_secs(10);
const TTL: u32 = 60;
/// How far the server's clock may differ, in seconds.
const FUDGE: u16 = 300;

type Error = Box<dyn std::error::Error + Send + Sync>;

pub(super) struct Updater {
    server: (Name, u16),
    signer: TSigner,
    pub propagation_delay: Duration,
}

impl Updater {
    pub async fn new(
        secrets: &Objects<Secret>,
        namespace: &Name,
        server: &(Name, u16),
        spec: &Dns01,
    ) -> Result<Self, String> {
        let reference = &spec.rfc2136.tsig_secret_secret_ref;
        let name = NamespacedName::new(namespace.clone(), reference.name.clone());
        let found = secrets.fetch(&name).await.map_err(|failure| failure.to_string())?;
        let Some(secret) = found else {
            return Err(format!("Secret {name}, for the TSIG key, does not exist"));
        };
        let entry = secret.data.as_ref().and_then(|entries| match &reference.key {
            Some(key) => entries.get(&**key),
            None => entries.values().next().filter(|_| entries.len() == 1),
        });
        let key = entry.and_then(|entry| decode_base64(str::from_utf8(&entry.0).ok()?.trim()));
        let key =
            key.ok_or_else(|| format!("Secret {name} does not have the TSIG key, in base64, under that entry"))?;
        let algorithm = match spec.rfc2136.tsig_algorithm {
            None | Some(TsigAlgorithm::HmacSha256) => tsig::TsigAlgorithm::HmacSha256,
            Some(TsigAlgorithm::HmacSha384) => tsig::TsigAlgorithm::HmacSha384,
            Some(TsigAlgorithm::HmacSha512) => tsig::TsigAlgorithm::HmacSha512,
        };
        let key_name =
            DnsName::from_ascii(&*spec.rfc2136.tsig_key_name).map_err(|_| "tsigKeyName is not a DNS name")?;
        let signer = TSigner::new(key, algorithm, key_name, FUDGE).map_err(|error| error.to_string())?;
        let propagation_delay =
            Duration::from_millis(spec.propagation_delay.map_or(5000, |delay| delay.millis.min(300_000)));
        Ok(Self {
            server: server.clone(),
            signer,
            propagation_delay,
        })
    }

    pub async fn add(&self, record: &(String, String)) -> Result<(), String> {
        let outcome = self
            .update(record, |set, zone| update_message::append(set, zone, false, false))
            .await;
        outcome.map_err(|cause| format!("cannot add {} on {}: {cause}", record.0, self.server.0))
    }

    /// Only these values go, since another client may be using the same name.
    pub async fn remove(&self, records: &[(String, String)]) {
        for record in records {
            if let Err(cause) = self
                .update(record, |set, zone| update_message::delete_by_rdata(set, zone, false))
                .await
            {
                tracing::warn!(name = record.0, %cause, "cannot remove a challenge record");
            }
        }
    }

    async fn update(
        &self,
        (name, value): &(String, String),
        compose: fn(RecordSet, DnsName) -> Message,
    ) -> Result<(), Error> {
        let exchanges = async {
            let (name, mut stream) = (DnsName::from_ascii(name)?, self.connect().await?);
            let mut question = Message::query();
            question.add_query(Query::query(name.clone(), RecordType::SOA));
            let answer = exchange(&mut stream, &question).await?;
            let mut apexes = answer
                .answers
                .iter()
                .chain(&answer.authorities)
                .filter(|record| record.record_type() == RecordType::SOA);
            let zone = apexes
                .find(|apex| apex.name.zone_of(&name))
                .ok_or("the server has no zone for it")?
                .name
                .clone();
            let mut set = RecordSet::with_ttl(name, RecordType::TXT, TTL);
            set.add_rdata(RData::TXT(TXT::try_from(value.clone())?));
            let mut update = compose(set, zone);
            update.finalize(&self.signer, now() as u64)?;
            match exchange(&mut stream, &update).await?.metadata.response_code {
                ResponseCode::NoError => Ok(()),
                code => Err(format!("the server answered {code}").into()),
            }
        };
        timeout(TIMEOUT, exchanges)
            .await
            .map_err(|_| "the server did not answer")?
    }

    async fn connect(&self) -> Result<TcpStream, Error> {
        let found = tokio::net::lookup_host((&*self.server.0, self.server.1)).await?;
        Ok(TcpStream::connect(&*permitted(found)?).await?)
    }
}

fn permitted(found: impl Iterator<Item = SocketAddr>) -> Result<Vec<SocketAddr>, &'static str> {
    let addresses: Vec<_> = found.filter(|address| !portico_ir::is_local(address.ip())).collect();
    if addresses.is_empty() {
        Err("its name leads only to loopback or link-local addresses")
    } else {
        Ok(addresses)
    }
}

async fn exchange(stream: &mut TcpStream, message: &Message) -> Result<Message, Error> {
    let bytes = message.to_vec()?;
    stream
        .write_all(&[&u16::try_from(bytes.len())?.to_be_bytes(), &*bytes].concat())
        .await?;
    let mut answer = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut answer).await?;
    Ok(Message::from_vec(&answer)?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_lead_to_a_local_address() {
        let found = ["127.0.0.1:53", "169.254.0.7:53", "192.0.2.1:53"].map(|text| text.parse().unwrap());
        assert_eq!(super::permitted(found.into_iter()).unwrap(), found[2..]);
        assert!(super::permitted(found.into_iter().take(2)).is_err());
    }
}
