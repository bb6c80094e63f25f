//! Reads what `/proc/self/cgroup` says about how this process was started.

pub fn read_membership() -> String {
    std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default()
}

/// The version 2 cgroup, on whichever line it is.
pub fn unified_path(membership: &str) -> Option<&str> {
    membership.lines().find_map(|line| line.strip_prefix("0::"))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place<'a> {
    /// A login, or a unit of the user's own systemd, within this slice.
    Login { slice: &'a str },
    /// Where nothing has put it in a cgroup of its own, as in a terminal of WSL2.
    Unmanaged,
    /// A system service, a container or a batch job. It may have limits, so it is not left unasked.
    Managed,
}

impl<'a> Place<'a> {
    pub fn of(path: &'a str) -> Self {
        let names: Vec<&str> = path.split('/').filter(|name| !name.is_empty()).collect();
        // WSL2 keeps each distribution in a cgroup, and its systemd in one below that.
        let names = match &names[..] {
            ["wsl-user", _distribution, "systemd", rest @ ..] | ["wsl-user", _distribution, rest @ ..] => {
                rest
            }
            all => all,
        };
        match names {
            ["user.slice", slice, ..] => Self::Login { slice },
            [] | ["init.scope" | "non-systemd"] => Self::Unmanaged,
            _ => Self::Managed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unified_line_is_found_among_others() {
        for membership in ["0::/a:b\n", "1:net_cls:/\n0::/a:b\n", "0::/a:b\n10:name=systemd:/x\n"] {
            assert_eq!(unified_path(membership), Some("/a:b"));
        }
        assert_eq!(unified_path("4:memory:/0::/a\n"), None);
    }

    #[test]
    fn logins_and_terminals_of_wsl_are_told_from_services() {
        let login = Place::Login { slice: "user-1000.slice" };
        for (path, place) in [
            ("/user.slice/user-1000.slice/session-3.scope", login),
            ("/wsl-user/distro-280/user.slice/user-1000.slice/session-c1.scope", login),
            ("/wsl-user/distro-280/systemd/user.slice/user-1000.slice/user@1000.service/app.slice", login),
            ("/", Place::Unmanaged),
            ("/init.scope", Place::Unmanaged),
            ("/wsl-user/distro-280", Place::Unmanaged),
            ("/wsl-user/distro-280/non-systemd", Place::Unmanaged),
            ("/wsl-user/distro-280/systemd/init.scope", Place::Unmanaged),
            ("/system.slice/cron.service", Place::Managed),
            ("/wsl-user/distro-280/systemd/system.slice/cron.service", Place::Managed),
            ("/docker/0123/user.slice/user-1000.slice", Place::Managed),
        ] {
            assert_eq!(Place::of(path), place, "{path}");
        }
    }
}
