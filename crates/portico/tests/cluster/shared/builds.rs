//! From a Git repository to a URL, with real git, buildah and a registry.

use portico_testkit::{
    load::Load,
    manifests::{object, own},
};
use serde_json::json;

use crate::{
    function::{BACKEND, Functions},
    kubectl::{items, text},
    repository::{REGISTRY, Repository, push},
    space::Space,
};

#[tokio::test]
async fn short_names_submodules_and_logins_without_auth_all_build() {
    let space = Space::new("mended").await;
    space
        .label(json!({"pod-security.kubernetes.io/enforce": "privileged"}))
        .await;
    push(BACKEND, "base:1").await;
    let library = Repository::new(&format!("{}-library", space.0)).await;
    library.commit(&[("shared", "text")]).await;
    let repository = Repository::new(&space.0).await;
    repository
        .git(&format!("submodule add -q {} library", library.url))
        .await;
    repository
        .git(&format!(
            "config -f .gitmodules submodule.library.url ../{}-library",
            space.0
        ))
        .await;
    repository
        .commit(&[("Dockerfile", "FROM base:1\nCOPY library/shared /shared\n")])
        .await;

    let private = REGISTRY.replace("5000", "5001");
    let logins = json!({"auths": {&private: {"username": "ada", "password": "secret"}}});
    let entries = json!({".dockerconfigjson": logins.to_string()});
    let secret = format!("type: kubernetes.io/dockerconfigjson\nstringData: {entries}");
    let fields = format!(
        "image: '{private}/{}:dev', imageCredentials: {{name: login}}, build: {{srcRepo: {{url: '{}'}}, dockerfile: Dockerfile}}",
        space.0, repository.url
    );
    space
        .apply(&[
            object("v1", "Secret", "login", &secret),
            own("Function", "app", &fields),
        ])
        .await;
    let function = space.until("function/app", |function| {
        function["status"]["build"]["buildDuration"].is_string()
    });
    let build = function.await["status"]["build"].take();
    assert!(build["state"] == "Succeeded" && build["message"].is_null(), "{build}");
}

#[tokio::test]
async fn source_becomes_a_url_and_a_bad_build_leaves_it_serving() {
    let functions = Functions::new("build", 1).await;
    let space = &functions.space;
    let (commit, fields) = functions.repository().await;
    functions
        .set(
            &fields("revision: main", "dockerfile: Dockerfile, env: {NAME: '$(IMAGE);id'}"),
            "",
        )
        .await;
    let status = functions.until("build", "Succeeded").await;
    assert_eq!(
        status["sources"][0]["git"],
        json!({"commitSha": commit, "commitAuthor": "Test", "branchName": "main"})
    );
    let deployment = space.get(&functions.published().await).await;
    assert!(
        text(&deployment["spec"]["template"]["spec"]["containers"][0]["image"])
            .ends_with(text(&status["revision"]["imageDigest"]))
    );
    assert_eq!(functions.post(0).await.outcome(), "built-$(IMAGE);id");
    assert!(
        space
            .kubectl("get functions")
            .await
            .contains(&format!("Succeeded   Running   http://{}", functions.target))
    );
    assert_eq!(space.kubectl("get builders -o name").await, "");

    let mut load = Load::default();
    load.add_for(&functions.target, functions.address, None);
    for (source, build, state, words) in [
        ("revision: nowhere", "dockerfile: Dockerfile", "Failed", "nowhere"),
        (
            &*format!("revision: '{commit:.10}'"),
            "dockerfile: Broken",
            "Failed",
            "can't open '/no-such-file'",
        ),
        ("", "strategy: unknown", "Failed", "no strategy unknown"),
        (
            "",
            "dockerfile: Slow, timeout: 2s, failedBuildsHistoryLimit: 0",
            "Timeout",
            "timeout",
        ),
    ] {
        functions.set(&fields(source, build), "").await;
        let status = functions.until("build", state).await;
        assert!(
            text(&status["build"]["message"]).contains(words) && status["serving"]["state"] == "Running",
            "{status:#}"
        );
        space.until_event(&format!("Build{state}"), words).await;
    }
    // With its Builder pruned, a failed build still does not start again.
    space.until_gone("builders --all").await;
    functions
        .set(
            &fields("", "dockerfile: Slow, timeout: 9m, failedBuildsHistoryLimit: 5"),
            "",
        )
        .await;
    functions.until("build", "Timeout").await;

    functions
        .set(
            &fields("revision: main", "dockerfile: Slow, failedBuildsHistoryLimit: 5"),
            "",
        )
        .await;
    let slow = functions.until("build", "Building").await["build"]["resourceRef"].take();
    let job = space.get("jobs").await["items"][0].take();
    assert_eq!(job["spec"]["template"]["spec"]["automountServiceAccountToken"], false);
    functions
        .set(
            &fields(
                "",
                "dockerfile: Dockerfile, env: {NAME: again}, failedBuildsHistoryLimit: 5",
            ),
            "",
        )
        .await;
    space
        .until(&format!("builder/{}", text(&slow)), |builder| {
            builder["status"]["state"] == "Canceled"
        })
        .await;
    functions.answers("built-again").await;
    assert_eq!(items(&space.get("builders").await["items"]).len(), 1);
    load.finish().await;
}
