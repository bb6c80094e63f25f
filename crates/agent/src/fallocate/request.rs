//! What a call of `fallocate` asks for.

use arenite_sys::seccomp_notify::Call;

/// The most that is taken in an instant.
pub const STEP_BYTES: u64 = 4 << 20;

/// The arguments of a call.
#[derive(Clone, Copy)]
pub struct Request {
    pub descriptor: i32,
    pub offset: u64,
    pub len: u64,
}

impl Request {
    pub fn of(call: &Call) -> Self {
        let arguments = call.arguments;
        let join = |low: u64, high: u64| u64::from(low as u32) | high << 32;
        let (offset, len) = if call.is_32_bit {
            (join(arguments[2], arguments[3]), join(arguments[4], arguments[5]))
        } else {
            (arguments[2], arguments[3])
        };
        Self { descriptor: arguments[0] as i32, offset, len }
    }
}
