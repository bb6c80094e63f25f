//! Stops a build for another system with one sentence, before any compiler error can come.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system != "linux") {
        println!(
            "cargo::error=Arenite runs only on Linux: build it in WSL2 or a Linux virtual machine, or point \
             the SDKs at a Linux machine that runs it."
        );
    }
}
