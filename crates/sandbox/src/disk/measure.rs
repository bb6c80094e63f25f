//! Adds up the files of an area.

use std::io;

use arenite_common::Result;
use arenite_image::tree::{self, Size};
use arenite_isolation::Area;

use crate::worker::{self, Task};

/// The folders at an area's top that do not count against its limit. Only an overlay's layer has any.
pub fn skipped_folders(is_layer: bool) -> &'static [&'static str] {
    if is_layer { &Area::WORK_FOLDERS } else { &[] }
}

/// What the files of an area take, but for the entries of its top that `skip` names.
pub async fn measure(area: &Area, skip: &'static [&'static str]) -> Result<Size> {
    let own = area.clone();
    match tokio::task::spawn_blocking(move || tree::measure(own.open()?, skip, 64)).await {
        Ok(Ok(size)) => Ok(size),
        Ok(Err(error)) if error.kind() == io::ErrorKind::NotFound => Ok(Size::default()),
        // It is deep, or has folders that are closed to us.
        _ => {
            let skip = skip.iter().map(|name| name.to_string()).collect();
            worker::run(&Task::Measure { area: area.clone(), skip }).await
        }
    }
}
