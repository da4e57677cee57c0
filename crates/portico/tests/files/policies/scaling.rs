//! Holding requests. With files there is no scaler, and an edit brings the endpoints.

use futures::{StreamExt, stream::FuturesUnordered};
use portico_testkit::{backend::Backend, client::*, manifests::*, raw};

use crate::harness::{Portico, app};

fn scaled(fields: &str) -> String {
    policy(
        "BackendPolicy",
        "web",
        "Service/web",
        &format!("scaleToZero: {{{fields}}}"),
    )
}

#[tokio::test]
async fn held_requests_go_on_within_the_cap_once_an_endpoint_accepts() {
    let web = Backend::start("web").await;
    let (refusing, _socket) = raw::refusing();
    let policy = scaled("maxConcurrency: 2, maxPendingRequests: 8");
    let mut portico = Portico::start_with(
        &[gateway(crate::harness::HTTP, ""), app(&[]), policy.clone()],
        &["--threads=2"],
    )
    .await;
    let address = portico.address;
    let post = |_| {
        tokio::spawn(async move {
            Client::http1(address)
                .await
                .send_body(request("POST", "/").header("x-sleep", 50), "once")
                .await
        })
    };
    let mut replies: FuturesUnordered<_> = (0..9).map(post).collect();
    let refused = replies.next().await.unwrap().unwrap();
    assert_eq!((refused.status, refused.header("retry-after")), (503, "1"));
    portico.edit_http(&[app(&[refusing]), policy.clone()]).await;
    portico.edit_http(&[app(&[refusing, web.address]), policy]).await;
    let seen: Vec<_> = replies.map(|reply| reply.unwrap().seen()).collect().await;
    assert!(seen.iter().all(|seen| seen.body == "once"));
    assert_eq!((seen.iter().map(|seen| seen.sleeping).max(), web.hits()), (Some(2), 8));
}

#[tokio::test]
async fn a_start_that_takes_too_long_gets_504() {
    let portico = Portico::http(&[app(&[]), scaled("startTimeout: 100ms")]).await;
    assert_eq!(portico.client().await.outcome("/").await, "504");
    assert_eq!(portico.metric("errors_total{reason=\"start_timeout\"}").await, 1);
}
