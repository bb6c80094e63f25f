//! What a model is shown of a cell: the text and the images that a notebook would have at its end.

use std::collections::VecDeque;
use std::time::Duration;

use arenite_sandbox::interpreter::{CellError, CellEvent, CellResult, CellStatus, Formats};
use rmcp::model::ContentBlock;

use super::excerpt::Excerpt;
use super::media::ImageFile;

const MOST_IMAGES: usize = 8;

/// How many displays' latest updates are held back until the cell ends.
const MOST_UPDATES: usize = 8;

/// The one form of a result that a model gets.
enum Shown {
    Text(String),
    /// `None` if it is damaged.
    Image(Option<ImageFile>),
}

impl Shown {
    fn of(formats: &Formats) -> Self {
        let text = |kind: &str| formats.get(kind)?.as_str();
        if let Some(encoded) = text("image/png").or(text("image/jpeg")) {
            return Self::Image(ImageFile::of_base64(encoded));
        }
        // The plain text of IPython's `Markdown` and the like is only the name of the class.
        let plain = text("text/plain").filter(|plain| !plain.starts_with("<IPython.core.display."));
        let html = text("text/html").filter(|html| !html.contains("<script"));
        if let Some(best) = plain.or(text("text/markdown")).or(text("text/latex")).or(html) {
            return Self::Text(best.into());
        }
        if let Some(json) = formats.get("application/json") {
            return Self::Text(json.to_string());
        }
        let kinds: Vec<_> = formats.keys().map(String::as_str).filter(|kind| *kind != "text/plain").collect();
        if kinds.is_empty() {
            return Self::Text(text("text/plain").unwrap_or_default().into());
        }
        Self::Text(format!(
            "[a result as {}, which cannot be shown here; use text or a PNG]",
            kinds.join(", ")
        ))
    }
}

#[derive(Default)]
pub struct CellOutput {
    pub text: Excerpt,
    images: Vec<ImageFile>,
    image_remarks: Vec<String>,
    /// `None` until it ends.
    pub status: Option<CellStatus>,
    images_left_out: usize,
    /// By the display's id.
    updates: VecDeque<(Option<String>, Shown)>,
    clears_at_next_output: bool,
    was_restarted: bool,
}

impl CellOutput {
    pub fn add(&mut self, event: CellEvent) {
        let is_output = matches!(event, CellEvent::Output { .. } | CellEvent::Result(_));
        if self.clears_at_next_output && is_output {
            self.clear();
        }
        match event {
            CellEvent::Begun { restarted, .. } => self.was_restarted |= restarted,
            CellEvent::Output { text, .. } => self.text.add(text.as_bytes()),
            CellEvent::Result(CellResult { formats, display_id, is_update: true, .. }) => {
                self.hold_update(display_id, Shown::of(&formats))
            }
            CellEvent::Result(CellResult { formats, .. }) => self.show(Shown::of(&formats)),
            CellEvent::Clear { wait: true } => self.clears_at_next_output = true,
            CellEvent::Clear { wait: false } => self.clear(),
            CellEvent::Error(error) => self.add_error(error),
            CellEvent::Ended { status, restarted } => {
                self.show_updates();
                self.status = Some(status);
                self.was_restarted |= restarted;
            }
        }
    }

    fn clear(&mut self) {
        *self = Self { was_restarted: self.was_restarted, ..Self::default() };
    }

    fn show(&mut self, shown: Shown) {
        match shown {
            Shown::Text(text) => self.text.add_line(&text),
            Shown::Image(Some(image)) if self.images.len() < MOST_IMAGES => self.images.push(image),
            Shown::Image(_) => self.images_left_out += 1,
        }
    }

    fn hold_update(&mut self, display_id: Option<String>, shown: Shown) {
        self.updates.retain(|(other, _)| *other != display_id);
        self.updates.push_back((display_id, shown));
        if self.updates.len() > MOST_UPDATES
            && let Some((_, oldest)) = self.updates.pop_front()
        {
            self.show(oldest);
        }
    }

    fn show_updates(&mut self) {
        while let Some((_, shown)) = self.updates.pop_front() {
            self.show(shown);
        }
    }

    fn add_error(&mut self, CellError { name, value, traceback }: CellError) {
        self.show_updates();
        if !traceback.is_empty() {
            self.text.add_line(&traceback);
        }
        if !traceback.contains(&name) {
            self.text.add_line(&format!("{name}: {value}"));
        }
    }

    /// In a size that a model takes. Call this before [`Self::remarks`].
    pub async fn take_images(&mut self) -> Vec<ContentBlock> {
        let mut contents = Vec::new();
        for image in std::mem::take(&mut self.images) {
            match image.fit().await {
                Some(fitted) => {
                    contents.push(fitted.content);
                    self.image_remarks.extend(fitted.remark);
                }
                None => self.images_left_out += 1,
            }
        }
        contents
    }

    pub fn remarks(&self, limit: Duration) -> Vec<String> {
        let mut remarks = self.image_remarks.clone();
        if self.status == Some(CellStatus::TimedOut) {
            remarks.push(format!("stopped after {limit:?}; give a longer `timeout`, or do less at once"));
        }
        if self.was_restarted {
            remarks.push(
                "the interpreter was restarted: files are kept, but define variables and imports again"
                    .into(),
            );
        }
        if self.images_left_out > 0 {
            remarks.push(format!(
                "{} images are left out; a call gives {MOST_IMAGES}, and none that is damaged or too large to scale down",
                self.images_left_out
            ));
        }
        remarks
    }
}
