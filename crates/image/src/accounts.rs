//! The users of the `host` image, and of any other. Stored homes hold these ids, so they never change.

use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostAccount {
    pub name: &'static str,
    /// Both the user's and its group's.
    pub id: u32,
    pub home: &'static str,
}

pub const ROOT: HostAccount = HostAccount { name: "root", id: 0, home: "/root" };

pub const ALL: [HostAccount; 3] = [
    ROOT,
    HostAccount { name: "user", id: 1000, home: "/home/user" },
    HostAccount { name: "sandbox-agent", id: 1001, home: "/home/sandbox-agent" },
];

/// Whom a sandbox's commands run as.
#[derive(Clone, Debug, PartialEq)]
pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    /// Beside its own.
    pub groups: Vec<u32>,
    pub home: PathBuf,
    /// For one of ours that the image lacks: the lines to add to `/etc/passwd` and `/etc/group`.
    pub entries: Option<[String; 2]>,
}

impl From<HostAccount> for User {
    fn from(HostAccount { name, id, home }: HostAccount) -> Self {
        Self { name: name.into(), uid: id, gid: id, home: home.into(), groups: Vec::new(), entries: None }
    }
}

pub fn find(name_or_id: &str) -> Option<HostAccount> {
    ALL.into_iter().find(|account| account.name == name_or_id || name_or_id.parse() == Ok(account.id))
}

/// The fields of the row that has this name, or else this number.
fn row<'a>(table: &'a str, key: &str) -> Option<Vec<&'a str>> {
    let rows =
        || table.lines().map(|line| line.split(':').collect::<Vec<_>>()).filter(|fields| fields.len() >= 3);
    rows().find(|fields| fields[0] == key).or_else(|| rows().find(|fields| fields[2] == key))
}

fn id(text: &str) -> Result<u32, String> {
    let id = text.parse().ok().filter(|id| *id != u32::MAX);
    id.ok_or_else(|| format!("{text:?} is not an id; they go up to 4294967294"))
}

pub fn group_id(wanted: &str, groups: &str) -> Result<u32, String> {
    match row(groups, wanted) {
        Some(fields) => id(fields[2]),
        None if wanted == ROOT.name => Ok(0),
        None if wanted.parse::<u64>().is_ok() => id(wanted),
        None => Err(format!("the image has no group {wanted:?}")),
    }
}

/// Finds `NAME` or `NAME:GROUP`, each of which may be a number, in an image's two tables.
pub fn resolve(wanted: &str, passwd: &str, groups: &str, shell: &Path) -> Result<User, String> {
    let (name, group) = wanted.split_once(':').unwrap_or((wanted, ""));
    let mut user = match (row(passwd, name).as_deref(), ALL.into_iter().find(|ours| ours.name == name)) {
        (Some(&[name, _, uid, gid, ref rest @ ..]), _) => {
            let home = rest.get(1).copied().unwrap_or_default().into();
            User { name: name.into(), uid: id(uid)?, gid: id(gid)?, home, groups: Vec::new(), entries: None }
        }
        _ if ["", "0", ROOT.name].contains(&name) => ROOT.into(),
        (_, Some(ours)) => {
            let free = |id: &u32| [passwd, groups].iter().all(|table| row(table, &id.to_string()).is_none());
            let id = (ours.id..ours.id + 1000).find(free).ok_or("the image has no free user id")?;
            let account = format!("{name}:x:{id}:{id}::{}:{}\n", ours.home, shell.display());
            User {
                entries: Some([account, format!("{name}:x:{id}:\n")]),
                ..HostAccount { id, ..ours }.into()
            }
        }
        _ if name.parse::<u64>().is_ok() => User {
            name: name.into(),
            uid: id(name)?,
            gid: 0,
            home: "/".into(),
            groups: Vec::new(),
            entries: None,
        },
        _ => return Err(format!("the image has no user {name:?}; name one of its /etc/passwd")),
    };
    if group.is_empty() {
        let joined = |line: &str| match line.split(':').collect::<Vec<_>>()[..] {
            [_, _, gid, members] if members.split(',').any(|member| member == user.name) => id(gid).ok(),
            _ => None,
        };
        user.groups = groups.lines().filter_map(joined).take(1024).collect();
    } else {
        user.gid = group_id(group, groups)?;
    }
    // A home is mounted, so it may cover neither the root nor `/usr`, nor lie in one of the kernel's folders.
    let is_usable = |home: &PathBuf| {
        let is_kernels = ["dev", "proc", "sys"].iter().any(|own| home.starts_with(own));
        !is_kernels && home != Path::new("") && home != Path::new("usr")
    };
    let home = crate::archive::inside(user.home.as_os_str().as_encoded_bytes()).ok().filter(is_usable);
    user.home = Path::new("/").join(home.unwrap_or_else(|| format!("home/{}", user.uid).into()));
    Ok(user)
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
