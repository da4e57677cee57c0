//! Installs Keycloak and Chromium, for the long scenario of a login.

use std::path::PathBuf;

use anyhow::Result;

use crate::shell::{self, Run, command};

const VERSION: &str = "26.7.3";

pub struct Keycloak {
    pub folder: PathBuf,
    pub java_home: PathBuf,
}

pub fn install() -> Result<Keycloak> {
    let tools = shell::output_folder("tools")?;
    let java = tools.join("java");
    let keycloak = Keycloak {
        folder: tools.join(format!("keycloak-{VERSION}")),
        java_home: java.join("lib/jvm"),
    };
    if command("which chromedriver mvn").read().is_err() {
        shell::install_packages("chromium chromium-driver maven")?;
    }
    // Debian's Java is too old for it.
    if !keycloak.java_home.exists() {
        command("micromamba create -q -y -c conda-forge openjdk=25 -p")
            .arg(&java)
            .run()?;
    }
    if !keycloak.folder.exists() {
        command("mvn --quiet --batch-mode dependency:copy -DoutputDirectory=.")
            .arg(format!(
                "-Dartifact=org.keycloak:keycloak-quarkus-dist:{VERSION}:tar.gz"
            ))
            .current_dir(&tools)
            .run()?;
        command(&format!("tar -xzf keycloak-quarkus-dist-{VERSION}.tar.gz"))
            .current_dir(&tools)
            .run()?;
    }
    Ok(keycloak)
}
