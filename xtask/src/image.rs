//! Packs programs, with their shared libraries, into image archives. No container engine is involved.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, digest};
use serde_json::json;

use crate::shell::{self, command};

const SYSTEM_ROOTS: &str = "etc/ssl/certs/ca-certificates.crt";

pub fn portico() -> Result<PathBuf> {
    pack(&shell::release_build()?, &[], &["localhost/portico:dev"])
}

/// The program is the entry point, under `/bin`.
pub fn pack(program: &Path, arguments: &[&str], tags: &[&str]) -> Result<PathBuf> {
    let name = program.file_name().and_then(|name| name.to_str()).context("the program has no name")?;
    let mut files =
        BTreeMap::from([(format!("bin/{name}"), fs::read(program).with_context(|| program.display().to_string())?)]);
    // It fails for a static program, which needs nothing.
    let linked = command("ldd").arg(program).output()?.stdout;
    for library in String::from_utf8(linked)?.split_whitespace().filter_map(|word| word.strip_prefix('/')) {
        files.insert(library.into(), fs::read(Path::new("/").join(library))?);
    }
    files.extend(fs::read(Path::new("/").join(SYSTEM_ROOTS)).map(|roots| (SYSTEM_ROOTS.into(), roots)));
    let layer = archive(Vec::new(), files)?;
    let hash: String = digest(&SHA256, &layer).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    let entry_point = format!("/bin/{name}");
    let config = json!({
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "os": "linux",
        "config": {"Entrypoint": ([&[entry_point.as_str()], arguments].concat()), "Env": ["PATH=/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{hash}")]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": tags, "Layers": ["layer.tar"]}]);
    let path = shell::output_folder("image")?.join(format!("{name}.tar"));
    let parts = [
        ("layer.tar", layer),
        ("config.json", config.to_string().into()),
        ("manifest.json", manifest.to_string().into()),
    ];
    archive(File::create(&path)?, parts)?;
    Ok(path)
}

fn archive<W: Write>(output: W, files: impl IntoIterator<Item = (impl AsRef<Path>, Vec<u8>)>) -> Result<W> {
    let mut archive = tar::Builder::new(output);
    for (name, data) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(data.len() as u64);
        header.set_mode(0o755);
        archive.append_data(&mut header, name, data.as_slice())?;
    }
    Ok(archive.into_inner()?)
}
