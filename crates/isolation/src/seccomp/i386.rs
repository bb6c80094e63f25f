//! The rules for 32-bit x86 programs. Each call gets the rule of its 64-bit counterpart, so none gets
//! through by its other number. A call that has no counterpart here fails with `ENOSYS`.

use libc::ENOSYS;
use linux_raw_sys::general::*;

use super::rules::{Rules, Test, Verdict};

pub const ARCHITECTURE: u32 = linux_raw_sys::ptrace::AUDIT_ARCH_I386;

const SOCKETCALL: u32 = 102;
const IPC: u32 = 117;
const FALLOCATE: u32 = 324;

/// The operations of `socketcall` that make sockets.
const SOCKET: u32 = 1;
const SOCKETPAIR: u32 = 8;

/// The 32-bit number of each call, and the 64-bit call of the same name.
#[rustfmt::skip]
const SAME_NAME: &[(u32, u32)] = &[
    (0, __NR_restart_syscall), (1, __NR_exit), (2, __NR_fork), (3, __NR_read), (4, __NR_write),
    (5, __NR_open), (6, __NR_close), (8, __NR_creat), (9, __NR_link), (10, __NR_unlink), (11, __NR_execve),
    (12, __NR_chdir), (13, __NR_time), (14, __NR_mknod), (15, __NR_chmod), (16, __NR_lchown),
    (19, __NR_lseek), (20, __NR_getpid), (21, __NR_mount), (23, __NR_setuid), (24, __NR_getuid),
    (26, __NR_ptrace), (27, __NR_alarm), (29, __NR_pause), (30, __NR_utime), (33, __NR_access),
    (36, __NR_sync), (37, __NR_kill), (38, __NR_rename), (39, __NR_mkdir), (40, __NR_rmdir), (41, __NR_dup),
    (42, __NR_pipe), (43, __NR_times), (45, __NR_brk), (46, __NR_setgid), (47, __NR_getgid),
    (49, __NR_geteuid), (50, __NR_getegid), (51, __NR_acct), (52, __NR_umount2), (54, __NR_ioctl),
    (55, __NR_fcntl), (57, __NR_setpgid), (60, __NR_umask), (61, __NR_chroot), (63, __NR_dup2),
    (64, __NR_getppid), (65, __NR_getpgrp), (66, __NR_setsid), (70, __NR_setreuid), (71, __NR_setregid),
    (74, __NR_sethostname), (75, __NR_setrlimit), (76, __NR_getrlimit), (77, __NR_getrusage),
    (78, __NR_gettimeofday), (79, __NR_settimeofday), (80, __NR_getgroups), (81, __NR_setgroups),
    (82, __NR_select), (83, __NR_symlink), (85, __NR_readlink), (87, __NR_swapon), (88, __NR_reboot),
    (90, __NR_mmap), (91, __NR_munmap), (92, __NR_truncate), (93, __NR_ftruncate), (94, __NR_fchmod),
    (95, __NR_fchown), (96, __NR_getpriority), (97, __NR_setpriority), (99, __NR_statfs), (100, __NR_fstatfs),
    (103, __NR_syslog), (104, __NR_setitimer), (105, __NR_getitimer), (106, __NR_stat), (107, __NR_lstat),
    (108, __NR_fstat), (111, __NR_vhangup), (114, __NR_wait4), (115, __NR_swapoff), (116, __NR_sysinfo),
    (118, __NR_fsync), (120, __NR_clone), (121, __NR_setdomainname), (122, __NR_uname), (124, __NR_adjtimex),
    (125, __NR_mprotect), (128, __NR_init_module), (129, __NR_delete_module), (131, __NR_quotactl),
    (132, __NR_getpgid), (133, __NR_fchdir), (136, __NR_personality), (138, __NR_setfsuid),
    (139, __NR_setfsgid), (141, __NR_getdents), (143, __NR_flock), (144, __NR_msync), (145, __NR_readv),
    (146, __NR_writev), (147, __NR_getsid), (148, __NR_fdatasync), (150, __NR_mlock), (151, __NR_munlock),
    (152, __NR_mlockall), (153, __NR_munlockall), (154, __NR_sched_setparam), (155, __NR_sched_getparam),
    (156, __NR_sched_setscheduler), (157, __NR_sched_getscheduler), (158, __NR_sched_yield),
    (159, __NR_sched_get_priority_max), (160, __NR_sched_get_priority_min), (161, __NR_sched_rr_get_interval),
    (162, __NR_nanosleep), (163, __NR_mremap), (164, __NR_setresuid), (165, __NR_getresuid), (168, __NR_poll),
    (170, __NR_setresgid), (171, __NR_getresgid), (172, __NR_prctl), (173, __NR_rt_sigreturn),
    (174, __NR_rt_sigaction), (175, __NR_rt_sigprocmask), (176, __NR_rt_sigpending),
    (177, __NR_rt_sigtimedwait), (178, __NR_rt_sigqueueinfo), (179, __NR_rt_sigsuspend), (180, __NR_pread64),
    (181, __NR_pwrite64), (182, __NR_chown), (183, __NR_getcwd), (184, __NR_capget), (185, __NR_capset),
    (186, __NR_sigaltstack), (187, __NR_sendfile), (190, __NR_vfork), (217, __NR_pivot_root),
    (218, __NR_mincore), (219, __NR_madvise), (220, __NR_getdents64), (224, __NR_gettid),
    (225, __NR_readahead), (226, __NR_setxattr), (227, __NR_lsetxattr), (228, __NR_fsetxattr),
    (229, __NR_getxattr), (230, __NR_lgetxattr), (231, __NR_fgetxattr), (232, __NR_listxattr),
    (233, __NR_llistxattr), (234, __NR_flistxattr), (235, __NR_removexattr), (236, __NR_lremovexattr),
    (237, __NR_fremovexattr), (238, __NR_tkill), (240, __NR_futex), (241, __NR_sched_setaffinity),
    (242, __NR_sched_getaffinity), (243, __NR_set_thread_area), (244, __NR_get_thread_area),
    (245, __NR_io_setup), (246, __NR_io_destroy), (247, __NR_io_getevents), (248, __NR_io_submit),
    (249, __NR_io_cancel), (250, __NR_fadvise64), (252, __NR_exit_group), (254, __NR_epoll_create),
    (255, __NR_epoll_ctl), (256, __NR_epoll_wait), (257, __NR_remap_file_pages), (258, __NR_set_tid_address),
    (259, __NR_timer_create), (260, __NR_timer_settime), (261, __NR_timer_gettime),
    (262, __NR_timer_getoverrun), (263, __NR_timer_delete), (264, __NR_clock_settime),
    (265, __NR_clock_gettime), (266, __NR_clock_getres), (267, __NR_clock_nanosleep), (270, __NR_tgkill),
    (271, __NR_utimes), (274, __NR_mbind), (275, __NR_get_mempolicy), (276, __NR_set_mempolicy),
    (277, __NR_mq_open), (278, __NR_mq_unlink), (279, __NR_mq_timedsend), (280, __NR_mq_timedreceive),
    (281, __NR_mq_notify), (282, __NR_mq_getsetattr), (283, __NR_kexec_load), (284, __NR_waitid),
    (286, __NR_add_key), (287, __NR_request_key), (288, __NR_keyctl), (289, __NR_ioprio_set),
    (290, __NR_ioprio_get), (291, __NR_inotify_init), (292, __NR_inotify_add_watch),
    (293, __NR_inotify_rm_watch), (294, __NR_migrate_pages), (295, __NR_openat), (296, __NR_mkdirat),
    (297, __NR_mknodat), (298, __NR_fchownat), (299, __NR_futimesat), (301, __NR_unlinkat),
    (302, __NR_renameat), (303, __NR_linkat), (304, __NR_symlinkat), (305, __NR_readlinkat),
    (306, __NR_fchmodat), (307, __NR_faccessat), (308, __NR_pselect6), (309, __NR_ppoll), (310, __NR_unshare),
    (311, __NR_set_robust_list), (312, __NR_get_robust_list), (313, __NR_splice), (314, __NR_sync_file_range),
    (315, __NR_tee), (316, __NR_vmsplice), (317, __NR_move_pages), (318, __NR_getcpu),
    (319, __NR_epoll_pwait), (320, __NR_utimensat), (321, __NR_signalfd), (322, __NR_timerfd_create),
    (323, __NR_eventfd), (324, __NR_fallocate), (325, __NR_timerfd_settime), (326, __NR_timerfd_gettime),
    (327, __NR_signalfd4), (328, __NR_eventfd2), (329, __NR_epoll_create1), (330, __NR_dup3),
    (331, __NR_pipe2), (332, __NR_inotify_init1), (333, __NR_preadv), (334, __NR_pwritev),
    (335, __NR_rt_tgsigqueueinfo), (336, __NR_perf_event_open), (337, __NR_recvmmsg),
    (338, __NR_fanotify_init), (339, __NR_fanotify_mark), (340, __NR_prlimit64),
    (341, __NR_name_to_handle_at), (342, __NR_open_by_handle_at), (343, __NR_clock_adjtime),
    (344, __NR_syncfs), (345, __NR_sendmmsg), (346, __NR_setns), (347, __NR_process_vm_readv),
    (348, __NR_process_vm_writev), (349, __NR_kcmp), (350, __NR_finit_module), (351, __NR_sched_setattr),
    (352, __NR_sched_getattr), (353, __NR_renameat2), (354, __NR_seccomp), (355, __NR_getrandom),
    (356, __NR_memfd_create), (357, __NR_bpf), (358, __NR_execveat), (359, __NR_socket),
    (360, __NR_socketpair), (361, __NR_bind), (362, __NR_connect), (363, __NR_listen), (364, __NR_accept4),
    (365, __NR_getsockopt), (366, __NR_setsockopt), (367, __NR_getsockname), (368, __NR_getpeername),
    (369, __NR_sendto), (370, __NR_sendmsg), (371, __NR_recvfrom), (372, __NR_recvmsg), (373, __NR_shutdown),
    (374, __NR_userfaultfd), (375, __NR_membarrier), (376, __NR_mlock2), (377, __NR_copy_file_range),
    (378, __NR_preadv2), (379, __NR_pwritev2), (380, __NR_pkey_mprotect), (381, __NR_pkey_alloc),
    (382, __NR_pkey_free), (383, __NR_statx), (384, __NR_arch_prctl), (385, __NR_io_pgetevents),
    (386, __NR_rseq), (393, __NR_semget), (394, __NR_semctl), (395, __NR_shmget), (396, __NR_shmctl),
    (397, __NR_shmat), (398, __NR_shmdt), (399, __NR_msgget), (400, __NR_msgsnd), (401, __NR_msgrcv),
    (402, __NR_msgctl), (424, __NR_pidfd_send_signal), (425, __NR_io_uring_setup), (426, __NR_io_uring_enter),
    (427, __NR_io_uring_register), (428, __NR_open_tree), (429, __NR_move_mount), (430, __NR_fsopen),
    (431, __NR_fsconfig), (432, __NR_fsmount), (433, __NR_fspick), (434, __NR_pidfd_open), (435, __NR_clone3),
    (436, __NR_close_range), (437, __NR_openat2), (438, __NR_pidfd_getfd), (439, __NR_faccessat2),
    (440, __NR_process_madvise), (441, __NR_epoll_pwait2), (442, __NR_mount_setattr), (443, __NR_quotactl_fd),
    (444, __NR_landlock_create_ruleset), (445, __NR_landlock_add_rule), (446, __NR_landlock_restrict_self),
    (449, __NR_futex_waitv), (451, __NR_cachestat), (452, __NR_fchmodat2), (454, __NR_futex_wake),
    (455, __NR_futex_wait), (456, __NR_futex_requeue), (462, __NR_mseal),
];

/// Older forms, and those with wider ids, sizes or times, such as `waitpid`, `chown32` and `futex_time64`.
/// Of these 64-bit calls, none has a rule that looks at an argument.
#[rustfmt::skip]
const OTHER_FORMS: &[(u32, u32)] = &[
    (7, __NR_wait4), (22, __NR_umount2), (25, __NR_settimeofday), (48, __NR_rt_sigaction),
    (67, __NR_rt_sigaction), (72, __NR_rt_sigsuspend), (73, __NR_rt_sigpending), (119, __NR_rt_sigreturn),
    (126, __NR_rt_sigprocmask), (140, __NR_lseek), (142, __NR_select), (191, __NR_getrlimit),
    (192, __NR_mmap), (193, __NR_truncate), (194, __NR_ftruncate), (195, __NR_stat), (196, __NR_lstat),
    (197, __NR_fstat), (198, __NR_lchown), (199, __NR_getuid), (200, __NR_getgid), (201, __NR_geteuid),
    (202, __NR_getegid), (203, __NR_setreuid), (204, __NR_setregid), (205, __NR_getgroups),
    (206, __NR_setgroups), (207, __NR_fchown), (208, __NR_setresuid), (209, __NR_getresuid),
    (210, __NR_setresgid), (211, __NR_getresgid), (212, __NR_chown), (213, __NR_setuid), (214, __NR_setgid),
    (215, __NR_setfsuid), (216, __NR_setfsgid), (221, __NR_fcntl), (239, __NR_sendfile), (268, __NR_statfs),
    (269, __NR_fstatfs), (272, __NR_fadvise64), (300, __NR_newfstatat), (403, __NR_clock_gettime),
    (404, __NR_clock_settime), (405, __NR_clock_adjtime), (406, __NR_clock_getres),
    (407, __NR_clock_nanosleep), (408, __NR_timer_gettime), (409, __NR_timer_settime),
    (410, __NR_timerfd_gettime), (411, __NR_timerfd_settime), (412, __NR_utimensat), (413, __NR_pselect6),
    (414, __NR_ppoll), (416, __NR_io_pgetevents), (417, __NR_recvmmsg), (418, __NR_mq_timedsend),
    (419, __NR_mq_timedreceive), (420, __NR_semtimedop), (421, __NR_rt_sigtimedwait), (422, __NR_futex),
    (423, __NR_sched_rr_get_interval),
];

pub fn translate(native: &Rules) -> Rules {
    let mut rules = Rules::new();
    for (number, counterpart) in SAME_NAME.iter().chain(OTHER_FORMS) {
        if let Some(verdict) = native.get(counterpart) {
            rules.insert(*number, verdict.clone());
        }
    }
    // This one call stands for all of System V IPC, which is allowed as a whole or not at all.
    if let Some(verdict) = native.get(&__NR_shmget) {
        rules.insert(IPC, verdict.clone());
    }
    // This one stands for all the socket calls, and keeps their arguments in memory, where a filter
    // cannot see which kind of socket is wanted.
    if native.contains_key(&__NR_socket) {
        let makes_socket = Test::is(0, &[SOCKET, SOCKETPAIR]);
        rules.insert(SOCKETCALL, Verdict::AllowUnless(vec![(vec![makes_socket], ENOSYS)]));
    }
    // The offset and the length take two arguments each.
    if let Some(Verdict::AllowUnless(refusals)) = rules.get_mut(&FALLOCATE) {
        for test in refusals.iter_mut().flat_map(|(tests, _)| tests) {
            test.move_argument(3, [4, 5]);
        }
    }
    rules
}

#[cfg(test)]
mod tests {
    use super::super::policy::tests::policies;
    use super::*;

    #[test]
    fn no_rule_looks_at_the_arguments_of_a_call_whose_form_differs() {
        for policy in policies() {
            let rules = policy.rules();
            for (number, counterpart) in OTHER_FORMS {
                let verdict = rules.get(counterpart);
                assert!(matches!(verdict, None | Some(Verdict::Allow | Verdict::Fail(_))), "call {number}");
            }
        }
    }

    #[test]
    fn the_calls_behind_a_multiplexer_all_have_its_rule() {
        for policy in policies() {
            let rules = policy.rules();
            for call in super::super::lists::IPC {
                assert_eq!(rules.get(call), translate(&rules).get(&IPC));
            }
            for call in super::super::lists::SOCKETS {
                let makes_socket = [__NR_socket, __NR_socketpair].contains(call);
                assert!(makes_socket || rules[call] == Verdict::Allow, "call {call}");
            }
        }
    }
}
