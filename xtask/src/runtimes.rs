//! Images of Python, Node and Go, for the tests of builds from plain source. The cluster can reach no package index, so
//! each has the packages that the tests install.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{
    image::{FOLDER, Image},
    shell::{self, Run, command},
};

const GO_MODULE: &str = "github.com/GoogleCloudPlatform/functions-framework-go@v1.9.2";

pub fn python() -> Result<PathBuf> {
    let folder = install("python", "python=3.13 pip", |folder| {
        let mut pip = in_runtime(
            folder,
            "python3 -m pip download --quiet functions-framework humanize --dest",
        );
        pip.arg(folder.join("packages")).run()
    })?;
    image(&folder, "bin/python3")?
        .with_variable("PIP_FIND_LINKS", &format!("{FOLDER}/packages"))
        .pack(&["localhost/python:dev"])
}

pub fn node() -> Result<PathBuf> {
    let folder = install("node", "nodejs=24", |folder| {
        let scratch = tempfile::tempdir()?;
        let mut npm = in_runtime(
            folder,
            "npm install --silent @google-cloud/functions-framework@5 ms --cache",
        );
        npm.arg(folder.join("packages")).current_dir(&scratch).run()?;
        // npm writes to its cache even when it only reads from it.
        command("chmod -R a+rwX").arg(folder.join("packages")).run()
    })?;
    let registry = in_runtime(&folder, "npm config get registry").read()?;
    image(&folder, "bin/node")?
        .with_variable("npm_config_cache", &format!("{FOLDER}/packages"))
        // The cache goes by the URLs that its entries came from.
        .with_variable("npm_config_registry", &registry)
        .with_variable("npm_config_offline", "true")
        .pack(&["localhost/node:dev"])
}

pub fn go() -> Result<PathBuf> {
    let folder = install("go", "go-nocgo", |folder| {
        let scratch = tempfile::tempdir()?;
        let (module, _) = GO_MODULE.split_once('@').unwrap_or_default();
        fs::write(
            scratch.path().join("main.go"),
            format!("package main\nimport _ \"{module}/funcframework\"\n"),
        )?;
        for words in [
            "go mod init example.test/scratch",
            &format!("go get {GO_MODULE}"),
            "go mod tidy",
        ] {
            let mut go = in_runtime(folder, words);
            go.env("GOMODCACHE", folder.join("packages"))
                .env("GOFLAGS", "-modcacherw");
            go.env_remove("GOROOT").current_dir(&scratch).run()?;
        }
        Ok(())
    })?;
    image(&folder, "bin/go")?
        .with_variable("GOPROXY", &format!("file://{FOLDER}/packages/cache/download"))
        .with_variable("GOSUMDB", "off")
        .pack(&["localhost/go:dev"])
}

fn install(name: &str, packages: &str, download: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = shell::output_folder("runtimes")?.join(name);
    let mark = folder.join("complete");
    if !mark.exists() {
        command(&format!("micromamba create -q -y -c conda-forge {packages} -p"))
            .arg(&folder)
            .run()?;
        download(&folder)?;
        fs::write(mark, "")?;
    }
    Ok(folder)
}

fn in_runtime(folder: &Path, words: &str) -> std::process::Command {
    let mut program = command(words);
    program.env("PATH", format!("{}/bin:/usr/bin:/bin", folder.display()));
    program
}

fn image(folder: &Path, program: &str) -> Result<Image> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let mut image = Image::of_folder(&name, folder)
        .with_libraries_of(&folder.join(program))?
        .with_variable("PATH", &format!("{FOLDER}/bin:/bin"))
        .with_applets(&["sh", "cp", "rm", "sed", "mktemp", "tee", "uname"])?
        .with_link("/usr/bin/env", "/bin/busybox");
    // Modules that are loaded later need these parts of the C library.
    let multiarch = format!("/lib/{}-linux-gnu", std::env::consts::ARCH);
    for library in [
        "libm.so.6",
        "libdl.so.2",
        "libpthread.so.0",
        "librt.so.1",
        "libutil.so.1",
    ] {
        image = image.with_file(&format!("{multiarch}/{library}"))?;
    }
    Ok(image)
}
