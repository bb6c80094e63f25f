//! The capabilities of the agent and of root inside.

use std::io;

use rustix::thread::{self, CapabilitySet, CapabilitySets};

/// What root inside can do: own files and processes, and change users.
pub const ROOT_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::SYS_CHROOT);

/// Their names in OCI runtimes, without the `CAP_` prefix.
pub fn names(capabilities: CapabilitySet) -> impl Iterator<Item = &'static str> {
    capabilities.iter_names().map(|(name, _)| name)
}

/// Drops all others. The rest are made ambient, so they outlast `exec` whatever the agent's id is.
pub fn keep_only(wanted: CapabilitySet) -> io::Result<()> {
    let held = thread::capabilities(None)?.permitted;
    let kept = held & wanted;
    if held.contains(CapabilitySet::SETPCAP) {
        for bit in 0..64 {
            let capability = CapabilitySet::from_bits_retain(1 << bit);
            if kept.contains(capability) {
                continue;
            }
            match thread::remove_capability_from_bounding_set(capability) {
                // Past the last capability that this kernel knows.
                Err(rustix::io::Errno::INVAL) => break,
                removed => removed?,
            }
        }
    }
    thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: kept })?;
    for capability in kept.iter() {
        thread::configure_capability_in_ambient_set(capability, true)?;
    }
    Ok(())
}
