//! Random names.

use rustix::rand::{GetRandomFlags, getrandom};

/// `N` random bytes, as lower-case hexadecimal.
pub fn random_hex<const N: usize>() -> String {
    const { assert!(N <= 256, "the kernel fills only this many bytes at one go") };
    let mut bytes = [0; N];
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))
        .expect("the kernel gives random bytes");
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Starts with a letter, so that it can also serve as a name.
pub fn sandbox_id() -> String {
    format!("s{}", random_hex::<8>())
}
