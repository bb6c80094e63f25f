//! What each system call of a program's start means for saving it. No I/O.

use arenite_sys::trace::Registers;
use libc::*;

use crate::inputs::Look;

/// A path that a call names: the address of its text, and the descriptor of the folder that it is relative to.
#[derive(Clone, Copy)]
pub struct PathArgument {
    pub folder: i32,
    pub address: u64,
}

pub enum Effect {
    /// Its result is in memory or among the descriptors, and both are examined at the end.
    None,
    Reads(PathArgument, Look),
    Writes(PathArgument),
    MapsCode,
    /// Asks for the memory in which the vDSO would make random bytes, unseen.
    MapsRandomState,
    GetsRandomBytes,
    CountsCores,
    GetsWorkingFolder,
    /// Saving would lose its effect. This says what the program does.
    Unsaveable(String),
}

const MAP_DROPPABLE: i32 = 8;

/// Of `arch_prctl`: setting the thread pointer, and asking about extended registers or shadow stacks.
const HARMLESS_ARCH_REQUESTS: [i32; 6] = [0x1002, 0x1003, 0x1021, 0x1022, 0x3001, 0x5005];

#[rustfmt::skip]
const HARMLESS: &[c_long] = &[
    SYS_bind, SYS_brk, SYS_capget, SYS_chmod, SYS_clock_getres, SYS_clock_gettime, SYS_clock_nanosleep, SYS_clone,
    SYS_clone3, SYS_close, SYS_close_range, SYS_dup, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_wait, SYS_exit_group,
    SYS_fadvise64, SYS_fchmod, SYS_fcntl, SYS_flock, SYS_fstat, SYS_fstatfs, SYS_fsync, SYS_ftruncate, SYS_futex,
    SYS_get_mempolicy, SYS_getcpu, SYS_getdents64, SYS_getegid, SYS_geteuid, SYS_getgid, SYS_getgroups, SYS_getpgrp,
    SYS_getpid, SYS_getppid, SYS_getpriority, SYS_getresgid, SYS_getresuid, SYS_getrlimit, SYS_getrusage,
    SYS_getsockname, SYS_getsockopt, SYS_gettid, SYS_gettimeofday, SYS_getuid, SYS_ioctl, SYS_lseek, SYS_madvise,
    SYS_mbind, SYS_mincore, SYS_mprotect, SYS_mremap, SYS_munmap, SYS_nanosleep, SYS_pipe, SYS_pipe2, SYS_poll,
    SYS_ppoll, SYS_pread64, SYS_pselect6, SYS_recvmsg, SYS_restart_syscall, SYS_rmdir, SYS_rseq, SYS_rt_sigaction,
    SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sched_get_priority_max, SYS_sched_get_priority_min, SYS_sched_getparam,
    SYS_sched_getscheduler, SYS_sched_yield, SYS_select, SYS_set_robust_list, SYS_set_tid_address, SYS_setsockopt,
    SYS_socket, SYS_socketpair, SYS_statfs, SYS_sysinfo, SYS_time, SYS_times, SYS_uname, SYS_unlink, SYS_unlinkat,
    SYS_vfork, SYS_wait4, SYS_waitid,
];

/// For a call that is about to be made.
pub fn effect(at: &Registers) -> Effect {
    let [first, second, third, fourth] = [at.rdi, at.rsi, at.rdx, at.r10];
    let path = |address| PathArgument { folder: AT_FDCWD, address };
    let path_at = |folder: u64, address| PathArgument { folder: folder as i32, address };
    let unsaveable = |what: &str| Effect::Unsaveable(what.into());
    #[allow(non_upper_case_globals, reason = "these are libc's names")]
    match at.orig_rax as c_long {
        SYS_open => open(path(first), second as i32),
        SYS_openat => open(path_at(first, second), third as i32),
        SYS_stat | SYS_lstat | SYS_access => Effect::Reads(path(first), Look::Status),
        SYS_newfstatat | SYS_statx | SYS_faccessat | SYS_faccessat2 => {
            Effect::Reads(path_at(first, second), Look::Status)
        }
        SYS_readlink => Effect::Reads(path(first), Look::LinkTarget),
        SYS_readlinkat => Effect::Reads(path_at(first, second), Look::LinkTarget),
        SYS_mkdir => Effect::Writes(path(first)),
        SYS_mkdirat => Effect::Writes(path_at(first, second)),
        SYS_rename | SYS_link => Effect::Writes(path(second)),
        SYS_renameat | SYS_renameat2 | SYS_linkat => Effect::Writes(path_at(third, fourth)),
        SYS_mmap if fourth as i32 & MAP_TYPE == MAP_DROPPABLE => Effect::MapsRandomState,
        SYS_mmap if third as i32 & PROT_EXEC != 0 => Effect::MapsCode,
        // Allocators and hash tables draw their keys so, since they must not wait. Copies share those, as they do addresses.
        SYS_getrandom if third != 0 && second <= 32 => Effect::None,
        SYS_getrandom => Effect::GetsRandomBytes,
        SYS_sched_getaffinity => Effect::CountsCores,
        SYS_getcwd => Effect::GetsWorkingFolder,
        SYS_read | SYS_readv if first as i32 == STDIN_FILENO => unsaveable("it reads its input"),
        SYS_write | SYS_writev if matches!(first as i32, STDOUT_FILENO | STDERR_FILENO) => {
            unsaveable("it prints")
        }
        SYS_mmap | SYS_read | SYS_readv | SYS_write | SYS_writev => Effect::None,
        // Only a local socket's address is this long. The C library tries one for its name service.
        SYS_connect if third as usize == size_of::<sockaddr_un>() => Effect::None,
        SYS_connect | SYS_sendto | SYS_sendmsg | SYS_sendmmsg => unsaveable("it uses the network"),
        SYS_prlimit64 if third == 0 => Effect::None,
        SYS_sigaltstack if first == 0 => Effect::None,
        SYS_arch_prctl if HARMLESS_ARCH_REQUESTS.contains(&(first as i32)) => Effect::None,
        SYS_prctl
            if matches!(first as i32, PR_SET_VMA | PR_CAPBSET_READ | PR_GET_NAME | PR_GET_THP_DISABLE) =>
        {
            Effect::None
        }
        number if HARMLESS.contains(&number) => Effect::None,
        number => Effect::Unsaveable(format!("it makes system call {number}, whose effect cannot be saved")),
    }
}

fn open(path: PathArgument, flags: i32) -> Effect {
    if flags & O_CREAT != 0 || flags & O_ACCMODE != O_RDONLY {
        Effect::Writes(path)
    } else if flags & O_DIRECTORY != 0 {
        Effect::Reads(path, Look::Listing)
    } else {
        Effect::Reads(path, Look::Status)
    }
}
