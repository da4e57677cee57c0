//! Answers the API server's AdmissionReviews.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Request, Response, header};
use http_body_util::{BodyExt, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use portico_net::side_port;
use rustls::ServerConfig;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use super::inject::Injector;
use crate::authority::Tls;

const CONNECTIONS: side_port::Limits = side_port::Limits {
    connections: 64,
    grace: Duration::from_millis(500),
    silence: CONNECTION_TIMEOUT,
};
/// More than the API server takes for one object.
const MAX_REVIEW: usize = 4 << 20;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
struct Review {
    request: Admission,
}

#[derive(Deserialize)]
struct Admission {
    uid: String,
    object: Pod,
}

pub(super) async fn serve(listener: TcpListener, tls: Tls, injector: Arc<Injector>) {
    side_port::serve(listener, CONNECTIONS, move |stream, _, place| {
        let config = tls.borrow().clone();
        let injector = injector.clone();
        async move {
            // The API server tries again, and reports what goes on failing.
            let _ = timeout(CONNECTION_TIMEOUT, serve_connection(stream, config, &injector)).await;
            drop(place);
        }
    })
    .await;
}

async fn serve_connection(stream: TcpStream, config: Option<Arc<ServerConfig>>, injector: &Injector) -> Option<()> {
    let stream = TlsAcceptor::from(config?).accept(stream).await.ok()?;
    http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service_fn(|request| review(injector, request)))
        .await
        .ok()
}

async fn review(
    injector: &Injector,
    request: Request<Incoming>,
) -> Result<Response<String>, Box<dyn std::error::Error + Send + Sync>> {
    let body = Limited::new(request.into_body(), MAX_REVIEW)
        .collect()
        .await?
        .to_bytes();
    let Admission { uid, object } = serde_json::from_slice::<Review>(&body)?.request;
    let response = match injector.patch(object) {
        Ok(None) => json!({"uid": uid, "allowed": true}),
        Ok(Some(patch)) => {
            let patch = BASE64_STANDARD.encode(serde_json::to_vec(&patch)?);
            json!({"uid": uid, "allowed": true, "patchType": "JSONPatch", "patch": patch})
        }
        Err(cause) => json!({"uid": uid, "allowed": false, "status": {"code": 503, "message": cause}}),
    };
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    Ok(Response::builder()
        .header(header::CONTENT_TYPE, "application/json")
        .body(review.to_string())?)
}
