//! A Git repository on the node's server, and the node's registry.

use std::path::PathBuf;

use crate::{
    kubectl::{run, try_run},
    portico::node_state,
};

pub const REGISTRY: &str = "10.244.0.1:5000";

pub struct Repository {
    folder: PathBuf,
    pub url: String,
}

impl Repository {
    pub async fn new(name: &str) -> Self {
        let repository = Self {
            folder: node_state().join("git").join(name),
            url: format!("git://10.244.0.1/{name}"),
        };
        std::fs::create_dir_all(&repository.folder).unwrap();
        repository.git("init -q -b main").await;
        repository
    }

    /// Writes these files over the others, and returns the commit.
    pub async fn commit(&self, files: &[(&str, &str)]) -> String {
        for (file, content) in files {
            let path = self.folder.join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        self.git("add .").await;
        self.git("-c user.name=Test -c user.email=test@example.test commit -qm change")
            .await;
        self.git("rev-parse HEAD").await
    }

    pub async fn git(&self, words: &str) -> String {
        let mut arguments = vec![self.folder.to_str().unwrap()];
        arguments.extend(words.split(' '));
        try_run("git -C", &arguments, "").await.unwrap()
    }
}

/// Copies one of the node's images to the registry.
pub async fn push(image: &str, name: &str) {
    run(&format!(
        "ctr -n k8s.io images push --plain-http {REGISTRY}/{name} {image}"
    ))
    .await;
}
