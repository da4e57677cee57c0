//! Basic authentication. Hashing is slow by design, so it runs off the traffic threads, and only so much at once.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use foldhash::HashSet;
use http::{HeaderName, HeaderValue};
use portico_ir::{Name, policy as ir};
use tokio::{sync::Semaphore, time::timeout};

use super::{challenge, credentials};
use crate::{
    error::Error,
    http::filters::Call,
    limits,
    snapshot::{Id, optional},
};

static HASHING: Semaphore = Semaphore::const_new(2);
static WAITING: Semaphore = Semaphore::const_new(256);
const MAX_PASSWORD: usize = 256;
const MAX_REMEMBERED: usize = 4096;

/// Digests of the passwords that were right, each together with its hash.
#[derive(Default)]
pub(super) struct Verified(RefCell<HashSet<Id>>);

pub(super) struct BasicAuth {
    users: HashMap<Name, Arc<str>>,
    /// Checked for an unknown name, so that the time taken does not tell which names exist.
    decoy: Arc<str>,
    challenge: HeaderValue,
    user_header: Option<HeaderName>,
}

impl BasicAuth {
    pub fn new(spec: &ir::BasicAuth) -> Option<Self> {
        let text = |hash: &portico_ir::Private| Arc::from(String::from_utf8_lossy(hash.expose()));
        Some(Self {
            // Of two lines for one name, the first counts.
            users: spec
                .users
                .iter()
                .rev()
                .map(|(name, hash)| (name.clone(), text(hash)))
                .collect(),
            decoy: text(&spec.users.first()?.1),
            challenge: format!("Basic realm=\"{}\", charset=\"UTF-8\"", spec.realm)
                .parse()
                .ok()?,
            user_header: optional(spec.user_header.as_ref(), |name| name.parse().ok())?,
        })
    }

    pub async fn check(&self, call: &mut Call<'_>) -> Result<(), Error> {
        let given =
            credentials(call.head, "Basic").and_then(|text| String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok());
        let given = given
            .as_ref()
            .and_then(|text| text.split_once(':'))
            .filter(|(_, password)| password.len() <= MAX_PASSWORD);
        let Some((name, password)) = given else {
            return Err(challenge(call, self.challenge.clone()));
        };
        let (hash, Verified(verified)) = (self.users.get(name), &call.client.worker.policies.passwords);
        let proof = Id::digest([&**hash.unwrap_or(&self.decoy), password].join("\0").as_bytes());
        if !(hash.is_some() && verified.borrow().contains(&proof)) {
            if !verify(hash.unwrap_or(&self.decoy).clone(), password.to_owned()).await? || hash.is_none() {
                return Err(challenge(call, self.challenge.clone()));
            }
            let mut verified = verified.borrow_mut();
            if verified.len() >= MAX_REMEMBERED {
                verified.clear();
            }
            verified.insert(proof);
        }
        if let Some((header, name)) = self.user_header.as_ref().zip(name.parse().ok()) {
            call.head.headers.insert(header, name);
        }
        Ok(())
    }
}

async fn verify(hash: Arc<str>, password: String) -> Result<bool, Error> {
    let _place = WAITING.try_acquire().map_err(|_| Error::Overloaded)?;
    let turn = timeout(limits::AUTH_TIMEOUT, HASHING.acquire())
        .await
        .map_err(|_| Error::Overloaded)?;
    // The turn goes along, so that a client which hangs up frees it no sooner.
    let work = move || (htauth::verify_password(&password, &hash).unwrap_or(false), turn).0;
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|_| Error::InvalidPolicy)
}
