//! Builds the agent as a static executable, for the library to embed. The flags are set here since
//! `cargo install --git` reads no `.cargo/config.toml`.

use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() {
    // The build of crates/sys says why.
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system != "linux") {
        return;
    }
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let workspace = PathBuf::from(variable("CARGO_MANIFEST_DIR")).join("../..");
    for input in
        ["crates/agent", "crates/memory", "crates/protocol", "crates/sys", "Cargo.toml", "Cargo.lock"]
    {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    let (target, output) = (variable("TARGET"), PathBuf::from(variable("OUT_DIR")));
    // Clippy, and each set of features, gets an OUT_DIR of its own. They all need the same agent, so they
    // share a folder beside those, such as target/debug/build/static-agent.
    let shared = output.ancestors().nth(2).expect("OUT_DIR is deep in cargo's folder").join("static-agent");
    let profile = if variable("PROFILE") == "release" { "agent" } else { "agent-dev" };
    let status = Command::new(variable("CARGO"))
        .current_dir(&workspace)
        .args([
            "build",
            "--locked",
            "--package=arenite-agent",
            "--example=agent",
            "--profile",
            profile,
            "--target",
            &target,
        ])
        // The outer build holds the lock on its own folders.
        .env("CARGO_TARGET_DIR", &shared)
        .env("CARGO_BUILD_BUILD_DIR", &shared)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static\x1f-Crelocation-model=static")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo can be run");
    assert!(
        status.success(),
        "the agent did not build; it needs the static C library (libc6-dev, or glibc-static)"
    );
    // A copy, so that a later build in the shared folder cannot change the bytes behind the digest.
    let content =
        fs::read(shared.join(target).join(profile).join("examples/agent")).expect("the agent was built");
    let agent = output.join("arenite-agent");
    fs::write(&agent, &content).expect("OUT_DIR can be written");
    let mut digest = DefaultHasher::new();
    digest.write(&content);
    println!("cargo::rustc-env=ARENITE_AGENT={}", agent.display());
    println!("cargo::rustc-env=ARENITE_AGENT_DIGEST={:016x}", digest.finish());
}
