//! The messages between the host and a sandbox's agent.
//!
//! A launch begins on a socket pair, with [`Boot`] and [`Launch`]. After that each operation has a
//! connection of its own to the agent's socket, so the kernel does the flow control and a slow
//! operation delays no other. A connection begins with an [`Opening`].
//!
//! The encoding names nothing: it goes by position. Within one [`VERSION`], add variants only at the
//! end of an enum, and change no struct.

// Elsewhere the build stops in crates/sys, with a word of explanation.
#![cfg(target_os = "linux")]

mod accounts;
mod boot;
mod command;
mod contexts;
mod disk;
mod files;
pub mod frame;
pub mod link;
mod meminfo;
mod messages;
mod python;
mod sockets;
mod tree;
mod usage;

pub use accounts::*;
pub use boot::*;
pub use command::*;
pub use contexts::*;
pub use disk::*;
pub use files::*;
pub use meminfo::Meminfo;
pub use messages::*;
pub use python::*;
pub use serde_bytes::ByteBuf;
pub use sockets::*;
pub use tree::*;
pub use usage::*;

#[cfg(test)]
mod tests {
    use serde::Serialize;

    use super::*;

    /// A new server adopts the agents of the one before, so a change to these bytes needs a new [`VERSION`].
    #[test]
    fn version_1_keeps_its_encoding() {
        fn hex(message: &impl Serialize) -> String {
            let mut bytes = Vec::new();
            frame::encode(message, &mut bytes);
            bytes[frame::HEADER..].iter().map(|byte| format!("{byte:02x}")).collect()
        }
        let opening = |request| hex(&Opening { version: VERSION, request });
        let spec = CommandSpec {
            id: "c".into(),
            argv: vec![b"a".to_vec().into()],
            env: vec![b"e".to_vec().into()],
            workdir: b"/".to_vec().into(),
            user: Ids { uid: 2, gid: 3 },
            groups: Some(vec![4]),
            note: "n".into(),
            stdio: Stdio::Pipes { stdin: true, merged: false },
            timeout: Some(std::time::Duration::from_secs(5)),
            cpu_time: None,
        };
        let ending = Ending {
            outcome: Outcome::Exited(7),
            duration: std::time::Duration::from_secs(1),
            cpu: std::time::Duration::from_secs(2),
            peak_resident_bytes: 3,
            oom_kills: 4,
            refused_forks: 5,
            sandbox: Usage { tasks: Some(6), running_commands: 8, ..Usage::default() },
            disk_was_full: true,
        };
        let options = WriteOptions { overwrite: true, mode: Some(9), modified: None };
        let encodings = [
            opening(Request::Start(spec.into())),
            opening(Request::Attach { command: "c".into(), after: 2, follow: true }),
            opening(Request::Files { user: Ids::ROOT, as_root: true }),
            opening(Request::Shutdown),
            opening(Request::Driven),
            hex(&FileRequest::Write { path: b"/".to_vec().into(), options }),
            hex(&FileRequest::Changes { wait: true }),
            hex(&Reply::Event { number: 2, event: Event::Ended(ending) }),
            hex(&Reply::Refused(Refusal::Version(2))),
            hex(&Reply::Refused(Refusal::Overflow)),
            hex(&Reply::Driven(Vec::new())),
        ];
        assert_eq!(
            encodings.join(" "),
            "01000163010161010165012f0203010104016e00010001050000 010101630201 0107000001 010c 010f 07012f01010900 1101 \
             0202020007010002000304050000000000010600080001 010002 010d 0900"
        );
    }
}
