//! PNG, JPEG and GIF files for a model. One that is damaged or too large would make the model's service refuse the
//! whole conversation.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rmcp::model::ContentBlock;
use tokio::sync::Semaphore;

use super::scaling::{self, Decoded, Size, Wanted};

/// Models take no more.
const LARGEST: usize = 3_500_000;
/// In pixels. Some models take more, but only while a conversation has few images.
const LONGEST_SIDE: usize = 2000;

/// Decoding takes a core, and up to a few hundred megabytes.
static DECODING: Semaphore = Semaphore::const_new(2);

struct Format {
    media_type: &'static str,
    start: &'static [u8],
    end: &'static [u8],
    decode: fn(&[u8], Wanted) -> Option<Decoded>,
}

static FORMATS: [Format; 3] = [
    Format {
        media_type: "image/png",
        start: b"\x89PNG\r\n\x1a\n",
        end: b"IEND\xae\x42\x60\x82",
        decode: scaling::decode_png,
    },
    Format {
        media_type: "image/jpeg",
        start: b"\xff\xd8\xff",
        end: b"\xff\xd9",
        decode: scaling::decode_jpeg,
    },
    Format { media_type: "image/gif", start: b"GIF8", end: b"\0;", decode: scaling::decode_gif },
];

/// A file that starts and ends as an image does.
pub struct ImageFile {
    format: &'static Format,
    bytes: Vec<u8>,
}

pub struct FittedImage {
    pub content: ContentBlock,
    /// If it has been scaled down.
    pub remark: Option<String>,
}

impl ImageFile {
    /// Gives the bytes back if they are no whole image.
    pub fn new(bytes: Vec<u8>) -> Result<Self, Vec<u8>> {
        match FORMATS.iter().find(|format| bytes.starts_with(format.start) && bytes.ends_with(format.end)) {
            Some(format) => Ok(Self { format, bytes }),
            None => Err(bytes),
        }
    }

    pub fn of_base64(text: &str) -> Option<Self> {
        Self::new(STANDARD.decode(text.replace('\n', "")).ok()?).ok()
    }

    /// As it is if a model takes that, and else scaled down. `None` if it is damaged, or too large to decode.
    pub async fn fit(self) -> Option<FittedImage> {
        let turn = DECODING.acquire().await.ok()?;
        let fitted = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            self.fit_now()
        });
        fitted.await.ok()?
    }

    fn fit_now(self) -> Option<FittedImage> {
        let wanted = Wanted { longest_side: LONGEST_SIDE, keeps_small_picture: self.bytes.len() > LARGEST };
        let Decoded { size, picture } = (self.format.decode)(&self.bytes, wanted)?;
        let Some(mut picture) = picture else {
            let content = ContentBlock::image(STANDARD.encode(&self.bytes), self.format.media_type);
            return Some(FittedImage { content, remark: None });
        };
        let mut png = picture.to_png()?;
        while png.len() > LARGEST {
            let scale = 0.95 * (LARGEST as f64 / png.len() as f64).sqrt();
            picture = picture.scaled((picture.size.longest_side() as f64 * scale) as usize);
            png = picture.to_png()?;
        }
        let show = |size: Size| format!("{}x{}", size.width, size.height);
        let mut remark = None;
        if picture.size != size {
            remark =
                Some(format!("an image of {} pixels is scaled down to {}", show(size), show(picture.size)));
        }
        Some(FittedImage { content: ContentBlock::image(STANDARD.encode(png), "image/png"), remark })
    }
}
