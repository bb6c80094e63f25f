//! Generates the gRPC service from `proto/`, with no need for `protoc`, and lists the console's files.

use std::error::Error;
use std::path::PathBuf;

const FILES: [&str; 1] = ["databricks_sandbox.proto"];

const CONSOLE: &str = "src/console/assets";

fn list_console() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={CONSOLE}");
    let mut entries = Vec::new();
    for entry in std::fs::read_dir(CONSOLE)? {
        let entry = entry?;
        entries.push(format!(
            "({:?}, include_bytes!({:?})),",
            entry.file_name(),
            entry.path().canonicalize()?
        ));
    }
    entries.sort();
    Ok(std::fs::write(
        PathBuf::from(std::env::var("OUT_DIR")?).join("console.rs"),
        format!("&[{}]", entries.concat()),
    )?)
}

fn main() -> Result<(), Box<dyn Error>> {
    list_console()?;
    println!("cargo::rerun-if-changed=proto");
    let descriptors = PathBuf::from(std::env::var("OUT_DIR")?).join("descriptors.bin");
    std::fs::write(
        &descriptors,
        protox::Compiler::new(["proto"])?.open_files(FILES)?.encode_file_descriptor_set(),
    )?;
    connectrpc_build::Config::new()
        .descriptor_set(descriptors)
        .files(&FILES)
        .emit_rerun_directives(false)
        .generate_json(false)
        .gate_client_feature(true)
        .include_file("_connectrpc.rs")
        .compile()?;
    // The generated client is behind a feature that this crate does not have.
    println!("cargo::rustc-check-cfg=cfg(feature, values(\"client\"))");
    Ok(())
}
