//! The colours. Programs ask for them, so they are chosen here and not by a client.

use alacritty_terminal::term::color::Colors;
use alacritty_terminal::vte::ansi::{NamedColor, Rgb};

const NAMED: [u32; 16] = [
    0x2b2925, 0xe5675f, 0x6fbf73, 0xdcb44f, 0x5f9be8, 0xc586d6, 0x56b9c2, 0xd4d0c7, 0x7d786d, 0xff8f87,
    0x93dd96, 0xf3d27a, 0x8bbcff, 0xe0a8ef, 0x84dae2, 0xffffff,
];

/// These two are `--screen-text` and `--screen` in the console's theme.
const FOREGROUND: u32 = 0xe6e2d9;
const BACKGROUND: u32 = 0x151412;

/// `changed` has the colours that the program has set.
pub fn colour(changed: &Colors, index: usize) -> Rgb {
    if index < 256
        && let Some(own) = changed[index]
    {
        return own;
    }
    let level = |step: usize| if step == 0 { 0 } else { 55 + 40 * step as u32 };
    let packed = match index {
        0..16 => NAMED[index],
        16..232 => {
            let cube = index - 16;
            (level(cube / 36) << 16) | (level(cube / 6 % 6) << 8) | level(cube % 6)
        }
        232..256 => (8 + 10 * (index as u32 - 232)) * 0x010101,
        _ if index == NamedColor::Background as usize => BACKGROUND,
        _ => FOREGROUND,
    };
    let [_, r, g, b] = packed.to_be_bytes();
    Rgb { r, g, b }
}
