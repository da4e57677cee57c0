//! Requests that the proxy makes for itself: to authorization servers, key servers and collectors.

use std::{future::poll_fn, time::Duration};

use bytes::Bytes;
use http::{
    HeaderName, HeaderValue, Method, StatusCode,
    header::{CONTENT_TYPE, HOST, TE},
};
use portico_http::{Chunk, Error, Fields, RequestBody, RequestHead, Target, names::GRPC_STATUS};
use portico_ir::{InField, InvalidSetting, policy::Url};
use portico_net::{Id, budget::Charge, limits};
use prost::Message;
use tokio::time::Instant;

use crate::{Exchange, ForwardOptions, Upstreams, exchange::Response, send};

/// An HTTP server that a policy names by its URL.
#[derive(Clone)]
pub struct Server {
    /// Equal for equal URLs.
    pub id: Id,
    backend: Id,
    pub authority: HeaderValue,
    target: Target,
    /// For each call.
    pub headers: Vec<(HeaderName, HeaderValue)>,
}

impl Server {
    pub fn new(gateway: &str, url: &Url, field: &'static str) -> Result<Self, InvalidSetting> {
        Ok(Self {
            id: Id::of_settings(&(gateway, url)),
            backend: Id::of(gateway, &url.backend),
            authority: url.authority.parse::<HeaderValue>().in_field(field)?,
            target: Target::new(url.path.to_string()).in_field(field)?,
            headers: Vec::new(),
        })
    }

    /// Returns the body of a 200. Redirects are not followed, since they could lead anywhere.
    pub async fn get(&self, upstreams: &Upstreams, timeout: Duration) -> Result<Vec<u8>, Error> {
        self.call(upstreams, &self.head(Method::GET), RequestBody::EMPTY, timeout)
            .await
    }

    /// Like [`Self::get`]. The call must be one that does no harm if it is repeated.
    pub async fn post_json(&self, upstreams: &Upstreams, json: String, timeout: Duration) -> Result<Vec<u8>, Error> {
        let mut head = self.head(Method::POST);
        head.fields
            .append(&CONTENT_TYPE, HeaderValue::from_static("application/json"));
        self.call(upstreams, &head, RequestBody::fixed(json.into()), timeout)
            .await
    }

    /// A unary call whose reply says nothing but that it succeeded. It too must do no harm if it is repeated.
    pub async fn call_grpc(
        &self,
        upstreams: &Upstreams,
        method: &'static str,
        message: &impl Message,
        timeout: Duration,
    ) -> Result<(), Error> {
        let (mut head, body) = grpc_request(method, message)?;
        self.address(&mut head);
        let mut response = self.send(upstreams, &head, &body, timeout).await?;
        grpc_reply(&mut response.exchange).await
    }

    fn head(&self, method: Method) -> RequestHead {
        let mut head = RequestHead::new(method, self.target.clone());
        self.address(&mut head);
        head
    }

    fn address(&self, head: &mut RequestHead) {
        head.fields.append(&HOST, self.authority.clone());
        for (name, value) in &self.headers {
            head.fields.set(name, value.clone());
        }
    }

    async fn send(
        &self,
        upstreams: &Upstreams,
        head: &RequestHead,
        body: &RequestBody,
        timeout: Duration,
    ) -> Result<Response, Error> {
        let backend = upstreams.backend(self.backend).ok_or(Error::InvalidPolicy)?;
        let deadline = Some(Instant::now() + timeout);
        let options = ForwardOptions::default();
        match send(upstreams, &backend, head, body, deadline, &options).await {
            Err(Error::BackendClosedIdle) => send(upstreams, &backend, head, body, deadline, &options).await,
            outcome => outcome,
        }
    }

    async fn call(
        &self,
        upstreams: &Upstreams,
        head: &RequestHead,
        body: RequestBody,
        timeout: Duration,
    ) -> Result<Vec<u8>, Error> {
        let mut response = self.send(upstreams, head, &body, timeout).await?;
        let body = read_body(&mut response.exchange).await?;
        if response.head.status != StatusCode::OK {
            return Err(Error::InvalidResponse);
        }
        Ok(body.data)
    }
}

#[derive(Default)]
pub struct WholeBody {
    pub data: Vec<u8>,
    pub trailers: Fields,
}

/// Reads a side server's response to its end, within a limit.
pub async fn read_body(exchange: &mut Exchange) -> Result<WholeBody, Error> {
    let mut body = WholeBody::default();
    let mut charge = Charge::default();
    while let Some(chunk) = poll_fn(|cx| exchange.poll_chunk(cx)).await? {
        match chunk {
            Chunk::Data(data) => body.data.extend_from_slice(&data),
            Chunk::Trailers(trailers) => body.trailers = trailers,
        }
        charge.set(body.data.capacity());
        if body.data.len() > limits::AUTH_RESPONSE_BYTES {
            return Err(Error::InvalidResponse);
        }
    }
    Ok(body)
}

/// A unary gRPC call.
pub fn grpc_request(method: &'static str, message: &impl Message) -> Result<(RequestHead, RequestBody), Error> {
    let mut head = RequestHead::new(Method::POST, Target::new(method)?);
    head.fields
        .append(&CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    head.fields.append(&TE, HeaderValue::from_static("trailers"));
    let is_compressed = 0;
    let length = message.encoded_len() as u32;
    let framed = [&[is_compressed][..], &length.to_be_bytes(), &message.encode_to_vec()].concat();
    Ok((head, RequestBody::fixed(Bytes::from(framed))))
}

/// The one message of a gRPC call that succeeded.
pub async fn grpc_reply<M: Message + Default>(exchange: &mut Exchange) -> Result<M, Error> {
    let body = read_body(exchange).await?;
    if body.trailers.get(&GRPC_STATUS) != Some(b"0") {
        return Err(Error::InvalidResponse);
    }
    match body.data.split_first_chunk::<5>() {
        Some(([0, length @ ..], message)) if u32::from_be_bytes(*length) as usize == message.len() => {
            M::decode(message).map_err(|_| Error::InvalidResponse)
        }
        _ => Err(Error::InvalidResponse),
    }
}
