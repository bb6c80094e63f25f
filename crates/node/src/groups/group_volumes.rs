//! The volumes of a compose file. They are made before the group's sandboxes, and outlive them unless asked not to.

use arenite_catalog::Volume;
use arenite_common::{Context, Error, ErrorKind, Result};

use crate::events::Origin;
use crate::node::Node;
use crate::volume_request::NewVolume;

#[derive(Clone, Copy, PartialEq)]
pub enum VolumeScope {
    /// It is made if need be, and can be removed along with the group.
    Own,
    /// It is made if need be. Other groups may have the same.
    Shared,
    /// It must exist.
    External,
}

pub struct GroupVolume {
    pub new: NewVolume,
    pub scope: VolumeScope,
}

impl Node {
    /// `made` gets those that were missing, whatever becomes of the others. They are provisional.
    pub(super) async fn make_group_volumes(
        &self,
        group: &str,
        wanted: Vec<GroupVolume>,
        made: &mut Vec<Volume>,
    ) -> Result<()> {
        let volumes = self.volumes();
        for GroupVolume { new, scope } in wanted {
            match volumes.find(&new.name).await {
                Ok(_) => continue,
                Err(error) if error.kind != ErrorKind::NotFound => return Err(error),
                // "Not found" would seem to be about the group.
                Err(_) if scope == VolumeScope::External => {
                    return Err(Error::invalid(format!(
                        "the external volume {:?} does not exist; make it with `arenite volume create`",
                        new.name
                    )));
                }
                Err(_) => {}
            }
            let group = if scope == VolumeScope::Own { Some(group.to_owned()) } else { None };
            // Another copy of the file may be about to mount a shared one.
            let is_provisional = scope == VolumeScope::Own;
            match self.add_volume(Volume { group, is_provisional, ..volumes.plan(new).await? }).await {
                Ok(volume) if is_provisional => made.push(volume),
                Err(error) if error.kind != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// As [`Self::delete_group`], and then removes its own volumes. Those may be all that is left of it.
    pub async fn delete_group_with_volumes(&self, name: &str) -> Result<()> {
        let (node, name) = (self.clone(), name.to_owned());
        let delete = tokio::spawn(Origin::inherit(async move {
            let deleted = node.delete_group(&name).await;
            let _turn = node.workspace.group_turns.wait(&name).await;
            let mut own = node.volumes().list().await?;
            own.retain(|volume| volume.group.as_ref() == Some(&name));
            match deleted {
                Err(error) if error.kind == ErrorKind::NotFound && !own.is_empty() => {}
                deleted => deleted?,
            }
            let mut outcome = Ok(());
            for volume in own {
                outcome = outcome.and(node.remove_volume(&volume.id).await);
            }
            outcome
        }));
        delete.await.step("delete the group")?
    }
}
