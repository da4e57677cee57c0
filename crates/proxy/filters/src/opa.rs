//! `opa`: asks Open Policy Agent. Only `true`, or `{"allow": true}`, lets a request through.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use http::{HeaderValue, header::AUTHORIZATION};
use portico_http::Error;
use portico_ir::{InField, InvalidSetting, policy as ir};
use portico_upstream::{Upstreams, side_call::Server};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    FilterContext, Phase,
    declaration::{Declaration, Declare, DryRun, Levels},
};

pub(crate) struct Opa {
    server: Server,
    timeout: Duration,
}

/// The host, the path and the query are those that were routed.
#[derive(Serialize)]
struct Input<'a> {
    method: &'a str,
    scheme: &'a str,
    host: &'a str,
    path: &'a str,
    query: BTreeMap<String, Vec<String>>,
    headers: BTreeMap<String, String>,
    client_ip: IpAddr,
    claims: Option<&'a Value>,
}

impl Declare for Opa {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "opa",
            phase: Phase::Authorization,
            levels: Levels::EveryOneRuns,
            owned_headers: &[],
            holds_secrets: !self.server.headers.is_empty(),
            dry_run: DryRun::AssumePass,
        }
    }

    fn describe(&self) -> String {
        String::from_utf8_lossy(self.server.authority.as_bytes()).into()
    }
}

impl Opa {
    pub fn new(gateway: &str, spec: &ir::Opa) -> Result<Self, InvalidSetting> {
        let mut server = Server::new(gateway, &spec.url, "opa.url")?;
        if let Some(token) = &spec.token {
            let bearer = HeaderValue::from_bytes(&[b"Bearer ", token.expose()].concat());
            server
                .headers
                .push((AUTHORIZATION, bearer.in_field("opa.tokenSecretRef")?));
        }
        Ok(Self {
            server,
            timeout: Duration::from_millis(spec.timeout_ms),
        })
    }

    pub async fn check(&self, context: &FilterContext<'_>, upstreams: &Upstreams) -> Result<(), Error> {
        let reply = match self
            .server
            .post_json(upstreams, question(context).into(), self.timeout)
            .await
        {
            Ok(reply) => self.server.expect_ok(reply)?,
            Err(error @ (Error::RequestTimeout | Error::InvalidResponse | Error::InvalidPolicy)) => return Err(error),
            Err(_) => return Err(Error::AuthUnavailable),
        };
        // A rule's result may be any JSON at all.
        let reply: Value = serde_json::from_slice(&reply).map_err(|_| Error::InvalidResponse)?;
        let Some(result) = reply.get("result") else {
            let cause = "its path is wrong, or its rule has no default";
            self.server
                .warn("a request was refused, because OPA has no result", cause);
            return Err(Error::Denied);
        };
        if *result == true || result["allow"] == true {
            return Ok(());
        }
        Err(Error::Denied)
    }
}

fn question(context: &FilterContext<'_>) -> String {
    let target = &context.routed_target;
    let mut query = BTreeMap::<String, Vec<String>>::new();
    for (name, value) in form_urlencoded::parse(target.query().unwrap_or_default()) {
        query.entry(name.into()).or_default().push(value.into());
    }
    let input = Input {
        method: context.head.method.as_str(),
        scheme: context.client.scheme.as_str(),
        host: context.routing.host,
        path: &target.path(),
        query,
        headers: context.head.fields.to_text_map(),
        client_ip: context.client.address,
        claims: context.identity.claims_for(context.rank),
    };
    json!({"input": input}).to_string()
}
