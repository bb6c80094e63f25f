//! Prints the list of images.

use anyhow::Result;
use arenite_api::ImageDetails;
use arenite_builder::images::Image;
use arenite_common::units::show_size;

use crate::client::table;

pub fn print(images: &[ImageDetails], form: table::Form) -> Result<u8> {
    form.print(images, ["NAME", "ID", "LAYERS", "SIZE", "AGE", "SHARED"], |image| {
        let own = |text: String| if image.name == Image::HOST { "-".into() } else { text };
        let age = image.create_time.as_deref().map(table::age).unwrap_or_default();
        let id = image.id.chars().take(12).collect();
        [
            image.name.clone(),
            own(id),
            own(image.layers.to_string()),
            own(show_size(image.size_bytes)),
            own(age),
            if image.shared { "yes" } else { "no" }.into(),
        ]
    })
}
