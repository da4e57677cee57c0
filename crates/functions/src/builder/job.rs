//! A build's Job: the administrator's pod template, with the user's strings as variables and nothing else.

use portico_api::{
    Kind, Labels,
    function::{Build, BuilderSpec, Runtime},
    tenant::LocalRef,
};
use portico_reconcile::{Meta, Wanted, label_value};
use serde_json::{Value, json};

use crate::{
    BUILDER_LABEL, FUNCTION_LABEL, function_name,
    pod_spec::{self, Container, Named, PodTemplate, put_first},
};

const REGISTRY_CREDENTIALS: &str = "registry-credentials";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// To find the runtime of plain source.
    Detection,
    Source(Runtime),
    Strategy,
}

impl Purpose {
    pub fn of(build: &Build, detected: Option<Runtime>) -> Self {
        if !build.is_from_plain_source() {
            return Self::Strategy;
        }
        match build.runtime.or(detected) {
            Some(runtime) => Self::Source(runtime),
            None => Self::Detection,
        }
    }
}

/// The uid keeps it apart from the Job of an earlier Builder of this name.
pub(super) fn name(builder: &Meta, purpose: Purpose) -> String {
    let stem = format!("{:.48}", builder.name());
    let ending = if purpose == Purpose::Detection { "-find" } else { "" };
    format!("{}-{:.8}{ending}", label_value(&stem), builder.uid())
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

fn is_inside(path: &str) -> bool {
    !path.starts_with(['/', '-']) && !path.contains(char::is_control) && !path.split('/').any(|part| part == "..")
}

fn is_image_name(image: &str) -> bool {
    is_plain(image)
        && image
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-/:[]".contains(&byte))
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn variables(spec: &BuilderSpec) -> Result<Vec<Named>, &'static str> {
    let build = &spec.build;
    let source = &build.src_repo;
    check_url(&source.url)?;
    let revision = source.revision.as_deref().unwrap_or("HEAD");
    if !is_plain(revision) || revision.contains(':') {
        return Err("srcRepo.revision: not a branch, tag or commit");
    }
    let image = spec.image.image.split('@').next().unwrap_or_default();
    if !is_image_name(image) {
        return Err("image: not an image's name");
    }
    let folder = source.source_sub_path.as_deref().unwrap_or_default();
    if !is_inside(folder) {
        return Err("srcRepo.sourceSubPath: it must be a path inside the repository");
    }
    let dockerfile = build.dockerfile.as_deref().unwrap_or("Dockerfile");
    if !is_inside(dockerfile) {
        return Err("dockerfile: it must be a path inside sourceSubPath");
    }
    let names: Vec<_> = build.env.keys().map(String::as_str).collect();
    if !names.iter().all(|name| is_variable_name(name)) {
        return Err("env: a name may have only letters, digits and underscores");
    }

    let mut variables = vec![
        Named::variable("SOURCE_URL", &source.url),
        Named::variable("SOURCE_REVISION", revision),
        Named::variable("SOURCE_SUB_PATH", folder),
        Named::variable("DOCKERFILE", dockerfile),
        Named::variable("IMAGE", image),
        Named::variable("BUILD_ARGS", &names.join(" ")),
    ];
    // With the prefix, no name can be one that a shell or the loader obeys.
    for (name, value) in &build.env {
        variables.push(Named::variable(&format!("BUILD_ARG_{name}"), value));
    }
    Ok(variables)
}

fn credentials(volume: &str, secret: &Option<LocalRef>) -> Named {
    match secret {
        Some(secret) => Named::new(volume).with("secret", json!({"secretName": secret.name})),
        None => Named::new(volume).with("emptyDir", json!({})),
    }
}

fn labels(builder: &Meta) -> Labels {
    Labels::from([
        (FUNCTION_LABEL.into(), function_name(builder)),
        (BUILDER_LABEL.into(), label_value(builder.name()).into()),
        ("portico.dev/mesh".into(), "disabled".into()),
    ])
}

pub(super) fn pod(builder: &Meta, spec: &BuilderSpec, strategy: &Value) -> Result<PodTemplate, String> {
    let mut template: PodTemplate =
        pod_spec::decode(strategy.clone()).map_err(|error| format!("the strategy is not a pod template: {error}"))?;
    let variables = variables(spec)?;
    template.metadata.labels.extend(labels(builder));

    let pod = &mut template.spec;
    pod.restart_policy = Some("Never".into());
    pod.automount_service_account_token = Some(false);
    pod.enable_service_links = Some(false);
    let volumes = vec![
        credentials("git-credentials", &spec.build.src_repo.credentials),
        credentials(REGISTRY_CREDENTIALS, &spec.image.image_credentials),
    ];
    put_first(&mut pod.volumes, volumes);
    for container in pod.init_containers.iter_mut().flatten().chain(&mut pod.containers) {
        put_first(&mut container.env, variables.clone());
        container.termination_message_policy = Some("FallbackToLogsOnError".into());
    }
    Ok(template)
}

/// The strategy's steps get the copy that `step` writes, in place of the Secret.
pub(super) fn rewrite_credentials(template: &mut PodTemplate, step: &Value) -> Result<(), String> {
    let step: Container =
        pod_spec::decode(step.clone()).map_err(|error| format!("the step for credentials is malformed: {error}"))?;
    let pod = &mut template.spec;
    for volume in pod.volumes.iter_mut().flatten() {
        if volume.name.as_deref() == Some(REGISTRY_CREDENTIALS) {
            volume.name = Some("written-credentials".into());
        }
    }
    let copy = Named::new(REGISTRY_CREDENTIALS).with("emptyDir", json!({"medium": "Memory"}));
    put_first(&mut pod.volumes, vec![copy]);
    pod.init_containers.get_or_insert_default().insert(0, step);
    Ok(())
}

pub(super) fn render(builder: &Meta, purpose: Purpose, template: PodTemplate) -> Wanted {
    let metadata = builder.child(Kind::Builder, &name(builder, purpose), labels(builder));
    Wanted::with_spec(metadata, json!({"backoffLimit": 0, "template": template}))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build(source: Value, env: Value) -> Result<Vec<Named>, &'static str> {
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
            Some(Named::new("BUILD_ARG_LD_PRELOAD").with("value", "$$(IMAGE)"))
        );
    }
}
