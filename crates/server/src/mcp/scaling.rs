//! Decodes an image that a sandbox has made, and scales it down. The size that it claims is checked first.

use std::io::Cursor;

/// Bounds the time that decoding takes, and the memory for an image that cannot be read row by row.
const MOST_PIXELS: usize = 200_000_000;
const MOST_PIXELS_IN_MEMORY: usize = 50_000_000;
const MOST_WIDTH: usize = 1 << 20;
/// A JPEG's scan can be a dozen bytes long, and still cost a pass over all pixels. Encoders write about ten.
const MOST_SCANS: usize = 64;
const START_OF_SCAN: &[u8] = b"\xff\xda";

#[derive(Clone, Copy, PartialEq)]
pub struct Size {
    pub width: usize,
    pub height: usize,
}

impl Size {
    fn of(width: impl Into<u32>, height: impl Into<u32>) -> Self {
        Self { width: width.into() as usize, height: height.into() as usize }
    }

    pub fn longest_side(self) -> usize {
        self.width.max(self.height)
    }

    /// In the same proportions. It never grows.
    fn within(self, longest_side: usize) -> Self {
        let (from, to) = (self.longest_side(), self.longest_side().min(longest_side));
        let scale = |side: usize| ((side * to + from / 2) / from).max(1);
        Self { width: scale(self.width), height: scale(self.height) }
    }

    fn check(self, most_pixels: usize) -> Option<Self> {
        let is_allowed = (1..=most_pixels).contains(&self.width.checked_mul(self.height)?);
        if is_allowed && self.width <= MOST_WIDTH { Some(self) } else { None }
    }
}

/// Three bytes a pixel.
pub struct Picture {
    pub size: Size,
    rgb: Vec<u8>,
}

impl Picture {
    pub fn scaled(&self, longest_side: usize) -> Self {
        Scaler::new(self.size, longest_side).scale(&self.rgb, 3)
    }

    pub fn to_png(&self) -> Option<Vec<u8>> {
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, self.size.width as u32, self.size.height as u32);
        encoder.set_color(png::ColorType::Rgb);
        let mut writer = encoder.write_header().ok()?;
        writer.write_image_data(&self.rgb).ok()?;
        writer.finish().ok()?;
        Some(file)
    }
}

/// Takes an image row by row. Each new pixel is the average of those that it covers, so thin lines stay.
struct Scaler {
    from: Size,
    picture: Picture,
    rows_taken: usize,
    /// For each pixel of the row that is being made: red, green, blue, and how many have been added.
    sums: Vec<[u64; 4]>,
}

impl Scaler {
    fn new(from: Size, longest_side: usize) -> Self {
        let size = from.within(longest_side);
        Self {
            from,
            picture: Picture { size, rgb: Vec::new() },
            rows_taken: 0,
            sums: vec![[0; 4]; size.width],
        }
    }

    /// A pixel has a grey or three colours, and perhaps its opacity. The background is white.
    fn add_row(&mut self, row: &[u8], channels: usize) {
        let to = self.picture.size;
        for (column, pixel) in row.chunks_exact(channels).take(self.from.width).enumerate() {
            let (colours, opacity) = match *pixel {
                [grey] => ([grey; 3], 255),
                [grey, opacity] => ([grey; 3], opacity),
                [red, green, blue] => ([red, green, blue], 255),
                [red, green, blue, opacity] => ([red, green, blue], opacity),
                _ => return,
            };
            let on_white = |colour: u8| 255 - (255 - colour as u64) * opacity as u64 / 255;
            let sums = &mut self.sums[column * to.width / self.from.width];
            *sums = [
                sums[0] + on_white(colours[0]),
                sums[1] + on_white(colours[1]),
                sums[2] + on_white(colours[2]),
                sums[3] + 1,
            ];
        }
        let new_row = |old: usize| old * to.height / self.from.height;
        if new_row(self.rows_taken + 1) > new_row(self.rows_taken) {
            for sums in &mut self.sums {
                let [red, green, blue, count] = std::mem::take(sums);
                self.picture.rgb.extend([red, green, blue].map(|sum| (sum / count.max(1)) as u8));
            }
        }
        self.rows_taken += 1;
    }

    fn scale(mut self, pixels: &[u8], channels: usize) -> Picture {
        for row in pixels.chunks_exact(self.from.width * channels) {
            self.add_row(row, channels);
        }
        self.picture
    }
}

/// An image that could be decoded.
pub struct Decoded {
    pub size: Size,
    /// `None` if no side is over the `longest_side` that was asked for, and it was not to be kept in any case.
    pub picture: Option<Picture>,
}

/// What to do with an image's pixels.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub longest_side: usize,
    pub keeps_small_picture: bool,
}

impl Wanted {
    fn scaler(self, size: Size) -> Option<Scaler> {
        let is_needed = self.keeps_small_picture || size.longest_side() > self.longest_side;
        if is_needed { Some(Scaler::new(size, self.longest_side)) } else { None }
    }
}

/// Each of these gives `None` for an image that is damaged, or has too many pixels.
pub fn decode_png(bytes: &[u8], wanted: Wanted) -> Option<Decoded> {
    let mut decoder = png::Decoder::new(Cursor::new(bytes));
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    let mut reader = decoder.read_info().ok()?;
    let size = Size::of(reader.info().width, reader.info().height).check(MOST_PIXELS)?;
    let (channels, mut scaler) = (reader.output_color_type().0.samples(), wanted.scaler(size));
    if reader.info().interlaced {
        size.check(MOST_PIXELS_IN_MEMORY)?;
        let mut pixels = vec![0; reader.output_buffer_size()?];
        reader.next_frame(&mut pixels).ok()?;
        return Some(Decoded { size, picture: scaler.map(|scaler| scaler.scale(&pixels, channels)) });
    }
    while let Some(row) = reader.next_row().ok()? {
        if let Some(scaler) = &mut scaler {
            scaler.add_row(row.data(), channels);
        }
    }
    Some(Decoded { size, picture: scaler.map(|scaler| scaler.picture) })
}

pub fn decode_jpeg(bytes: &[u8], wanted: Wanted) -> Option<Decoded> {
    if memchr::memmem::find_iter(bytes, START_OF_SCAN).count() > MOST_SCANS {
        return None;
    }
    let mut decoder = jpeg_decoder::Decoder::new(bytes);
    decoder.read_info().ok()?;
    let info = decoder.info()?;
    let size = Size::of(info.width, info.height).check(MOST_PIXELS_IN_MEMORY)?;
    let pixels = decoder.decode().ok()?;
    let Some(scaler) = wanted.scaler(size) else { return Some(Decoded { size, picture: None }) };
    let picture = match info.pixel_format {
        jpeg_decoder::PixelFormat::L8 => scaler.scale(&pixels, 1),
        jpeg_decoder::PixelFormat::RGB24 => scaler.scale(&pixels, 3),
        jpeg_decoder::PixelFormat::CMYK32 => {
            let light = |ink: u8, black: u8| (u16::from(!ink) * u16::from(!black) / 255) as u8;
            let rgb = pixels.chunks_exact(4).flat_map(|inks| [0, 1, 2].map(|ink| light(inks[ink], inks[3])));
            scaler.scale(&rgb.collect::<Vec<_>>(), 3)
        }
        jpeg_decoder::PixelFormat::L16 => return None,
    };
    Some(Decoded { size, picture: Some(picture) })
}

/// The picture is of its first frame.
pub fn decode_gif(bytes: &[u8], wanted: Wanted) -> Option<Decoded> {
    let mut options = gif::DecodeOptions::new();
    options.set_color_output(gif::ColorOutput::RGBA);
    options.set_memory_limit(gif::MemoryLimit::Bytes((4 * MOST_PIXELS_IN_MEMORY as u64).try_into().ok()?));
    let mut decoder = options.read_info(bytes).ok()?;
    let size = Size::of(decoder.width(), decoder.height()).check(MOST_PIXELS_IN_MEMORY)?;
    let frame = decoder.read_next_frame().ok()??;
    let frame_size = Size::of(frame.width, frame.height).check(MOST_PIXELS_IN_MEMORY)?;
    let scaler = wanted.scaler(size).map(|_| Scaler::new(frame_size, wanted.longest_side));
    Some(Decoded { size, picture: scaler.map(|scaler| scaler.scale(&frame.buffer, 4)) })
}
