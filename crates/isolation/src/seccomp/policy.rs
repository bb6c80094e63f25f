//! Which calls a sandbox may make, and with which arguments.

use libc::{EAFNOSUPPORT, ENOSYS, EOPNOTSUPP, EPERM, EPROTONOSUPPORT};
use linux_raw_sys::general::*;

use super::lists;
use super::rules::{Rules, Test, Verdict};

/// What stands between the workload and the host, beside the filter.
#[derive(Clone, Copy, PartialEq)]
pub enum Confinement {
    /// The filter then runs in that kernel, and is only for the limits and the agent.
    OwnKernel,
    Namespaces,
    None,
}

/// What becomes of `fallocate`, which can take disk space faster than anything can be watched.
#[derive(Clone, Copy, PartialEq)]
pub enum Preallocation {
    Allowed,
    /// The agent lets it take space no faster than writing would. A call for more than
    /// `disk_bytes` of a disk fails at once.
    Paced {
        disk_bytes: u64,
    },
    /// Where the disk has no limit. One mistaken call should still not fill it.
    Below2GiB,
    /// Programs take this for a file system without the call, and most write instead.
    Refused,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Policy {
    pub confinement: Confinement,
    /// For a sandbox that can write to a host folder, where a set-id file would outlive it.
    pub forbid_set_id: bool,
    pub preallocation: Preallocation,
    /// Makes `chown` do nothing and succeed. With only one id, it would otherwise stop an image's package manager.
    pub fake_chown: bool,
    /// Holds each rename back for the agent, where a project's overlay does not move a lower folder.
    pub holds_renames: bool,
    /// `clone3` hides its flags from a filter, so only an agent that needs it may have it.
    pub agent_needs_clone3: bool,
}

const NEW_NAMESPACES: u32 =
    CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS;
const SOCKET_TYPE: u32 = 0xf;
const IOPRIO_WHO_PROCESS: u32 = 1;

const CHOWNS: &[u32] = &[
    __NR_fchown,
    __NR_fchownat,
    #[cfg(target_arch = "x86_64")]
    __NR_chown,
    #[cfg(target_arch = "x86_64")]
    __NR_lchown,
];

const RENAMES: &[u32] = &[
    __NR_renameat,
    __NR_renameat2,
    #[cfg(target_arch = "x86_64")]
    __NR_rename,
];

/// Requests that take space without writing, or make a place that the sandbox's quota does not cover.
#[rustfmt::skip]
const AROUND_DISK_LIMITS: [u32; 15] = [
    // FS_IOC_RESVSP and RESVSP64, ZERO_RANGE, XFS_IOC_ALLOCSP and ALLOCSP64, and FSSETXATTR with its size hints.
    0x4030_5828, 0x4030_582a, 0x4030_5839, 0x4030_580a, 0x4030_5824, 0x401c_5820,
    // The first five again, as 32-bit programs have them.
    0x402c_5828, 0x402c_582a, 0x402c_5839, 0x402c_580a, 0x402c_5824,
    // BTRFS_IOC_SUBVOL_CREATE and SNAP_CREATE, each in two versions.
    0x5000_940e, 0x5000_9418, 0x5000_9401, 0x5000_9417,
];

impl Preallocation {
    fn verdict(self) -> Verdict {
        let takes_space = Test::is(1, &[0]).masked(libc::FALLOC_FL_PUNCH_HOLE as u32);
        match self {
            Self::Allowed => Verdict::Allow,
            // Mode zero is that of `posix_fallocate`. The others are hints that programs can do without.
            Self::Paced { .. } => Verdict::NotifyIf(Test::is(1, &[0]), Self::Refused.verdict().into()),
            Self::Below2GiB => Verdict::AllowUnless(vec![
                (vec![takes_space.clone(), Test::has_any(3, 1 << 31)], EOPNOTSUPP),
                (vec![takes_space, Test::is_not(3, &[0]).in_high_half()], EOPNOTSUPP),
            ]),
            Self::Refused => Verdict::AllowUnless(vec![(vec![takes_space], EOPNOTSUPP)]),
        }
    }
}

impl Policy {
    pub(super) fn rules(&self) -> Rules {
        if self.confinement == Confinement::OwnKernel {
            // That kernel does not protect PID 1 from signals.
            let senders = [__NR_kill, __NR_tkill, __NR_tgkill, __NR_rt_sigqueueinfo, __NR_rt_tgsigqueueinfo];
            let protect = |call| (call, Verdict::AllowUnless(vec![(vec![Test::is(0, &[1])], EPERM)]));
            let for_agent =
                senders.map(protect).into_iter().chain([(__NR_prlimit64, self.limits_of_others())]);
            return for_agent.chain(self.file_rules()).collect();
        }
        let ipc = if self.confinement == Confinement::Namespaces { lists::IPC } else { &[] };
        let allowed = [
            lists::FILES,
            lists::MEMORY,
            lists::PROCESSES,
            lists::SIGNALS_AND_WAITING,
            lists::SOCKETS,
            lists::OLD_FORMS,
            ipc,
        ];
        let mut rules: Rules = allowed.concat().into_iter().map(|call| (call, Verdict::Allow)).collect();
        rules.extend(lists::REFUSED.iter().map(|call| (*call, Verdict::Fail(EPERM))));
        if self.agent_needs_clone3 {
            rules.insert(__NR_clone3, Verdict::Allow);
        }
        let refuse = |tests: &[Test]| Verdict::AllowUnless(vec![(tests.to_vec(), EPERM)]);
        // A debugger turns address randomisation off; the other switches only weaken the process.
        let harmless_personas = (libc::ADDR_NO_RANDOMIZE | libc::UNAME26 | 8) as u32;
        rules.extend([
            (__NR_clone, refuse(&[Test::has_any(0, NEW_NAMESPACES | CLONE_NEWCGROUP)])),
            // The agent makes cgroup namespaces. The workload lacks the capability.
            (__NR_unshare, refuse(&[Test::has_any(0, NEW_NAMESPACES | CLONE_NEWTIME)])),
            (
                __NR_ioctl,
                refuse(&[Test::is(
                    1,
                    &[&[libc::TIOCSTI as u32, libc::TIOCLINUX as u32][..], &AROUND_DISK_LIMITS].concat(),
                )]),
            ),
            (__NR_personality, refuse(&[Test::has_any(0, !harmless_personas), Test::is_not(0, &[u32::MAX])])),
            (__NR_prlimit64, self.limits_of_others()),
        ]);
        rules.extend(self.sockets());
        if self.confinement == Confinement::None {
            // The user's other processes are in sight, and sharing an id is enough to slow them down.
            let other_process = refuse(&[Test::is_not(0, &[0])]);
            let other_target = |process| {
                Verdict::AllowUnless(vec![
                    (vec![Test::is_not(0, &[process])], EPERM),
                    (vec![Test::is_not(1, &[0])], EPERM),
                ])
            };
            rules.extend(
                [__NR_sched_setscheduler, __NR_sched_setparam, __NR_sched_setattr]
                    .map(|call| (call, other_process.clone())),
            );
            rules.extend([
                (__NR_setpriority, other_target(PRIO_PROCESS)),
                (__NR_ioprio_set, other_target(IOPRIO_WHO_PROCESS)),
            ]);
        }
        rules.insert(__NR_fallocate, self.preallocation.verdict());
        if self.holds_renames {
            rules.extend(RENAMES.iter().map(|call| (*call, Verdict::Notify)));
        }
        rules.extend(self.file_rules());
        rules
    }

    /// gVisor can hold no call back for the agent to pace. But it passes `fallocate` on to the host only
    /// for files on a disk, so refusing the call out here leaves `/dev/shm` alone.
    pub(super) fn own_kernel_rules(&self) -> Rules {
        if self.preallocation == Preallocation::Allowed {
            return Rules::new();
        }
        Rules::from([(__NR_fallocate, Preallocation::Refused.verdict())])
    }

    fn file_rules(&self) -> Rules {
        let mut rules = Rules::new();
        if self.fake_chown {
            // An `errno` of zero skips the call, and reports success.
            rules.extend(CHOWNS.iter().map(|call| (*call, Verdict::Fail(0))));
        }
        if self.forbid_set_id {
            rules.extend(set_id_rules());
        }
        rules
    }

    pub(super) fn command_rules(&self) -> Rules {
        let mut rules = Rules::new();
        if self.agent_needs_clone3 {
            rules.insert(__NR_clone3, Verdict::Fail(ENOSYS));
        }
        rules
    }

    /// Sharing an id with a process is enough to lower its limits.
    fn limits_of_others(&self) -> Verdict {
        let protected =
            if self.confinement != Confinement::None { Test::is(0, &[1]) } else { Test::is_not(0, &[0]) };
        let sets = [Test::is_not(2, &[0]), Test::is_not(2, &[0]).in_high_half()];
        Verdict::AllowUnless(sets.map(|sets| (vec![protected.clone(), sets], EPERM)).into())
    }

    fn sockets(&self) -> [(u32, Verdict); 2] {
        let numbers = |values: &[i32]| -> Vec<u32> { values.iter().map(|value| *value as u32).collect() };
        let family = |values| Test::is(0, &numbers(values));
        let other_family = |values| (vec![Test::is_not(0, &numbers(values))], EAFNOSUPPORT);
        let other_type = |values| Test::is_not(1, &numbers(values)).masked(SOCKET_TYPE);
        let other_protocol = |values| Test::is_not(2, &numbers(values));
        let mut pairs = vec![other_family(&[libc::AF_UNIX])];
        let socket = match self.confinement {
            // The network namespace decides what can be reached. This only keeps rare protocols, and
            // AF_VSOCK, which ignores namespaces, out of reach.
            Confinement::Namespaces | Confinement::OwnKernel => {
                let internet = family(&[libc::AF_INET, libc::AF_INET6]);
                let protocols =
                    [0, libc::IPPROTO_TCP, libc::IPPROTO_UDP, libc::IPPROTO_ICMP, libc::IPPROTO_ICMPV6];
                Verdict::AllowUnless(vec![
                    other_family(&[libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK]),
                    (
                        vec![
                            internet.clone(),
                            other_type(&[libc::SOCK_STREAM, libc::SOCK_DGRAM, libc::SOCK_RAW]),
                        ],
                        EPROTONOSUPPORT,
                    ),
                    (vec![internet, other_protocol(&protocols)], EPROTONOSUPPORT),
                    (
                        vec![
                            family(&[libc::AF_NETLINK]),
                            other_protocol(&[libc::NETLINK_ROUTE, libc::NETLINK_SOCK_DIAG]),
                        ],
                        EPROTONOSUPPORT,
                    ),
                ])
            }
            Confinement::None => {
                // Half of a datagram pair can still send to any address on the host.
                pairs.push((vec![other_type(&[libc::SOCK_STREAM, libc::SOCK_SEQPACKET])], EPERM));
                Verdict::Fail(EPERM)
            }
        };
        [(__NR_socket, socket), (__NR_socketpair, Verdict::AllowUnless(pairs))]
    }
}

fn set_id_rules() -> Vec<(u32, Verdict)> {
    let set_id = |argument| Test::has_any(argument, S_ISUID | S_ISGID);
    let mode = |argument| Verdict::AllowUnless(vec![(vec![set_id(argument)], EPERM)]);
    // Without a flag that creates a file, the mode is whatever the register held.
    let open = |flags| {
        Verdict::AllowUnless(vec![(
            vec![Test::has_any(flags, O_CREAT | __O_TMPFILE), set_id(flags + 1)],
            EPERM,
        )])
    };
    let rules = [
        (__NR_fchmod, mode(1)),
        (__NR_fchmodat, mode(2)),
        (__NR_fchmodat2, mode(2)),
        (__NR_mknodat, mode(2)),
        (__NR_openat, open(2)),
        (__NR_openat2, Verdict::Fail(ENOSYS)),
        #[cfg(target_arch = "x86_64")]
        (__NR_chmod, mode(1)),
        #[cfg(target_arch = "x86_64")]
        (__NR_creat, mode(1)),
        #[cfg(target_arch = "x86_64")]
        (__NR_mknod, mode(1)),
        #[cfg(target_arch = "x86_64")]
        (__NR_open, open(1)),
    ];
    rules.into()
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Between them, these have every rule of a filter in the host's kernel.
    pub fn policies() -> [Policy; 4] {
        [
            (Confinement::Namespaces, false, Preallocation::Paced { disk_bytes: 1 << 30 }),
            (Confinement::Namespaces, true, Preallocation::Allowed),
            (Confinement::Namespaces, false, Preallocation::Below2GiB),
            (Confinement::None, false, Preallocation::Refused),
        ]
        .map(|(confinement, forbid_set_id, preallocation)| Policy {
            confinement,
            forbid_set_id,
            preallocation,
            fake_chown: forbid_set_id,
            holds_renames: forbid_set_id,
            agent_needs_clone3: false,
        })
    }
}
