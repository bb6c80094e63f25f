//! The text that a sandbox sees as `/proc/meminfo`.

/// In bytes.
#[derive(Clone, Copy, Default)]
pub struct Meminfo {
    pub total: u64,
    /// With the two below.
    pub used: u64,
    /// What holds files, and can be dropped.
    pub cache: u64,
    pub shared: u64,
}

impl Meminfo {
    pub const PATH: &str = "/proc/meminfo";

    /// Of a sandbox that has not run yet.
    pub fn unused(limit: u64) -> Self {
        let machine = rustix::system::sysinfo();
        Self { total: limit.min(machine.totalram * u64::from(machine.mem_unit)), ..Self::default() }
    }

    /// It always has the same length, so that a file can be rewritten in place.
    pub fn text(&self) -> String {
        let Self { total, used, cache, shared } = *self;
        let free = total.saturating_sub(used);
        let anonymous = used.saturating_sub(cache + shared);
        let rows = [
            ("MemTotal:", total),
            ("MemFree:", free),
            ("MemAvailable:", total.min(free + cache)),
            ("Buffers:", 0),
            ("Cached:", cache + shared),
            ("SwapCached:", 0),
            ("Active:", anonymous + shared),
            ("Inactive:", cache),
            ("Active(anon):", anonymous + shared),
            ("Inactive(anon):", 0),
            ("Active(file):", 0),
            ("Inactive(file):", cache),
            ("SwapTotal:", 0),
            ("SwapFree:", 0),
            ("Dirty:", 0),
            ("Writeback:", 0),
            ("AnonPages:", anonymous),
            ("Mapped:", 0),
            ("Shmem:", shared),
            ("Slab:", 0),
            ("SReclaimable:", 0),
            ("SUnreclaim:", 0),
            ("CommitLimit:", total),
            ("Committed_AS:", anonymous + shared),
        ];
        rows.iter().map(|(name, bytes)| format!("{name:<15} {:>12} kB\n", bytes >> 10)).collect()
    }
}
