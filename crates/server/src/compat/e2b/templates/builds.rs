//! Builds of templates: their runs and their logs. None of this outlasts the server.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use arenite_builder::build::{Build, Recipe, RunningBuild};
use arenite_builder::images::{Reference, Spool};
use arenite_common::{Error, ErrorKind, Result, random_hex};
use axum::Json;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{StatusCode, Uri};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::build_log::BuildLog;
use super::catalogue::as_uuid;
use super::steps::Definition;
use super::uploads::Uploads;
pub use super::uploads::{upload, upload_link};
use super::{BUILD, CPUS, DEFAULT_TAG, MEGABYTES, split};
use crate::compat::e2b::error::ApiResult;
use crate::compat::e2b::sandboxes::Size;
use crate::compat::e2b::{Dialect, Id};
use crate::request::{self, invalid};
use crate::time::write_time;

/// How long an upload waits for its build, and a build's log for its reader.
pub(super) const KEPT_FOR: Duration = Duration::from_secs(3600);
pub(super) const MOST_KEPT: usize = 1024;
const ENTRIES_AT_ONCE: usize = 1000;

#[derive(Default)]
pub struct Builds {
    jobs: Mutex<HashMap<String, Job>>,
    pub(super) uploads: Uploads,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Waiting,
    Building,
    Ready,
    Error,
}

struct Job {
    names: Vec<Reference>,
    size: Size,
    status: Status,
    reason: Option<Value>,
    log: BuildLog,
    touched: Instant,
}

impl Job {
    /// Returns what to build, the first time only.
    fn begin(&mut self) -> Option<(Vec<Reference>, Size)> {
        if self.status != Status::Waiting {
            return None;
        }
        self.status = Status::Building;
        Some((self.names.clone(), self.size))
    }
}

impl Builds {
    fn jobs(&self) -> MutexGuard<'_, HashMap<String, Job>> {
        self.jobs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, id: String, job: Job) -> Result<()> {
        let mut jobs = self.jobs();
        jobs.retain(|_, job| job.status == Status::Building || job.touched.elapsed() < KEPT_FOR);
        if jobs.len() >= MOST_KEPT {
            return Err(ErrorKind::Exhausted
                .error(format!("there have been {MOST_KEPT} builds in an hour; try later")));
        }
        jobs.insert(id, job);
        Ok(())
    }

    fn job<T>(&self, id: &str, work: impl FnOnce(&mut Job) -> T) -> Result<T> {
        let mut jobs = self.jobs();
        let job = jobs
            .get_mut(id)
            .ok_or_else(|| ErrorKind::NotFound.error(format!("there is no build {id:?}; start it again")))?;
        job.touched = Instant::now();
        Ok(work(job))
    }
}

#[derive(Deserialize)]
struct NewBuild {
    name: Option<String>,
    alias: Option<String>,
    tags: Option<Vec<String>>,
    #[serde(flatten)]
    size: Size,
}

pub async fn request(State(dialect): State<Dialect>, body: Body) -> ApiResult<(StatusCode, Json<Value>)> {
    let NewBuild { name, alias, tags, size } = request::json(body).await?;
    let name = name.or(alias).ok_or_else(|| invalid("name", "it is missing"))?;
    let mut tags: Vec<_> =
        split(&name).1.map(String::from).into_iter().chain(tags.unwrap_or_default()).collect();
    tags.extend(tags.is_empty().then(|| DEFAULT_TAG.into()));
    size.limits()?;
    let (id, names) = (as_uuid(&random_hex::<16>()), super::tagged(&name, &tags)?);
    let name = split(&names[0].written).0;
    let view = json!({"templateID": name, "buildID": id, "public": false, "names": [name], "aliases": [name], "tags": tags});
    let job = Job {
        names,
        size,
        status: Status::Waiting,
        reason: None,
        log: BuildLog::default(),
        touched: Instant::now(),
    };
    dialect.builds.add(id, job)?;
    Ok((StatusCode::ACCEPTED, Json(view)))
}

pub async fn start(State(dialect): State<Dialect>, request: Request) -> ApiResult<StatusCode> {
    let (mut parts, body) = request.into_parts();
    let (definition, id) =
        (request::json::<Definition>(body).await?, request::path_parameter(&mut parts, "build").await?);
    let mut spools = HashMap::<String, Arc<Spool>>::new();
    let mut recipe = definition.recipe(|hash| {
        if let Some(spool) = dialect.builds.uploads.take(hash) {
            spools.entry(hash.into()).or_insert(spool);
        }
        spools.get(hash).map(|spool| spool.path().into())
    })?;
    let (names, size) = dialect
        .builds
        .job(&id, Job::begin)?
        .ok_or_else(|| invalid("buildID", "that build has been started"))?;
    let sizes = [(CPUS, size.cpus), (MEGABYTES, size.megabytes)];
    recipe
        .labels
        .extend(sizes.into_iter().filter_map(|(label, value)| Some((label.into(), value?.to_string()))));
    recipe.labels.insert(BUILD.into(), id.clone());
    let builds = dialect.node.builds();
    let running = builds.start(Some(&id), &names[0], builds.timeout(None)?);
    tokio::spawn(async move {
        let outcome = run(&dialect, &id, &running, &definition, recipe, &names).await;
        tokio::task::block_in_place(|| drop(spools));
        dialect.builds.job(&id, |job| {
            job.status = if outcome.is_ok() { Status::Ready } else { Status::Error };
            job.reason = outcome.err().map(|(step, error)| {
                job.log.say(error.message.clone());
                json!({"message": error.message, "step": if step == 0 { "base".into() } else { step.to_string() }})
            });
        })
    });
    Ok(StatusCode::ACCEPTED)
}

async fn run(
    dialect: &Dialect,
    id: &str,
    running: &RunningBuild,
    definition: &Definition,
    recipe: Recipe,
    names: &[Reference],
) -> Result<(), (usize, Error)> {
    let (listener, mut news) = tokio::sync::mpsc::channel(16);
    let building = async move {
        let base = definition.base(dialect, &listener).await.map_err(|error| (0, error))?;
        let build = Build {
            use_cache: !definition.force,
            ..dialect.node.new_build(names[0].clone(), running.clone())
        };
        let built = build.run_recipe(Recipe { base, ..recipe }, &listener).await?;
        for name in &names[1..] {
            dialect.node.images().tag(built.clone(), name).await.map_err(|error| (0, error))?;
        }
        Ok(())
    };
    let building = async { running.supervise(building).await.map_err(|error| (0, error))? };
    let logging = async {
        while let Some(progress) = news.recv().await {
            let _ = dialect.builds.job(id, |job| job.log.hear(progress));
        }
        let _ = dialect.builds.job(id, |job| job.log.flush());
    };
    tokio::join!(building, logging).0
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Offset {
    logs_offset: Option<usize>,
}

pub async fn status(
    State(dialect): State<Dialect>,
    Id(template): Id,
    uri: Uri,
    request: Request,
) -> ApiResult<Json<Value>> {
    let id = request::path_parameter(&mut request.into_parts().0, "build").await?;
    let offset = request::query::<Offset>(&uri)?.logs_offset.unwrap_or(0);
    Ok(Json(dialect.builds.job(&id, |job| {
        let entry = |(at, line): &(SystemTime, String)| json!({"timestamp": write_time(*at), "level": "info", "message": line});
        let entries: Vec<_> = job.log.lines().iter().skip(offset).take(ENTRIES_AT_ONCE).map(entry).collect();
        let mut view = json!({"templateID": template, "buildID": id, "status": job.status, "logs": [], "logEntries": entries});
        job.reason.iter().for_each(|reason| view["reason"] = reason.clone());
        view
    })?))
}
