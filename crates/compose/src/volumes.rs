//! A service's `volumes`. Only a folder or a file of the host can be mounted, and only if the owner allows it.

use arenite_api::HostMount;

use crate::fields::Fields;

pub fn read(service: &mut Fields, allow_host: bool) -> Vec<HostMount> {
    let mut mounts = Vec::new();
    for (target, definitions) in service.entries("volumes") {
        let mut volume = service.section_of("volumes", definitions.into_list().pop().unwrap_or_default());
        match (volume.word("type").as_deref(), volume.text("source")) {
            (Some("bind"), Some(source)) if allow_host => {
                let writable = volume.flag("read_only") != Some(true);
                volume.ignore(&["consistency"]);
                // A source that is missing is an error, and is never made.
                volume.section("bind").ignore(&["create_host_path", "selinux"]);
                mounts.push(HostMount { source, destination: target, writable });
                continue;
            }
            (Some("bind"), Some(source)) => {
                let what = if source.ends_with(".sock") { "socket" } else { "path" };
                service.refuse(
                    "volumes",
                    format_args!(
                        "mounting the {what} {source:?} would open the host; the server's owner can pass \
                         --allow-host"
                    ),
                );
            }
            (Some("volume"), Some(name)) => service.refuse(
                "volumes",
                format_args!(
                    "named volumes, such as {name:?}, are not supported; a sandbox keeps its own files \
                     without one"
                ),
            ),
            (Some("volume" | "tmpfs"), None) => service.warn(
                "volumes",
                format_args!("nothing is mounted on {target:?}, which stays as the image has it"),
            ),
            _ => service.refuse("volumes", format_args!("{target:?} needs the type bind, and a source")),
        }
        volume.ignore_the_rest();
    }
    mounts
}
