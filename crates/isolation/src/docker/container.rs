//! The one container of a sandbox's folder. The folder names it before it is made.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::client::{Answer, Client, escape};
use super::volumes;
use crate::Area;

const RECORD: &str = "container";

/// How long the engine may take to make a container for a caller that has died.
const CREATION_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct ContainerRecord {
    socket: PathBuf,
    name: String,
    /// Whether the engine has answered the request to make it.
    answered: bool,
    /// The area whose files it is to keep.
    area: Option<Area>,
}

impl ContainerRecord {
    fn write(&self, folder: &Path) -> io::Result<()> {
        let staging = folder.join(RECORD).with_extension("new");
        fs::write(&staging, serde_json::to_vec(self)?)?;
        fs::rename(staging, folder.join(RECORD))
    }
}

/// Names, as `container`, the one that has an area's files. It lies beside the area, where no sandbox can write.
pub fn kept_file(area: &Area) -> PathBuf {
    area.0.with_extension("container")
}

fn has_kept_files(area: Option<&Area>, container: &str) -> io::Result<bool> {
    let Some(area) = area else { return Ok(false) };
    match fs::read(kept_file(area)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        kept => Ok(serde_json::from_slice::<Value>(&kept?)?["container"] == container),
    }
}

pub struct Container<'a> {
    client: &'a Client,
    pub name: String,
}

impl<'a> Container<'a> {
    pub fn named(client: &'a Client, name: &str) -> Self {
        Self { client, name: name.into() }
    }

    pub fn create(
        client: &'a Client,
        folder: &Path,
        sandbox_id: &str,
        settings: &Value,
        area: Option<&Area>,
    ) -> io::Result<Self> {
        // The last of this sandbox may still be on its way out.
        let name = format!("arenite-{sandbox_id}-{}", &arenite_image::random_name()[..6]);
        let record = ContainerRecord {
            socket: client.socket.clone(),
            name: name.clone(),
            answered: false,
            area: area.cloned(),
        };
        record.write(folder)?;
        let mut settings = settings.clone();
        volumes::name_after(&name, &mut settings);
        let answer = client.post(&format!("/containers/create?name={name}"), &settings)?;
        ContainerRecord { answered: true, ..record }.write(folder)?;
        answer.accepted()?;
        Ok(Self { client, name })
    }

    fn ask(&self, method: &str, rest: &str) -> io::Result<Answer> {
        self.client.ask(method, &format!("/containers/{}{rest}", escape(&self.name)))
    }

    pub fn inspect(&self) -> io::Result<Value> {
        self.ask("GET", "/json")?.json()
    }

    pub fn update(&self, limits: &Value) -> io::Result<()> {
        self.client.post(&format!("/containers/{}/update", escape(&self.name)), limits)?.accepted()?;
        Ok(())
    }

    /// Without the page cache, which the kernel can take back.
    pub fn memory_in_use(&self) -> io::Result<u64> {
        let stats: Value = self.ask("GET", "/stats?stream=false&one-shot=true")?.json()?;
        let memory = &stats["memory_stats"];
        let cache = |name: &str| memory["stats"][name].as_u64().unwrap_or(0);
        Ok(memory["usage"]
            .as_u64()
            .unwrap_or(0)
            .saturating_sub(cache("active_file") + cache("inactive_file")))
    }

    pub fn export(&self) -> io::Result<Answer> {
        self.ask("GET", "/export")?.accepted()
    }

    /// Kills it if it runs, and returns once it has ended.
    pub fn stop(&self) -> io::Result<()> {
        // This is refused for one that has ended already.
        self.ask("POST", "/kill")?;
        match self.ask("POST", "/wait?condition=not-running")?.json::<Value>() {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    /// The answer's body comes when the container has ended.
    pub fn start(&self) -> io::Result<Answer> {
        let end = self.ask("POST", "/wait?condition=next-exit")?.accepted()?;
        self.ask("POST", "/start")?.accepted()?;
        Ok(end)
    }

    /// A tar archive of what lies at `path`. With `HEAD`, only whether anything does.
    pub fn archive(&self, method: &str, path: &str) -> io::Result<Answer> {
        self.ask(method, &format!("/archive?path=/{}", escape(path)))?.accepted()
    }

    /// Unpacks a tar archive in the folder `path`.
    pub fn extract(&self, path: &str, archive: &fs::File) -> io::Result<()> {
        let route = format!("/containers/{}/archive?path=/{}", escape(&self.name), escape(path));
        self.client.send_file("PUT", &route, archive)?.accepted().map(drop)
    }

    /// Kills it if it runs, and returns once it is gone.
    pub fn remove(&self) -> io::Result<()> {
        let mut answer = self.ask("DELETE", "?force=1&v=1")?;
        // The engine fails if the container ends by itself between its check and its kill. By now it has ended.
        if answer.status == 500 {
            answer = self.ask("DELETE", "?force=1&v=1")?;
        }
        // The engine is already at it, as for every container that has ended.
        let removed = match answer.status {
            409 => self.ask("POST", "/wait?condition=removed").and_then(Answer::json::<Value>).map(drop),
            _ => answer.accepted().map(drop),
        };
        match removed {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => volumes::remove_all_of(&self.name, self.client),
        }
    }
}

/// The engine and the name of the container that runs in `folder`.
pub fn locate(folder: &Path) -> io::Result<(Client, String)> {
    let record: ContainerRecord = serde_json::from_slice(&fs::read(folder.join(RECORD))?)?;
    Ok((Client::at(&record.socket)?, record.name))
}

/// Ends the container that `folder` names, if any, and removes it unless it has files that are kept.
pub fn release(folder: &Path) -> io::Result<()> {
    let record = fs::read(folder.join(RECORD)).ok().and_then(|record| serde_json::from_slice(&record).ok());
    let Some(ContainerRecord { socket, name, answered, area }) = record else { return Ok(()) };
    match Client::at(&socket) {
        Ok(client) => {
            let container = Container { client: &client, name };
            let age = || {
                fs::metadata(folder.join(RECORD)).and_then(|record| record.modified()).ok()?.elapsed().ok()
            };
            while !answered
                && container.ask("GET", "/json")?.status == 404
                && age().is_some_and(|age| age < CREATION_TIMEOUT)
            {
                std::thread::sleep(Duration::from_millis(20));
            }
            if has_kept_files(area.as_ref(), &container.name)? {
                container.stop()
            } else {
                container.remove()
            }
        }
        // An engine that has stopped has ended it, and removes one that is not kept when it starts again.
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {
            Ok(())
        }
        Err(error) => Err(error),
    }
}
