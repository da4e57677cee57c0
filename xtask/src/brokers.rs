//! Installs the brokers that Debian lacks, for the tests of triggers.

use std::{fs, path::PathBuf};

use anyhow::Result;

use crate::shell::{self, Run, command};

const NATS: &str = "github.com/nats-io/nats-server/v2@v2.15.3";
const KAFKA_VERSION: &str = "4.4.0";

pub fn nats_server() -> Result<PathBuf> {
    let tools = shell::output_folder("tools")?;
    let program = tools.join("nats-server");
    if !program.exists() {
        let mut install = command(&format!("go install {NATS}"));
        install.env("GOBIN", &tools).env("GOTOOLCHAIN", "auto").run()?;
    }
    Ok(program)
}

/// The folder with its jars. It needs Maven.
pub fn kafka() -> Result<PathBuf> {
    let folder = shell::output_folder(&format!("tools/kafka-{KAFKA_VERSION}"))?;
    let jars = folder.join("jars");
    if !jars.join(format!("kafka_2.13-{KAFKA_VERSION}.jar")).exists() {
        let project = format!(
            "<project><modelVersion>4.0.0</modelVersion>
               <groupId>test</groupId><artifactId>test</artifactId><version>1</version>
               <dependencies><dependency>
                 <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{KAFKA_VERSION}</version>
               </dependency></dependencies>
             </project>"
        );
        fs::write(folder.join("pom.xml"), project)?;
        command("mvn --quiet --batch-mode dependency:copy-dependencies -DoutputDirectory=jars")
            .current_dir(&folder)
            .run()?;
    }
    Ok(jars)
}
