//! Asks an authorization server over Envoy's gRPC protocol.

use bytes::Bytes;
use http::{HeaderName, HeaderValue, StatusCode, Version, header::HOST};
use portico_http::{Error, Fields, names::Role};
use portico_net::limits;
use portico_upstream::side_call;

use super::{messages, server::AuthServer};
use crate::{FilterContext, Response};

pub(super) struct GrpcCheck {
    /// What the server gets of the request's headers. With none listed, it gets all.
    pub allowed_headers: Vec<HeaderName>,
}

impl GrpcCheck {
    pub async fn ask(
        &self,
        server: &AuthServer<'_>,
        context: &mut FilterContext<'_>,
        body: Bytes,
    ) -> Result<Option<Response>, Error> {
        let (head, message) = side_call::grpc_request(messages::METHOD, &self.question(context, body))?;
        let mut response = server.send(&head, &message).await?;
        let answer: messages::CheckResponse = side_call::grpc_reply(&mut response.exchange).await?;
        let is_ok = answer.status.is_some_and(|status| status.code == 0);
        if !is_ok || answer.denied_response.is_some() {
            return refusal(answer.denied_response.unwrap_or_default()).map(Some);
        }

        let allowed = answer.ok_response.unwrap_or_default();
        if allowed.headers_to_remove.len() > limits::AUTH_HEADERS {
            return Err(Error::InvalidResponse);
        }
        for name in &allowed.headers_to_remove {
            if let Ok(name) = name.parse::<HeaderName>()
                && Role::of(name.as_ref()).is_plain()
            {
                context.disown(&name);
            }
        }
        for option in &allowed.headers {
            if let Ok(name) = option.header.key.parse::<HeaderName>() {
                context.head.fields.remove_twins(&name);
                context.body.forbid_trailer(&name);
            }
        }
        apply(allowed.headers, &mut context.head.fields)?;
        apply(allowed.response_headers_to_add, &mut context.response_fields)?;
        Ok(None)
    }

    fn question(&self, context: &FilterContext<'_>, body: Bytes) -> messages::CheckRequest {
        let head = &*context.head;
        let mut headers = head.fields.to_text_map();
        if !self.allowed_headers.is_empty() {
            headers.retain(|name, _| self.allowed_headers.iter().any(|allowed| allowed == name.as_str()));
        }
        let protocol = match head.version {
            Version::HTTP_10 => "HTTP/1.0",
            Version::HTTP_2 => "HTTP/2",
            _ => "HTTP/1.1",
        };
        let mut http = messages::HttpRequest {
            method: head.method.to_string(),
            headers,
            path: head.target.to_text().into(),
            host: String::from_utf8_lossy(head.fields.get(&HOST).unwrap_or_default()).into(),
            scheme: context.client.scheme.as_str().into(),
            size: context.body.length().map_or(-1, |length| length as i64),
            protocol: protocol.into(),
            body: String::new(),
            raw_body: Bytes::new(),
        };
        match str::from_utf8(&body) {
            Ok(text) => http.body = text.into(),
            Err(_) => http.raw_body = body,
        }
        let socket_address = messages::SocketAddress {
            address: context.client.address.to_string(),
            port_value: context.client.peer_port.into(),
        };
        let source = messages::Peer {
            address: messages::Address { socket_address },
        };
        messages::CheckRequest {
            attributes: messages::AttributeContext {
                source,
                request: messages::Request { http },
            },
        }
    }
}

fn refusal(denied: messages::DeniedResponse) -> Result<Response, Error> {
    let code = denied
        .status
        .and_then(|status| u16::try_from(status.code).ok())
        .unwrap_or(0);
    let status = match StatusCode::from_u16(code) {
        Ok(status) if !status.is_informational() => status,
        _ => StatusCode::FORBIDDEN,
    };
    let mut response = Response::fixed(status, denied.body);
    apply(denied.headers, &mut response.head.fields)?;
    Ok(response)
}

/// A header replaces those of its name that were there before, unless the server asks to append.
fn apply(options: Vec<messages::HeaderValueOption>, fields: &mut Fields) -> Result<(), Error> {
    if options.len() > limits::AUTH_HEADERS {
        return Err(Error::InvalidResponse);
    }
    let mut replaced = Vec::new();
    for messages::HeaderValueOption { header, append } in options {
        let name: HeaderName = header.key.parse().map_err(|_| Error::InvalidResponse)?;
        let bytes = if header.value.is_empty() {
            header.raw_value
        } else {
            header.value
        };
        let value = HeaderValue::from_maybe_shared(bytes).map_err(|_| Error::InvalidResponse)?;
        if !Role::of(name.as_ref()).is_plain() {
            continue;
        }
        if append != Some(true) && !replaced.contains(&name) {
            fields.remove(&name);
            replaced.push(name.clone());
        }
        fields.append(&name, value);
    }
    Ok(())
}
