//! Decides what a layer must hold, so that on top of an earlier snapshot's layers it shows what a full copy
//! would. Nothing here touches the disk.

use std::collections::HashSet;

use super::listing::{Folder, Mark, Node, Stamp};

/// The change lets files of the image show where the earlier layers have something else.
pub struct NeedsFullCopy;

/// `None` if nothing has changed.
pub fn between(before: &Folder, now: &Folder) -> Result<Option<Folder>, NeedsFullCopy> {
    let Some(mut changes) = compare(before, now, false, &HashSet::new())? else { return Ok(None) };
    // A hard link cannot span layers, so a file that is copied under one name is copied under all.
    let mut linked = HashSet::new();
    changes.each_file(&mut |file| {
        if file.stamp.links > 1 {
            linked.insert(file.stamp);
        }
    });
    if linked.is_empty() { Ok(Some(changes)) } else { compare(before, now, false, &linked) }
}

/// For two folders through which the same folder of the image shows, or none if they `hide_image`.
fn compare(
    before: &Folder,
    now: &Folder,
    hide_image: bool,
    to_copy: &HashSet<Stamp>,
) -> Result<Option<Folder>, NeedsFullCopy> {
    // An overlay leaves no whiteout, and makes no folder opaque, where the image has nothing. So it does no harm
    // to hide such a name, unless the host may yet make a file there.
    let may_hide = hide_image || !now.is_over_host;
    let mut changes = Folder { is_partial: true, ..now.without_entries() };
    for (name, old) in &before.entries {
        if !now.entries.contains_key(name) && !matches!(old, Node::Whiteout) {
            if !may_hide {
                return Err(NeedsFullCopy);
            }
            changes.entries.insert(name.clone(), Node::Whiteout);
        }
    }
    for (name, new) in &now.entries {
        let change = match (before.entries.get(name), new) {
            (Some(Node::Folder(old)), Node::Folder(inner)) => {
                let hides = |folder: &Folder| {
                    folder.mark == Mark::Opaque || (folder.mark == Mark::None && hide_image)
                };
                if old.mark == inner.mark || (hides(old) && hides(inner)) {
                    compare(old, inner, hides(inner), to_copy)?.map(|inner| Node::Folder(inner.into()))
                } else if inner.mark == Mark::Opaque {
                    Some(whole(new)?)
                } else {
                    return Err(NeedsFullCopy);
                }
            }
            (Some(_), Node::Folder(inner)) if inner.mark == Mark::None && !may_hide => {
                return Err(NeedsFullCopy);
            }
            (_, Node::File(file)) if to_copy.contains(&file.stamp) => Some(whole(new)?),
            (Some(old), _) if old.is_same_leaf(new) => None,
            _ => Some(whole(new)?),
        };
        if let Some(change) = change {
            changes.entries.insert(name.clone(), change);
        }
    }
    let is_same =
        changes.entries.is_empty() && before.attributes == now.attributes && before.xattrs == now.xattrs;
    Ok(if is_same { None } else { Some(changes) })
}

fn whole(node: &Node) -> Result<Node, NeedsFullCopy> {
    if has_redirect(node) { Err(NeedsFullCopy) } else { Ok(node.clone()) }
}

/// A redirect names a path of the image. In a later layer it would lead to the earlier layers' files instead.
fn has_redirect(node: &Node) -> bool {
    let Node::Folder(folder) = node else { return false };
    matches!(folder.mark, Mark::Redirect(_)) || folder.entries.values().any(has_redirect)
}
