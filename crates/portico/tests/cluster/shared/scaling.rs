//! Scaling to zero and back, with two proxies.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use portico_testkit::{client::*, manifests::*};

use crate::{
    function::Functions,
    portico::fetch,
    space::{Space, answers},
};

/// Each backend counts its requests, so one that ran twice would leave a gap.
fn assert_each_ran_once(replies: &[Reply]) -> usize {
    let mut counts = BTreeMap::<_, Vec<_>>::new();
    replies
        .iter()
        .map(Reply::seen)
        .for_each(|seen| counts.entry(seen.instance).or_default().push(seen.earlier));
    for earlier in counts.values_mut() {
        earlier.sort();
        assert!(earlier.iter().copied().eq(0..earlier.len()), "{earlier:?}");
    }
    counts.len()
}

#[tokio::test]
async fn a_burst_from_zero_is_held_capped_and_bounded() {
    let functions = Functions::new("burst", 2).await;
    functions
        .set_backend(
            "app",
            "idleTimeout: 2s, maxReplicas: 2, maxConcurrency: 10, maxPendingRequests: 200",
        )
        .await;
    let deployment = functions.published().await;
    functions.until_asleep(&deployment).await;
    let replies = join_all((0..200).map(|_| functions.post(200))).await;
    assert_eq!(assert_each_ran_once(&replies), 2);
    let most = replies.iter().map(|reply| reply.seen().sleeping).max().unwrap();
    assert!((6..=10).contains(&most), "a pod had {most} at once");

    functions.until_asleep(&deployment).await;
    let (served, refused): (Vec<_>, Vec<_>) = join_all((0..600).map(|_| functions.post(1)))
        .await
        .into_iter()
        .partition(|reply| reply.status == 200);
    assert_each_ran_once(&served);
    assert!(
        served.len() >= 400
            && !refused.is_empty()
            && refused
                .iter()
                .all(|reply| reply.status == 503 && reply.header("retry-after") == "1")
    );

    // Three times the idle timeout.
    let stream = Client::http1(functions.address)
        .await
        .send(get(&functions.target).header("x-ticks", 7))
        .await;
    assert_eq!(stream.body.len(), 7 * "tick\n".len());
    assert_ne!(functions.space.get(&deployment).await["spec"]["replicas"], 0);
}

#[tokio::test]
async fn any_deployment_sleeps_and_refused_traffic_wakes_nothing() {
    let (space, address) = Space::serving("sleeper", 1).await;
    let scaled = |fields: &str| {
        policy(
            "BackendPolicy",
            "web",
            "Service/web",
            &format!("scaleToZero: {{{fields}}}"),
        )
    };
    space
        .apply(&[policy(
            "FilterPolicy",
            "closed",
            "HTTPRoute/app",
            "ipAccess: {allow: [192.0.2.0/24]}",
        )])
        .await;
    answers(address, "403").await;
    space.apply(&[scaled("idleTimeout: 1s")]).await;
    let load = async {
        loop {
            assert_eq!(fetch(address, "/").await.unwrap().0, "403");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        _ = space.until("deployment/web", |web| web["spec"]["replicas"] == 0 && web["status"]["replicas"].is_null()) => {}
        () = load => {}
    }
    space.kubectl("delete filterpolicy closed").await;
    answers(address, "web").await;

    space.apply(&[scaled("deployment: typo, startTimeout: 1s")]).await;
    space.until_event("ScalingFailed", "typo").await;
    space.kubectl("scale deployment/web --replicas=0").await;
    answers(address, "504").await;
}

#[tokio::test]
#[ignore = "long"]
async fn single_posts_around_a_scale_down_each_run_once() {
    let functions = Functions::new("edge", 2).await;
    functions.set_backend("app", "idleTimeout: 1s").await;
    functions.published().await;
    let mut replies = Vec::new();
    // Reports and decisions come once a second, so the pod goes between one and three seconds after a request.
    for pause in (1000..=3200).step_by(50) {
        replies.push(functions.post(0).await);
        tokio::time::sleep(Duration::from_millis(pause)).await;
    }
    let pods = assert_each_ran_once(&replies);
    println!("{} POSTs ran once each, on {pods} pods", replies.len());
    assert!(pods > 2 && pods < replies.len());
}
