//! Whose files a request is for, a sandbox's or a volume's, and how they are reached.

use std::path::{Path, PathBuf};

use arenite_catalog::Volume;
use arenite_common::Result;
use arenite_node::{Node, Sandbox, Session, VolumeSession, parse_owner};
use arenite_sandbox::{Account, Files, Ids, paths};
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde::Deserialize;
use utoipa::IntoParams;

use super::encoded_path;
use super::extract::{Named, find_user};
use crate::app::App;
use crate::request::{self, invalid, path_parameter};
use crate::rest::error::{ApiError, ApiResult};
use crate::transfer;

/// Every file route takes these.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct AccessQuery {
    /// Act with root's rights, and let this user own what is made. By default the call has the rights of the
    /// sandbox's user. In a volume every call has root's rights, and this is written as the volume's `user` is.
    user: Option<String>,
    /// With `user`, in a sandbox: act with only that user's own rights, and not with root's. False by default.
    own_rights: Option<bool>,
    /// Where a relative path starts: a folder, `.` for the one in which commands start, or `~` for the user's
    /// home. In a volume, both are its top. Without it, a path must be absolute.
    working_dir: Option<String>,
    /// Whether the call's paths are written as an entry's `encoded_path` is. False by default.
    encoded: Option<bool>,
}

/// For the OpenAPI document.
#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code)]
pub struct VolumePath {
    /// Its name, or else its id.
    volume: String,
}

pub struct NamedVolume(pub Volume);

impl FromRequestParts<App> for NamedVolume {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> ApiResult<Self> {
        Ok(Self(app.node.volumes().find(&path_parameter(parts, "volume").await?).await?))
    }
}

enum Target {
    Sandbox(Sandbox),
    Volume(Node, Volume),
}

/// The sandbox or the volume that the route names, and how its files are to be reached.
pub struct Access {
    target: Target,
    query: AccessQuery,
}

impl FromRequestParts<App> for Access {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> ApiResult<Self> {
        let target = if path_parameter(parts, "volume").await.is_ok_and(|name| name.is_empty()) {
            Target::Sandbox(Named::from_request_parts(parts, app).await?.0)
        } else {
            Target::Volume(app.node.clone(), NamedVolume::from_request_parts(parts, app).await?.0)
        };
        Ok(Self { target, query: request::query(&parts.uri)? })
    }
}

impl Access {
    /// The same for two requests that see the same files.
    pub fn viewer(&self) -> String {
        match &self.target {
            Target::Sandbox(sandbox) => {
                format!("{} {:?} {:?}", sandbox.record().id, self.query.user, self.query.own_rights)
            }
            Target::Volume(_, volume) => volume.id.clone(),
        }
    }

    /// Starts the sandbox if it is stopped.
    pub async fn enter(self) -> Result<FileSession> {
        let AccessQuery { user, own_rights, working_dir, encoded } = self.query;
        let has_own_rights = own_rights == Some(true);
        let inside = match self.target {
            Target::Sandbox(sandbox) => {
                let session = sandbox.enter().await?;
                let user = match &user {
                    Some(name) => Some(find_user(&session, name).await?),
                    None => None,
                };
                Inside::Sandbox(session, user)
            }
            Target::Volume(..) if has_own_rights => {
                return Err(invalid("own_rights", "in a volume, every call has root's rights"));
            }
            Target::Volume(node, volume) => {
                let owner = user.as_deref().map(parse_owner).transpose()?;
                Inside::Volume(node.enter_volume(volume).await?, owner)
            }
        };
        let mut base = None;
        if let Some(folder) = &working_dir {
            base = Some(inside.resolve(folder).map_err(|error| invalid("working_dir", error))?);
        }
        Ok(FileSession { inside, has_own_rights, base, has_encoded_paths: encoded == Some(true) })
    }
}

enum Inside {
    Sandbox(Session, Option<Account>),
    Volume(VolumeSession, Option<Ids>),
}

impl Inside {
    fn resolve(&self, folder: &str) -> Result<PathBuf> {
        match self {
            Self::Sandbox(session, user) => {
                let home = user.clone().unwrap_or_else(|| session.own_account()).home;
                paths::resolve(folder, Path::new(&home), session.workdir())
            }
            Self::Volume(..) => paths::resolve(folder, Path::new("/"), Path::new("/")),
        }
    }
}

/// While this exists, the sandbox is not idle.
pub struct FileSession {
    inside: Inside,
    has_own_rights: bool,
    base: Option<PathBuf>,
    has_encoded_paths: bool,
}

impl FileSession {
    /// A last slash stays, since it makes the kernel follow a link.
    pub fn path(&self, field: &str, path: &str) -> Result<PathBuf> {
        let mut exact = PathBuf::from(path);
        if self.has_encoded_paths {
            exact = encoded_path::decode(path).map_err(|error| invalid(field, error))?;
        }
        let Some(base) = &self.base else {
            transfer::absolute(field, Some(path.into()))?;
            return Ok(exact);
        };
        if path.is_empty() {
            return Err(invalid(field, "it is empty; write . for the working folder"));
        }
        paths::check(path).map_err(|error| invalid(field, error))?;
        Ok(base.join(exact))
    }

    pub async fn open(&self) -> Result<Files> {
        match &self.inside {
            Inside::Sandbox(session, Some(user)) if self.has_own_rights => session.files_as(user).await,
            Inside::Sandbox(session, Some(user)) => session.files_for(user).await,
            Inside::Sandbox(session, None) => session.files().await,
            Inside::Volume(session, owner) => session.files(*owner).await,
        }
    }

    /// Fails for an agent that is too old to read or write a whole folder.
    pub async fn check_has_streams(&self) -> Result<()> {
        match &self.inside {
            Inside::Sandbox(session, _) => session.check_has_streams().await,
            Inside::Volume(..) => Ok(()),
        }
    }

    /// Refuses this much more of an upload to a volume that has no room for it.
    pub async fn admit_upload(&self, bytes: usize) -> Result<()> {
        match &self.inside {
            Inside::Sandbox(..) => Ok(()),
            Inside::Volume(session, _) => session.admit_upload(bytes).await,
        }
    }
}
