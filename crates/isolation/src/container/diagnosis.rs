//! Why a machine does not allow namespaces, and the narrowest way to change that.

use std::fs;
use std::path::Path;

use crate::boot::BootFailure;
use crate::nested::{container_fix, in_container};
use crate::{Backend, Error};

/// Tells a machine that forbids the back end from a launch that went wrong.
pub fn explain(backend: Backend, BootFailure { step, cause, file_system }: BootFailure) -> Error {
    let setting = |name: &str, value: &str| {
        fs::read_to_string(Path::new("/proc/sys").join(name)).is_ok_and(|text| text.trim() == value)
    };
    let fix = match cause.raw_os_error() {
        Some(libc::ENOSPC) if setting("user/max_user_namespaces", "0") => {
            "allow user namespaces with `sysctl user.max_user_namespaces=65536`"
        }
        Some(libc::EPERM | libc::EACCES) if file_system.as_deref() == Some("proc") => {
            "parts of /proc are masked here; in a container, add `--security-opt systempaths=unconfined`"
        }
        Some(libc::EPERM | libc::EACCES) if setting("kernel/unprivileged_userns_clone", "0") => {
            "allow user namespaces with `sysctl kernel.unprivileged_userns_clone=1`, or run as root"
        }
        Some(libc::EPERM | libc::EACCES) if setting("kernel/apparmor_restrict_unprivileged_userns", "1") => {
            "AppArmor restricts user namespaces here; give this program a profile with the `userns` rule, as packaging/arenite.apparmor does"
        }
        Some(libc::EPERM | libc::EACCES) if in_container() => {
            &format!("namespaces are restricted here; {}", container_fix())
        }
        Some(libc::EPERM) => {
            "namespaces are restricted here; a seccomp filter or a security module must allow user namespaces"
        }
        Some(libc::EINVAL) if file_system.as_deref() == Some("overlay") => {
            let why = "the data folder's file system cannot carry one; set ARENITE_DATA_DIR to a local disk, or a container's volume";
            return Error::refused(format!("cannot {step}: {why}"));
        }
        Some(libc::ENOSYS | libc::ENODEV) => "it needs Linux 5.19 or later, with overlayfs",
        _ => return Error::failed(step, cause),
    };
    Error::unavailable(backend, format_args!("cannot {step}: {cause}; {fix}"))
}
