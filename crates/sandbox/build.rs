//! Builds `crates/typescript` as a static executable, for the library to embed.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() {
    // The build of crates/sys says why.
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system != "linux") {
        return;
    }
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let source = PathBuf::from(variable("CARGO_MANIFEST_DIR")).join("../typescript");
    for input in ["src", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", source.join(input).display());
    }
    let (target, output) = (variable("TARGET"), PathBuf::from(variable("OUT_DIR")));
    let (profile, folder) =
        if variable("PROFILE") == "release" { ("release", "release") } else { ("dev", "debug") };
    // Clippy, and each set of features, gets an OUT_DIR of its own. They share one build beside those.
    let shared =
        output.ancestors().nth(2).expect("OUT_DIR is deep in cargo's folder").join("static-typescript");
    // Under clippy, this inherits the variables that make it lint that crate too.
    let status = Command::new(variable("CARGO"))
        .current_dir(&source)
        .args(["build", "--locked", "--profile", profile, "--target", &target])
        // The outer build holds the lock on its own folders.
        .env("CARGO_TARGET_DIR", &shared)
        .env("CARGO_BUILD_BUILD_DIR", &shared)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static\x1f-Crelocation-model=static")
        .status()
        .expect("cargo can be run");
    assert!(
        status.success(),
        "the TypeScript compiler did not build; it needs the static C library (libc6-dev, or glibc-static)"
    );
    let executable = output.join("arenite-typescript");
    fs::copy(shared.join(target).join(folder).join("arenite-typescript"), &executable)
        .expect("OUT_DIR can be written");
    println!("cargo::rustc-env=ARENITE_TYPESCRIPT={}", executable.display());
}
