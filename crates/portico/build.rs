//! Gives the linker `layout.ld` for a release on Linux.

use std::env::{VarError, var};

fn main() -> Result<(), VarError> {
    println!("cargo::rerun-if-changed=layout.ld");
    if var("CARGO_CFG_TARGET_OS")? == "linux" && var("PROFILE")? == "release" {
        println!("cargo::rustc-link-arg-bins=-T{}/layout.ld", var("CARGO_MANIFEST_DIR")?);
    }
    Ok(())
}
