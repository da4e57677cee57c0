//! A build's Job: the administrator's pod template, with the user's strings as variables and nothing else.

use portico_api::{Kind, function::BuilderSpec, tenant::LocalRef};
use portico_reconcile::json::{child_of, label_value, text};
use serde_json::{Value, json};

use crate::{
    BUILDER_LABEL, FUNCTION_LABEL, function_name,
    pods::{merge, variable},
};

/// The uid keeps it apart from the Job of an earlier Builder of this name.
pub(super) fn name(builder: &Value) -> String {
    let metadata = &builder["metadata"];
    format!(
        "{}-{:.8}",
        label_value(&format!("{:.48}", text(&metadata["name"]))),
        text(&metadata["uid"])
    )
}

fn is_plain(text: &str) -> bool {
    !text.starts_with('-') && !text.contains(|c: char| c.is_control() || c.is_whitespace())
}

fn check_url(url: &str) -> Result<(), &'static str> {
    let authority = match url.split_once("://") {
        Some(("https" | "http" | "ssh" | "git", rest)) => rest.split('/').next(),
        None => url
            .split_once(':')
            .map(|(host, _)| host)
            .filter(|host| host.contains('@') && !host.contains('/')),
        _ => None,
    };
    match authority.filter(|authority| is_plain(url) && is_plain(authority.rsplit('@').next().unwrap_or_default())) {
        None => Err("srcRepo.url: not an https, http, ssh or git URL"),
        // It would show in the Job and in git's messages.
        Some(authority) if authority.rsplit_once('@').is_some_and(|(user, _)| user.contains(':')) => {
            Err("srcRepo.url: put the password in the Secret that credentials names")
        }
        Some(_) => Ok(()),
    }
}

fn variables(spec: &BuilderSpec) -> Result<Vec<Value>, String> {
    let (build, source) = (&spec.build, &spec.build.src_repo);
    check_url(&source.url)?;
    let (revision, image) = (
        source.revision.as_deref().unwrap_or("HEAD"),
        spec.image.image.split('@').next().unwrap_or_default(),
    );
    let (folder, dockerfile) = (
        source.source_sub_path.as_deref().unwrap_or_default(),
        build.dockerfile.as_deref().unwrap_or("Dockerfile"),
    );
    let is_inside = |path: &str| {
        !path.starts_with(['/', '-']) && !path.contains(char::is_control) && !path.split('/').any(|part| part == "..")
    };
    let is_name =
        |name: &String| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let mistakes = [
        (
            is_plain(revision) && !revision.contains(':'),
            "srcRepo.revision: not a branch, tag or commit",
        ),
        (
            is_plain(image)
                && image
                    .bytes()
                    .all(|b| b.is_ascii_alphanumeric() || b"._-/:[]".contains(&b)),
            "image: not an image's name",
        ),
        (
            is_inside(folder),
            "srcRepo.sourceSubPath: it must be a path inside the repository",
        ),
        (
            is_inside(dockerfile),
            "dockerfile: it must be a path inside sourceSubPath",
        ),
        (
            build.env.keys().all(is_name),
            "env: a name may have only letters, digits and underscores",
        ),
    ];
    mistakes
        .into_iter()
        .try_for_each(|(is_fine, mistake)| if is_fine { Ok(()) } else { Err(mistake) })?;
    let names = build.env.keys().map(String::as_str).collect::<Vec<_>>().join(" ");
    let own = [
        ("SOURCE_URL", &*source.url),
        ("SOURCE_REVISION", revision),
        ("SOURCE_SUB_PATH", folder),
        ("DOCKERFILE", dockerfile),
        ("IMAGE", image),
        ("BUILD_ARGS", &names),
    ];
    // With the prefix, no name can be one that a shell or the loader obeys.
    let users = build
        .env
        .iter()
        .map(|(name, value)| variable(&format!("BUILD_ARG_{name}"), value));
    Ok(own
        .into_iter()
        .map(|(name, value)| variable(name, value))
        .chain(users)
        .collect())
}

pub(super) fn render(builder: &Value, spec: &BuilderSpec, strategy: &Value) -> Result<Value, String> {
    let is_object = |value: &Value| value.is_object() || value.is_null();
    let steps = ["initContainers", "containers"]
        .iter()
        .flat_map(|field| portico_reconcile::json::items(&strategy["spec"][field]));
    if !strategy["spec"].is_object()
        || !is_object(&strategy["metadata"])
        || !is_object(&strategy["metadata"]["labels"])
        || !steps.into_iter().all(Value::is_object)
    {
        return Err("the strategy is not a pod template".into());
    }
    let (variables, mut template) = (variables(spec)?, strategy.clone());
    let labels = json!({FUNCTION_LABEL: function_name(builder), BUILDER_LABEL: label_value(text(&builder["metadata"]["name"])), "portico.dev/mesh": "disabled"});
    labels
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(key, value)| template["metadata"]["labels"][key] = value.clone());
    let pod = &mut template["spec"];
    (
        pod["restartPolicy"],
        pod["automountServiceAccountToken"],
        pod["enableServiceLinks"],
    ) = (json!("Never"), json!(false), json!(false));
    let volume = |name: &str, secret: &Option<LocalRef>| match secret {
        Some(secret) => json!({"name": name, "secret": {"secretName": secret.name}}),
        None => json!({"name": name, "emptyDir": {}}),
    };
    let credentials = [
        volume("git-credentials", &spec.build.src_repo.credentials),
        volume("registry-credentials", &spec.image.image_credentials),
    ];
    merge(&mut pod["volumes"], &credentials);
    for field in ["initContainers", "containers"] {
        for container in pod[field].as_array_mut().into_iter().flatten() {
            merge(&mut container["env"], &variables);
            container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
        }
    }
    Ok(
        json!({"metadata": child_of(builder, Kind::Builder, &name(builder), labels), "spec": {"backoffLimit": 0, "template": template}}),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build(source: Value, env: Value) -> Result<Vec<Value>, String> {
        variables(&serde_json::from_value(json!({"image": "r.test/a:1", "srcRepo": source, "env": env})).unwrap())
    }

    #[test]
    fn users_strings_are_never_options_and_never_leave_the_repository() {
        for url in [
            "https://git.test/a.git",
            "ssh://git@git.test:22/a",
            "git@git.test:a/b.git",
            "git://git.test/$(id)",
        ] {
            assert!(build(json!({"url": url}), json!({})).is_ok(), "{url}");
        }
        for url in [
            "--upload-pack=x",
            "ext::sh -c x",
            "file:///etc",
            "/etc",
            "ssh://-oProxyCommand=x/a",
            "https://a:b@git.test/a",
        ] {
            assert!(build(json!({"url": url}), json!({})).is_err(), "{url}");
        }
        for (field, value) in [
            ("revision", "--all"),
            ("sourceSubPath", "a/../.."),
            ("sourceSubPath", "/etc"),
        ] {
            assert!(
                build(json!({"url": "git://git.test/a", field: value}), json!({})).is_err(),
                "{value}"
            );
        }
        let source = json!({"url": "git://git.test/a"});
        assert!(build(source.clone(), json!({"A B": ""})).is_err());
        assert_eq!(
            build(source, json!({"LD_PRELOAD": "$(IMAGE)"})).unwrap().pop(),
            Some(json!({"name": "BUILD_ARG_LD_PRELOAD", "value": "$$(IMAGE)"}))
        );
    }
}
