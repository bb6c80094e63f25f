//! The users of the `host` image. Stored homes hold these ids, so they never change.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Account {
    pub name: &'static str,
    /// Both the user's and its group's.
    pub id: u32,
    pub home: &'static str,
}

pub const ROOT: Account = Account { name: "root", id: 0, home: "/root" };

pub const ALL: [Account; 3] = [
    ROOT,
    Account { name: "user", id: 1000, home: "/home/user" },
    Account { name: "sandbox-agent", id: 1001, home: "/home/sandbox-agent" },
];

pub fn find(name_or_id: &str) -> Option<Account> {
    ALL.into_iter().find(|account| account.name == name_or_id || name_or_id.parse() == Ok(account.id))
}

/// Accounts that nobody logs in to, but that programs expect to find.
const SYSTEM: [(&str, u32); 4] = [("daemon", 1), ("bin", 2), ("www-data", 33), ("nobody", 65534)];

/// The text of `/etc/passwd`, `/etc/shadow` and `/etc/group`. No account has a password.
pub(crate) fn tables(shell: &str) -> [String; 3] {
    let people = ALL.iter().map(|account| (account.name, account.id, account.home, shell));
    let system = SYSTEM.iter().map(|(name, id)| (*name, *id, "/nonexistent", "/bin/false"));
    let [mut passwd, mut shadow, mut group] = [const { String::new() }; 3];
    for (name, id, home, shell) in people.chain(system) {
        passwd += &format!("{name}:x:{id}:{id}::{home}:{shell}\n");
        shadow += &format!("{name}:*:::::::\n");
        group += &format!("{}:x:{id}:\n", if name == "nobody" { "nogroup" } else { name });
    }
    [passwd, shadow, group + "tty:x:5:\nmail:x:8:\nshadow:x:42:\nstaff:x:50:\nusers:x:100:\n"]
}
