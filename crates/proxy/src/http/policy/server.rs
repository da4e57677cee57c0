//! An HTTP server that a policy calls.

use std::time::Duration;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, StatusCode, Uri,
    header::{CONTENT_TYPE, HOST},
};
use portico_ir::policy as ir;
use tokio::time::Instant;

use crate::{
    error::Error,
    http::RequestBody,
    limits,
    snapshot::Id,
    upstream::{self, Policy, unary},
    worker::Worker,
};

#[derive(Clone)]
pub(crate) struct Server {
    pub id: Id,
    backend: Id,
    authority: HeaderValue,
    path: Uri,
}

impl Server {
    pub fn new(gateway: &str, url: &ir::Url) -> Option<Self> {
        let backend = Id::of(gateway, &url.backend);
        Some(Self {
            id: backend.with(url),
            backend,
            authority: url.authority.parse().ok()?,
            path: url.path.parse().ok()?,
        })
    }

    /// The body of a 200. With `json` it is a POST. Redirects are not followed: they could lead anywhere.
    pub async fn call(&self, worker: &Worker, json: Option<Bytes>, timeout: Duration) -> Result<Vec<u8>, Error> {
        let backend = worker
            .snapshot()
            .backend(self.backend)
            .cloned()
            .ok_or(Error::InvalidPolicy)?;
        let mut headers = HeaderMap::from_iter([(HOST, self.authority.clone())]);
        headers.extend(
            json.as_ref()
                .map(|_| (CONTENT_TYPE, HeaderValue::from_static("application/json"))),
        );
        let head = unary::head(
            if json.is_some() { Method::POST } else { Method::GET },
            self.path.clone(),
            headers,
        );
        let policy = Policy {
            deadline: Some(Instant::now() + timeout),
            ..Policy::default()
        };
        let body = RequestBody::fixed(json.unwrap_or_default());
        let mut response = match upstream::send(worker, &backend, &head, &body, &policy).await {
            // These calls change nothing, so they may be repeated whatever their method.
            Err(Error::BackendClosedIdle) => upstream::send(worker, &backend, &head, &body, &policy).await,
            outcome => outcome,
        }?;
        let body = response.body_mut().collect(limits::AUTH_RESPONSE_BYTES).await?;
        if response.status() == StatusCode::OK {
            Ok(body)
        } else {
            Err(Error::InvalidResponse)
        }
    }
}
