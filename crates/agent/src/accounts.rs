//! The sandbox's users and groups. The tables are read directly, since a static executable cannot load the C
//! library's lookup modules. The workload may have put anything in their place.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;

use arenite_protocol::{Account, Ids};
use rustix::fs::OFlags;

pub const USERS: &str = "/etc/passwd";
pub const GROUPS: &str = "/etc/group";

fn read(table: &str) -> String {
    let mut text = Vec::new();
    let file = File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(table);
    let _ = file.and_then(|file| file.take(1 << 20).read_to_end(&mut text));
    String::from_utf8_lossy(&text).into_owned()
}

fn rows(text: &str) -> impl DoubleEndedIterator<Item = Vec<&str>> {
    text.lines()
        .map(|line| line.split(':').collect::<Vec<_>>())
        .filter(|row| row.len() > 3 && row[0].len() <= 256)
}

pub fn names(table: &str) -> BTreeMap<u32, String> {
    // Reversed, so that the first line for an id wins.
    rows(&read(table)).rev().filter_map(|row| Some((row[2].parse().ok()?, row[0].to_owned()))).collect()
}

/// The row that has this name, or else this number.
fn row<'a>(text: &'a str, key: &str) -> Option<Vec<&'a str>> {
    rows(text).find(|row| row[0] == key).or_else(|| rows(text).find(|row| row[2] == key))
}

pub fn group(name: &str) -> Option<u32> {
    row(&read(GROUPS), name)?[2].parse().ok()
}

/// Root is there whatever the tables say.
pub fn find(name: &str) -> Option<Account> {
    let users = read(USERS) + "\nroot:x:0:0::/root:/bin/sh";
    let row = row(&users, name)?;
    let field = |at: usize, otherwise| {
        row.get(at).copied().filter(|text| text.starts_with('/')).unwrap_or(otherwise).into()
    };
    let joined = |group: Vec<&str>| {
        let is_member = group[3].split(',').any(|member| member == row[0]);
        if is_member { group[2].parse().ok() } else { None }
    };
    Some(Account {
        name: row[0].into(),
        ids: Ids { uid: row[2].parse().ok()?, gid: row[3].parse().ok()? },
        groups: Some(rows(&read(GROUPS)).filter_map(joined).take(1024).collect()),
        home: field(5, "/"),
        shell: field(6, "/bin/sh"),
    })
}
