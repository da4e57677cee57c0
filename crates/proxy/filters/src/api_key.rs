//! `apiKey`: requires one of some clients' keys in a header.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use foldhash::HashMap;
use http::{HeaderName, HeaderValue, header::AUTHORIZATION};
use portico_http::Error;
use portico_ir::{InField, InvalidSetting, Name, Private, login as ir};

use crate::{
    FilterContext, Phase,
    declaration::{Declaration, Declare, DryRun, Levels},
};

pub(crate) struct ApiKey {
    /// By the first half of the key's digest. How long a lookup takes says nothing of a key.
    clients: HashMap<[u8; 16], Client>,
    header: HeaderName,
    client_header: Option<HeaderName>,
    challenge: HeaderValue,
}

struct Client {
    digest: Private,
    name: Name,
    name_in_header: HeaderValue,
}

impl Declare for ApiKey {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "apiKey",
            phase: Phase::Authentication,
            levels: Levels::EveryOneRuns,
            owned_headers: self.client_header.as_slice(),
            holds_secrets: true,
            dry_run: DryRun::AssumePass,
        }
    }

    fn describe(&self) -> String {
        format!("in {}, against a list of {}", self.header, self.clients.len())
    }
}

impl ApiKey {
    pub fn new(spec: &ir::ApiKeys) -> Result<Self, InvalidSetting> {
        let mut clients = HashMap::default();
        for (name, digest) in &spec.clients {
            let start = digest.expose().first_chunk().ok_or("not a digest");
            let client = Client {
                digest: digest.clone(),
                name: name.clone(),
                name_in_header: HeaderValue::from_bytes(name.as_bytes()).in_field("apiKey.secretRef")?,
            };
            clients.insert(*start.in_field("apiKey.secretRef")?, client);
        }
        let client_header = spec.client_header.as_deref().map(str::parse::<HeaderName>).transpose();
        let challenge = format!("ApiKey header=\"{}\"", spec.header);
        Ok(Self {
            clients,
            header: spec.header.parse::<HeaderName>().in_field("apiKey.header")?,
            client_header: client_header.in_field("apiKey.clientHeader")?,
            challenge: HeaderValue::try_from(challenge).in_field("apiKey.header")?,
        })
    }

    pub fn check(&self, context: &mut FilterContext<'_>) -> Result<(), Error> {
        let key = match context.authorization("Bearer") {
            Some(token) if self.header == AUTHORIZATION => Some(token.as_bytes()),
            _ => context.credential(&self.header),
        };
        let client = key.and_then(|key| self.find(key));
        // What is no key of ours may be a token or a password, which another method and the backend need.
        if client.is_some() || self.header != AUTHORIZATION {
            self.withhold(context);
        }
        let Some(client) = client else {
            return Err(context.challenge(self.challenge.clone()));
        };
        if let Some(header) = &self.client_header {
            context.head.fields.set(header, client.name_in_header.clone());
        }
        context.identity.add_subject(context.rank, &client.name);
        Ok(())
    }

    pub fn withhold(&self, context: &mut FilterContext<'_>) {
        context.withhold(&self.header);
    }

    fn find(&self, key: &[u8]) -> Option<&Client> {
        let digest = ir::key_digest(key);
        let client = self.clients.get(digest.as_ref().first_chunk::<16>()?)?;
        verify_slices_are_equal(digest.as_ref(), client.digest.expose()).ok()?;
        Some(client)
    }
}
