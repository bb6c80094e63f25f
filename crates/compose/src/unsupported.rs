//! The keys of a service that a sandbox does not follow. Each is refused, is warned of, or changes nothing.

use crate::fields::Fields;

/// A sandbox behaves so anyway, or the key is for a command that Arenite does not have.
const NO_EFFECT: [&str; 5] = ["init", "expose", "attach", "develop", "annotations"];

/// The service runs, but not quite as it would under Docker.
const WARNINGS: [(&[&str], &str); 7] = [
    (&["ports"], "no port of the host is opened; use `arenite forward` or `arenite publish`"),
    (&["read_only"], "the sandbox's own files stay writable"),
    (&["tmpfs"], "nothing is mounted there, and the folder stays as the image has it"),
    (&["ulimits"], "the sandbox has the usual ones"),
    (&["logging"], "the output goes to the sandbox's log, which `arenite logs` prints"),
    (&["domainname", "mac_address"], "a sandbox has none"),
    (
        &[
            "blkio_config",
            "cpu_count",
            "cpu_percent",
            "cpu_shares",
            "cpuset",
            "mem_reservation",
            "mem_swappiness",
            "oom_kill_disable",
            "oom_score_adj",
            "storage_opt",
        ],
        "it is not applied; only the limits of memory, CPU and processes are",
    ),
];

const REFUSALS: [(&[&str], &str); 6] = [
    (&["devices", "device_cgroup_rules", "gpus"], "a sandbox gets no GPU or other device of the host"),
    (&["use_api_socket"], "it would open the host through its socket"),
    (&["volumes_from"], "name the same volume in both services"),
    (&["secrets", "configs"], "it is not supported; use `environment`, or put the file in the image"),
    (&["dns", "dns_opt", "dns_search"], "a sandbox has Arenite's resolver; use `extra_hosts` or aliases"),
    (&["sysctls"], "a sandbox cannot change the kernel's settings"),
];

/// Those that root in a sandbox has.
const CAPABILITIES: [&str; 10] = [
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "SETGID",
    "SETUID",
    "SETPCAP",
    "NET_BIND_SERVICE",
    "SYS_CHROOT",
];

fn capability(written: &str) -> String {
    written.trim().to_ascii_uppercase().trim_start_matches("CAP_").into()
}

/// No sandbox can be given these. If the owner allows the file, the service runs without.
fn opens_host(service: &Fields, key: &str, what: &str, allow_host: bool) {
    if allow_host {
        service.warn(key, format_args!("the service runs without {what}"));
    } else {
        let fix = "with --allow-host from the server's owner, the service runs without it";
        service.refuse(key, format_args!("{what} would open the host; {fix}"));
    }
}

pub fn check(service: &mut Fields, allow_host: bool) {
    service.ignore(&NO_EFFECT);
    for (keys, what) in WARNINGS {
        for key in keys {
            if service.is_asked_for(key) {
                service.warn(key, what);
            }
        }
    }
    for (keys, why) in REFUSALS {
        for key in keys {
            if service.is_asked_for(key) {
                service.refuse(key, why);
            }
        }
    }
    if service.flag("privileged") == Some(true) {
        opens_host(service, "privileged", "privileged mode", allow_host);
    }
    for key in ["pid", "ipc", "uts", "userns_mode", "cgroup"] {
        match service.word(key).as_deref() {
            None | Some("private" | "shareable") => {}
            Some("host") => opens_host(service, key, "the host's namespace", allow_host),
            Some(_) => service.refuse(key, "a sandbox has its own namespaces"),
        }
    }
    for added in service.texts("cap_add").iter().map(|name| capability(name)) {
        if !CAPABILITIES.contains(&added.as_str()) {
            opens_host(service, "cap_add", &format!("the capability {added}"), allow_host);
        }
    }
    for dropped in service.texts("cap_drop").iter().map(|name| capability(name)) {
        if dropped == "ALL" || CAPABILITIES.contains(&dropped.as_str()) {
            service
                .warn("cap_drop", "root keeps the few capabilities that it has in any sandbox; set `user`");
        }
    }
    for option in service.texts("security_opt") {
        // No program in a sandbox can gain privileges.
        let plain = option.trim().to_ascii_lowercase().replace('=', ":");
        if !["no-new-privileges", "no-new-privileges:true"].contains(&plain.as_str()) {
            opens_host(service, "security_opt", &format!("{option:?}"), allow_host);
        }
    }
}
