//! The tables of volumes. This is part of the data format.

/// A volume's size is also in its workspace's `disk_bytes`.
pub const TABLES: &str = "
    CREATE TABLE volumes (
        id TEXT PRIMARY KEY,
        workspace TEXT NOT NULL,
        name TEXT NOT NULL,
        volume TEXT NOT NULL,
        UNIQUE (workspace, name)
    ) STRICT;

    CREATE TABLE volume_uses (
        sandbox TEXT NOT NULL,
        volume TEXT NOT NULL,
        PRIMARY KEY (sandbox, volume)
    ) STRICT, WITHOUT ROWID;
    CREATE INDEX uses_by_volume ON volume_uses (volume);
";
