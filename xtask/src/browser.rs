//! Installs Chromium, and the gRPC-Web client that it runs in the long scenarios.

use std::path::PathBuf;

use anyhow::Result;

use crate::shell::{self, Run, command};

const GRPC_WEB: &str = "grpc-web@2.1.1";

pub fn install() -> Result<()> {
    shell::install_packages("chromium chromium-driver")
}

/// Returns the client's script.
pub fn install_grpc_web() -> Result<PathBuf> {
    let folder = shell::output_folder("tools/grpc-web")?;
    let script = folder.join("node_modules/grpc-web/index.js");
    if !script.exists() {
        if command("which npm").read().is_err() {
            shell::install_packages("npm")?;
        }
        command(&format!("npm install --silent --ignore-scripts {GRPC_WEB} --prefix"))
            .arg(&folder)
            .run()?;
    }
    Ok(script)
}
