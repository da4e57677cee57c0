//! A guide, followed in one test's namespace.

use portico_testkit::guide::Guide;

use crate::{kubectl::PATIENCE, portico::BINARY, space::Space};

impl Space {
    /// The namespace is the default one for the guide's commands.
    pub async fn guide(&self, name: &str, replacements: &[(&str, &str)]) -> Guide {
        let mut guide = Guide::open(name, BINARY, replacements);
        guide.write("kubeconfig", &self.kubectl("config view --raw").await);
        let kubeconfig = guide.folder.path().join("kubeconfig");
        guide.set_variable("KUBECONFIG", kubeconfig.to_str().unwrap());
        let choose = format!("kubectl config set-context --current --namespace={}", self.0);
        guide.try_script(&choose).await.unwrap();
        guide
    }
}

/// Runs a script again and again, until it prints these words.
pub async fn until_printed(guide: &Guide, script: &str, words: &str) {
    let mut printed = String::new();
    let polling = async {
        let mut pace = tokio::time::interval(std::time::Duration::from_millis(300));
        while !printed.contains(words) {
            pace.tick().await;
            printed = guide.try_script(script).await.unwrap_or_else(|printed| printed);
        }
    };
    let outcome = tokio::time::timeout(PATIENCE, polling).await;
    assert!(outcome.is_ok(), "{script} never printed {words:?}:\n{printed}");
}

/// The same for the guide's command that has the words `command`.
pub async fn until_it_prints(guide: &Guide, command: &str, words: &str) {
    until_printed(guide, &guide.command(command), words).await;
}
