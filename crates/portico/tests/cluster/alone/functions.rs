//! Functions through changes of leader, and with builds off.

use crate::{
    function::Functions,
    kubectl::items,
    portico::{kill_leader, upgrade},
};

#[tokio::test]
#[ignore = "long"]
async fn a_new_leader_makes_no_duplicate_and_keeps_the_deadline() {
    let functions = Functions::new("restarts", 1).await;
    let space = &functions.space;
    let (_, fields) = functions.repository().await;
    let count =
        async |kind: &str| items(&space.get(&format!("{kind} -l portico.dev/function=app")).await["items"]).len();
    upgrade("--set functions.builds.enabled=false").await;
    functions.set(&fields("", "dockerfile: Slow, timeout: 30s"), "").await;
    assert_eq!(
        functions.until("build", "Failed").await["build"]["reason"],
        "BuildsDisabled"
    );
    upgrade("").await;
    functions.until("build", "Building").await;
    kill_leader().await;
    let duration = functions.until("build", "Timeout").await["build"]["buildDuration"].take();
    assert!(
        duration
            .as_str()
            .is_some_and(|duration| ("30s".."40s").contains(&duration)),
        "{duration}"
    );
    assert_eq!(count("builders").await, 1);

    functions
        .set(
            &fields(
                "",
                "dockerfile: Dockerfile, successfulBuildsHistoryLimit: 5, failedBuildsHistoryLimit: 0",
            ),
            "scaleOptions: {idleTimeout: 1s}",
        )
        .await;
    for (stage, state) in [("build", "Building"), ("build", "Succeeded")] {
        functions.until(stage, state).await;
        kill_leader().await;
    }
    functions.until_asleep(&functions.published().await).await;
    assert_eq!(functions.post(0).await.outcome(), "built-");
    assert_eq!(
        [
            count("builders").await,
            count("jobs").await,
            count("servings").await,
            count("deployments").await
        ],
        [1; 4]
    );
}
