//! Generates the gRPC service from `proto/`, with no need for `protoc`.

use std::error::Error;
use std::path::PathBuf;

const FILES: [&str; 1] = ["databricks_sandbox.proto"];

fn main() -> Result<(), Box<dyn Error>> {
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
