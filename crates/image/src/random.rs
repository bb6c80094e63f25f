//! Random names.

/// Fit to be a layer's id.
pub fn random_name() -> String {
    let mut bytes = [0; 16];
    rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()))
        .expect("the kernel gives random bytes");
    format!("{:032x}", u128::from_ne_bytes(bytes))
}
