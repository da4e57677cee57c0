//! Asks Open Policy Agent. Only `true`, or `{"allow": true}`, lets a request through.

use std::time::Duration;

use portico_ir::policy as ir;
use serde_json::{Value, json};

use super::server::Server;
use crate::{
    error::Error,
    http::{filters::Call, headers},
};

pub(super) struct Opa {
    server: Server,
    timeout: Duration,
}

impl Opa {
    pub fn new(gateway: &str, spec: &ir::Opa) -> Option<Self> {
        Some(Self {
            server: Server::new(gateway, &spec.url)?,
            timeout: Duration::from_millis(spec.timeout_ms),
        })
    }

    pub async fn check(&self, call: &Call<'_>, claims: Option<&Value>) -> Result<(), Error> {
        let head = &*call.head;
        let mut query = json!({});
        for (name, value) in form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()) {
            match &mut query[&*name] {
                Value::Array(values) => values.push(value.into()),
                absent => *absent = json!([value]),
            }
        }
        let input = json!({"input": {
            "method": head.method.as_str(),
            "scheme": call.client.scheme(),
            "host": call.host,
            "path": head.uri.path(),
            "query": query,
            "headers": head.headers.keys().map(|name| (name.as_str(), headers::joined(&head.headers, name))).collect::<Value>(),
            "client_ip": call.address,
            "claims": claims,
        }});
        let reply = self
            .server
            .call(&call.client.worker, Some(input.to_string().into()), self.timeout)
            .await
            .map_err(|error| match error {
                Error::RequestTimeout | Error::InvalidResponse | Error::InvalidPolicy => error,
                _ => Error::AuthUnavailable,
            })?;
        let result = &serde_json::from_slice::<Value>(&reply).map_err(|_| Error::InvalidResponse)?["result"];
        if *result == true || result["allow"] == true {
            Ok(())
        } else {
            Err(Error::Denied)
        }
    }
}
