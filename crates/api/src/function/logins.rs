//! The content of a Secret of the type `kubernetes.io/dockerconfigjson`.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub const SECRET_KEY: &str = ".dockerconfigjson";

#[derive(Default, Serialize, Deserialize)]
pub struct Logins {
    #[serde(default)]
    auths: BTreeMap<String, Entry>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Entry {
    auth: String,
    username: String,
    password: String,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

pub struct Login {
    pub username: String,
    pub password: String,
}

impl Entry {
    fn lacks_auth(&self) -> bool {
        self.auth.is_empty() && !self.username.is_empty()
    }

    fn login(&self) -> Option<Login> {
        if self.lacks_auth() {
            return Some(Login {
                username: self.username.clone(),
                password: self.password.clone(),
            });
        }
        let pair = String::from_utf8(BASE64_STANDARD.decode(self.auth.trim()).ok()?).ok()?;
        let (username, password) = pair.split_once(':')?;
        Some(Login {
            username: username.into(),
            password: password.trim_end_matches(['\r', '\n']).into(),
        })
    }
}

impl Logins {
    /// The error never quotes the content.
    pub fn parse(content: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(content).map_err(|error| {
            format!(
                "the Secret's {SECRET_KEY} is not a Docker configuration: see line {}, column {}",
                error.line(),
                error.column()
            )
        })
    }

    /// The kubelet takes `username` and `password` alone, but most programs that push read only `auth`.
    pub fn lacks_auth(&self) -> bool {
        self.auths.values().any(Entry::lacks_auth)
    }

    pub fn fill_in_auth(&mut self) {
        for entry in self.auths.values_mut() {
            if entry.lacks_auth() {
                entry.auth = BASE64_STANDARD.encode(format!("{}:{}", entry.username, entry.password));
            }
        }
    }

    /// The login whose key covers the most of the image's name.
    pub fn find(&self, registry: &str, repository: &str) -> Option<Login> {
        let name = scope(&format!("{registry}/{repository}"));
        let covering = self.auths.iter().filter(|(key, _)| name.starts_with(&scope(key)));
        let (_, entry) = covering.max_by_key(|(key, _)| scope(key).len())?;
        entry.login()
    }
}

/// A key as the start of images' names. It ends with a slash.
fn scope(key: &str) -> String {
    let key = key.trim_start_matches("https://").trim_start_matches("http://");
    let (host, path) = key.split_once('/').unwrap_or((key, ""));
    let host = match host {
        "index.docker.io" | "registry-1.docker.io" => "docker.io",
        other => other,
    };
    match path.trim_end_matches('/') {
        "" | "v1" | "v2" => format!("{host}/"),
        path => format!("{host}/{path}/"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONTENT: &str = r#"{"auths": {
        "https://index.docker.io/v1/": {"auth": "aHViOmE6Ygo="},
        "registry.test": {"username": "all", "password": "p"},
        "registry.test/team": {"username": "team", "password": "q"}
    }}"#;

    #[test]
    fn an_image_gets_the_closest_login_and_no_other_registrys() {
        let mut logins = Logins::parse(CONTENT.as_bytes()).unwrap();
        for lacks_auth in [true, false] {
            assert_eq!(logins.lacks_auth(), lacks_auth);
            for (registry, repository, expected) in [
                ("docker.io", "library/python", Some("hub a:b")),
                ("registry.test", "team/app", Some("team q")),
                ("registry.test", "teammate/app", Some("all p")),
                ("registry.test.example", "team/app", None),
            ] {
                let login = logins.find(registry, repository);
                let pair = login.map(|login| format!("{} {}", login.username, login.password));
                assert_eq!(pair.as_deref(), expected, "{registry}/{repository}");
            }
            logins.fill_in_auth();
        }
    }

    #[test]
    fn a_mistake_is_reported_without_the_secret() {
        let error = Logins::parse(br#"{"auths": {"registry.test": "hunter2"}}"#)
            .err()
            .unwrap();
        assert!(error.contains("line 1") && !error.contains("hunter2"), "{error}");
    }
}
