//! What the steps of a build say of a source. The cluster tests run whole builds.

use crate::harness::{BINARY, free_port, program};

type Files<'a> = &'a [(&'a str, &'a str)];

/// Runs a step on these files. A content that begins with `->` makes a link. The registry is down.
async fn step(words: &str, files: Files<'_>, function: &str) -> (bool, String) {
    let folder = tempfile::tempdir().unwrap();
    let repository = folder.path().join("source");
    std::fs::create_dir(&repository).unwrap();
    std::fs::write(folder.path().join("secret"), "hunter2").unwrap();
    for (file, content) in files {
        match content.strip_prefix("->") {
            Some(target) => std::os::unix::fs::symlink(target, repository.join(file)).unwrap(),
            None => std::fs::write(repository.join(file), content).unwrap(),
        }
    }
    let image = format!("127.0.0.1:{}/app", free_port());
    let command = format!(
        "BUILD_ARG_FUNC_NAME={function} IMAGE={image} BASE_IMAGE={image} {BINARY} build {words} --report=/dev/null --repository={}",
        repository.display()
    );
    let (code, printed) = program("env", &command.split(' ').collect::<Vec<_>>()).await;
    (code == Some(0), printed)
}

#[tokio::test]
async fn the_runtime_is_found_or_the_message_says_what_to_add() {
    for (names, is_found, words) in [
        ("main.py", true, "is python"),
        ("pyproject.toml requirements.txt", true, "is python"),
        ("go.mod main.py", true, "is go"),
        ("package.json Dockerfile", true, "is node"),
        ("README.md", false, "Add requirements.txt or main.py"),
        ("Dockerfile", false, "add build.dockerfile"),
        (
            "go.mod package.json",
            false,
            "package.json and go.mod. Add build.runtime",
        ),
    ] {
        let files: Vec<_> = names.split(' ').map(|name| (name, "")).collect();
        let (has_worked, printed) = step("detect", &files, "").await;
        assert!(has_worked == is_found && printed.contains(words), "{names}: {printed}");
    }
}

#[tokio::test]
async fn a_source_that_could_not_start_is_refused_before_anything_is_installed() {
    let module = ("go.mod", "module example.test/a");
    let cases: [(&str, Files, &str, &str); 9] = [
        ("python", &[("hello.py", "")], "", "Add main.py"),
        ("python", &[("hello.py", "")], "hello", "env.FUNC_SRC"),
        (
            "python",
            &[("main.py", "@functions_framework.http")],
            "",
            "env.FUNC_NAME",
        ),
        (
            "node",
            &[("package.json", "{\n,}")],
            "",
            "package.json: key must be a string at line 2",
        ),
        (
            "node",
            &[("package.json", "\u{feff}{\"main\": \"index.js\"}")],
            "",
            "nothing to start",
        ),
        ("go", &[("main.go", "package main")], "", "go mod init"),
        ("go", &[module, ("a.go", "package a")], "", "no package main"),
        ("go", &[module, ("a.go", "package a")], "hello", "an exported function"),
        (
            "go",
            &[module, ("a.go", "package main")],
            "",
            "cannot read the base image",
        ),
    ];
    for (runtime, files, function, words) in cases {
        let (has_worked, printed) = step(&format!("plan --runtime={runtime}"), files, function).await;
        assert!(!has_worked && printed.contains(words), "{files:?}: {printed}");
    }
}

#[tokio::test]
async fn no_link_leads_a_step_out_of_the_repository() {
    let (_, printed) = step("plan --runtime=node", &[("package.json", "->../secret")], "").await;
    assert!(
        printed.contains("package.json leads out of the repository"),
        "{printed}"
    );
    let (_, printed) = step("detect --sub-path=app", &[("app", "->..")], "").await;
    assert!(printed.contains("it leads out of the repository"), "{printed}");
}
