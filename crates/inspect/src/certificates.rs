//! The certificates that listeners serve, and how near they are to their end.

use std::collections::HashMap;

use jiff::Timestamp;
use portico_ir::{Certificate, Key, Name, Resource, Validity};

pub struct InUse<'a> {
    pub listener: &'a Key,
    /// With its namespace.
    pub secret: &'a Name,
    pub certificate: &'a Certificate,
    pub validity: Validity,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Age {
    NotYetValid,
    Good,
    Expiring,
    Expired,
}

pub fn in_use<'a>(resources: impl IntoIterator<Item = (&'a Key, &'a Resource)>) -> Vec<InUse<'a>> {
    let mut validities = HashMap::new();
    let mut listeners = Vec::new();
    let mut of_hosts = HashMap::<&Name, Vec<&Name>>::new();
    for (key, resource) in resources {
        match resource {
            Resource::Certificate(certificate) => {
                if let Some(validity) = certificate.validity() {
                    validities.insert((&key.gateway, &key.name), (&**certificate, validity));
                }
            }
            Resource::Listener(listener) => listeners.push((key, listener)),
            Resource::Host(host) => of_hosts.entry(&key.gateway).or_default().extend(&host.certificate),
            _ => {}
        }
    }
    let mut all = Vec::new();
    for (key, listener) in listeners {
        let mut secrets: Vec<&Name> = listener.certificates.iter().collect();
        secrets.extend(&listener.settings.default_certificate);
        if listener.settings.has_certificates_by_host {
            secrets.extend(of_hosts.get(&key.gateway).into_iter().flatten());
        }
        secrets.sort();
        secrets.dedup();
        for secret in secrets {
            if let Some((certificate, validity)) = validities.get(&(&key.gateway, secret)) {
                all.push(InUse {
                    listener: key,
                    secret,
                    certificate,
                    validity: *validity,
                });
            }
        }
    }
    all
}

impl InUse<'_> {
    pub fn age(&self, now: Timestamp) -> Age {
        let now = now.as_second();
        if now > self.validity.not_after {
            Age::Expired
        } else if now < self.validity.not_before {
            Age::NotYetValid
        } else if now >= self.validity.renewal_overdue_at() {
            Age::Expiring
        } else {
            Age::Good
        }
    }

    /// `None` for a good one.
    pub fn complaint(&self, now: Timestamp) -> Option<String> {
        let (verb, second) = match self.age(now) {
            Age::Good => return None,
            Age::NotYetValid => ("is not valid until", self.validity.not_before),
            Age::Expiring => ("expires on", self.validity.not_after),
            Age::Expired => ("expired on", self.validity.not_after),
        };
        let time = Timestamp::from_second(second).ok()?.strftime("%F at %R UTC");
        Some(format!("the certificate in Secret {} {verb} {time}", self.secret))
    }
}
