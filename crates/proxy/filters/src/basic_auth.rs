//! `basicAuth`. Hashing is slow by design, so it runs off the traffic threads, and only so much at once.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use aws_lc_rs::{
    constant_time::verify_slices_are_equal,
    digest::{SHA1_FOR_LEGACY_USE_ONLY, digest},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use foldhash::HashSet;
use http::{HeaderName, HeaderValue};
use portico_http::Error;
use portico_ir::{InField, InvalidSetting, Name, Private, policy as ir};
use portico_net::{Id, limits};
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    FilterContext, Phase,
    declaration::{Declaration, Declare, DryRun, Levels},
};

static HASHING: Semaphore = Semaphore::const_new(2);
static WAITING: Semaphore = Semaphore::const_new(256);
const MAX_PASSWORD_BYTES: usize = 256;
const MAX_REMEMBERED: usize = 4096;

pub(crate) struct BasicAuth {
    hashes: HashMap<Name, Arc<str>>,
    /// It is checked for an unknown name, so that the time taken does not tell which names exist.
    decoy_hash: Arc<str>,
    realm: Name,
    challenge: HeaderValue,
    /// nginx names no charset.
    bare_challenge: HeaderValue,
    user_header: Option<HeaderName>,
}

impl Declare for BasicAuth {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "basicAuth",
            phase: Phase::Authentication,
            levels: Levels::EveryOneRuns,
            owned_headers: self.user_header.as_slice(),
            holds_secrets: true,
            dry_run: DryRun::AssumePass,
        }
    }

    fn describe(&self) -> String {
        format!("realm {}", self.realm)
    }
}

impl BasicAuth {
    pub fn new(spec: &ir::BasicAuth) -> Result<Self, InvalidSetting> {
        let text = |hash: &Private| Arc::from(String::from_utf8_lossy(hash.expose()));
        let (_, first_hash) = spec
            .users
            .first()
            .ok_or("it has no user")
            .in_field("basicAuth.secretRef")?;
        let mut hashes = HashMap::new();
        for (name, hash) in &spec.users {
            // Of two lines for one name, the first counts.
            hashes.entry(name.clone()).or_insert_with(|| text(hash));
        }
        let bare_challenge = format!("Basic realm=\"{}\"", spec.realm);
        let challenge = format!("{bare_challenge}, charset=\"UTF-8\"");
        let user_header = spec.user_header.as_deref().map(str::parse::<HeaderName>).transpose();
        Ok(Self {
            hashes,
            decoy_hash: text(first_hash),
            realm: spec.realm.clone(),
            challenge: HeaderValue::from_bytes(challenge.as_bytes()).in_field("basicAuth.realm")?,
            bare_challenge: HeaderValue::from_bytes(bare_challenge.as_bytes()).in_field("basicAuth.realm")?,
            user_header: user_header.in_field("basicAuth.userHeader")?,
        })
    }

    pub async fn check(&self, context: &mut FilterContext<'_>, verified: &VerifiedPasswords) -> Result<(), Error> {
        let challenge = if context.is_nginx {
            &self.bare_challenge
        } else {
            &self.challenge
        };
        let Some(login) = context.authorization("Basic").and_then(Login::parse) else {
            return Err(context.challenge(challenge.clone()));
        };
        let is_right = match self.hashes.get(&*login.name) {
            Some(hash) => verified.check(hash, &login.password).await?,
            None => {
                verify(&self.decoy_hash, &login.password).await?;
                false
            }
        };
        if !is_right {
            return Err(context.challenge(challenge.clone()));
        }
        if let Some(header) = &self.user_header
            && let Ok(name) = HeaderValue::from_bytes(login.name.as_bytes())
        {
            context.head.fields.set(header, name);
        }
        context.identity.add_subject(context.rank, &login.name);
        Ok(())
    }
}

struct Login {
    name: String,
    password: String,
}

impl Login {
    fn parse(credentials: &str) -> Option<Self> {
        let decoded = BASE64_STANDARD.decode(credentials).ok()?;
        let (name, password) = str::from_utf8(&decoded).ok()?.split_once(':')?;
        if password.len() > MAX_PASSWORD_BYTES {
            return None;
        }
        Some(Self {
            name: name.into(),
            password: password.into(),
        })
    }
}

/// Digests of the passwords that one thread has found right, each together with its hash.
#[derive(Default)]
pub(crate) struct VerifiedPasswords(RefCell<HashSet<Id>>);

impl VerifiedPasswords {
    async fn check(&self, hash: &Arc<str>, password: &str) -> Result<bool, Error> {
        let digest = Id::digest([hash, password].join("\0").as_bytes());
        if self.0.borrow().contains(&digest) {
            return Ok(true);
        }
        let is_right = verify(hash, password).await?;
        if is_right {
            let mut digests = self.0.borrow_mut();
            if digests.len() >= MAX_REMEMBERED {
                digests.clear();
            }
            digests.insert(digest);
        }
        Ok(is_right)
    }
}

async fn verify(hash: &Arc<str>, password: &str) -> Result<bool, Error> {
    // What `htpasswd -s` writes. It takes no time.
    if let Some(expected) = hash.strip_prefix("{SHA}") {
        let given = BASE64_STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, password.as_bytes()));
        return Ok(verify_slices_are_equal(given.as_bytes(), expected.as_bytes()).is_ok());
    }
    let _waiting = WAITING.try_acquire().map_err(|_| Error::Overloaded)?;
    let permit = timeout(limits::AUTH_TIMEOUT, HASHING.acquire())
        .await
        .map_err(|_| Error::Overloaded)?;
    let hash = hash.clone();
    let password = password.to_owned();
    let work = move || {
        // The permit goes along, so that a client which hangs up frees it no sooner.
        let _permit = permit;
        htauth::verify_password(&password, &hash).unwrap_or(false)
    };
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|_| Error::InvalidPolicy)
}
