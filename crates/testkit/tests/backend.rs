//! The zero-loss scenarios blame the proxy for any failure, which is fair only if the backend stops cleanly.

use portico_testkit::{
    backend::Backend,
    client::{Body, Client, Reply, get},
};

#[tokio::test]
async fn a_stopping_backend_finishes_its_requests() {
    let backend = Backend::start("web").await;
    let address = backend.address;
    let response = Client::http1(address)
        .await
        .start(get("/").header("x-ticks", 2), Body::empty())
        .await
        .unwrap();
    let ((), reply) = tokio::join!(backend.stop(), Reply::read(response));
    assert_eq!(reply.unwrap().body, "tick\ntick\n");
    assert!(Client::connect(address, false).await.is_err());
}
