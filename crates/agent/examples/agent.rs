//! The agent's executable. It is an example so that `cargo install` sees one binary in the workspace.

fn main() -> std::process::ExitCode {
    arenite_agent::main()
}
