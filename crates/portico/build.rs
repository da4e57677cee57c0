//! Has the linker lay out a release for Linux, so that a running process holds little of it in memory.

use std::{
    env::{VarError, var},
    process::Command,
};

/// The first glibc that reads packed relocations.
const GLIBC_WITH_PACKING: (u32, u32) = (2, 36);

fn main() -> Result<(), VarError> {
    println!("cargo::rerun-if-changed=layout.ld");
    if var("CARGO_CFG_TARGET_OS")? != "linux" || var("PROFILE")? != "release" {
        return Ok(());
    }
    println!("cargo::rustc-link-arg-bins=-T{}/layout.ld", var("CARGO_MANIFEST_DIR")?);

    // The loader reads all relocations at each start, and they take a megabyte unless they are packed.
    let is_native = var("HOST")? == var("TARGET")?;
    if is_native && glibc_version().is_some_and(|version| version >= GLIBC_WITH_PACKING) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    Ok(())
}

/// That of the building machine. `None` if it has another C library.
fn glibc_version() -> Option<(u32, u32)> {
    let output = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    let mut numbers = text.trim().strip_prefix("glibc ")?.split('.');
    let major = numbers.next()?.parse().ok()?;
    let minor = numbers.next()?.parse().ok()?;
    Some((major, minor))
}
