//! A service's `volumes`: named volumes, and if the owner allows it, folders and files of the host.

use std::collections::BTreeMap;

use arenite_api::{HostMount, PlannedService, PlannedVolume, VolumeMount};
use arenite_common::units::parse_size;

use crate::fields::Fields;
use crate::report::Report;
use crate::yaml::{Map, Value, parse_flag};

const MOST_VOLUMES: usize = 100;

/// The top-level `volumes`. A definition that no service uses is never read.
pub struct Volumes<'a> {
    group: &'a str,
    definitions: Map,
    report: &'a Report,
    /// For each that has been read, its name in the workspace.
    names: BTreeMap<String, String>,
    pub planned: BTreeMap<String, PlannedVolume>,
}

impl<'a> Volumes<'a> {
    pub fn new(group: &'a str, definitions: Map, report: &'a Report) -> Self {
        Self { group, definitions, report, names: BTreeMap::new(), planned: BTreeMap::new() }
    }

    /// `None` if it is not defined.
    fn name_of(&mut self, key: &str) -> Option<String> {
        if let Some(name) = self.names.get(key) {
            return Some(name.clone());
        }
        let mut volume = Fields::new(format!("volumes.{key}"), self.definitions.remove(key)?, self.report);
        volume.ignore(&["labels"]);
        if volume.word("driver").is_some_and(|driver| driver != "local") {
            volume.refuse("driver", "only local is supported");
        }
        let mut own_name = volume.text("name");
        let external = match volume.take("external") {
            None => false,
            Some(Value::Text(text)) => {
                parse_flag(&text).map_err(|why| volume.refuse("external", why)) == Ok(true)
            }
            // The older way to give its name.
            Some(long) => {
                own_name = volume.section_of("external", long).text("name").or(own_name);
                true
            }
        };
        let size_bytes = volume.section("driver_opts").parsed("size", parse_size);
        let shared = external || own_name.is_some();
        let name = match own_name {
            Some(name) => name,
            None if external => key.into(),
            // No group's name has an underscore, so no two groups get the same.
            None => format!("{}_{key}", self.group),
        };
        self.names.insert(key.into(), name.clone());
        self.planned.insert(name.clone(), PlannedVolume { external, shared, size_bytes });
        if self.planned.len() > MOST_VOLUMES {
            self.report.refuse(format!("volumes: a group takes at most {MOST_VOLUMES}"));
        }
        Some(name)
    }

    pub fn mount(&mut self, service: &mut Fields, allow_host: bool, planned: &mut PlannedService) {
        for (target, definitions) in service.entries("volumes") {
            let mut volume = service.section_of("volumes", definitions.into_list().pop().unwrap_or_default());
            let read_only = volume.flag("read_only") == Some(true);
            volume.ignore(&["consistency"]);
            match (volume.word("type").as_deref(), volume.text("source")) {
                (Some("bind"), Some(source)) if allow_host => {
                    volume.ignore(&["volume"]);
                    // A source that is missing is an error, and is never made.
                    volume.section("bind").ignore(&["create_host_path", "selinux"]);
                    planned.mounts.push(HostMount { source, destination: target, writable: !read_only });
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
                (Some("volume"), Some(key)) => match self.name_of(&key) {
                    Some(name) => {
                        let fill_from_image = volume.section("volume").flag("nocopy") != Some(true);
                        planned.volumes.push(VolumeMount {
                            name,
                            destination: target,
                            read_only,
                            fill_from_image,
                        });
                        continue;
                    }
                    None => service.refuse(
                        "volumes",
                        format_args!("the volume {key:?} is not defined; add it to the top-level `volumes`"),
                    ),
                },
                (Some("volume" | "tmpfs"), None) => service.warn(
                    "volumes",
                    format_args!("nothing is mounted on {target:?}, which stays as the image has it"),
                ),
                _ => service.refuse(
                    "volumes",
                    format_args!("{target:?} needs the type volume or bind, and a source"),
                ),
            }
            volume.ignore_the_rest();
        }
    }
}
