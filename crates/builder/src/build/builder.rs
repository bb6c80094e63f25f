//! Follows the lines of a Dockerfile or a recipe, from one image to the next.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use arenite_catalog::{Growth, IfTaken, NewImage, Reservation, Shelf};
use arenite_common::{Error, Result, on_disk};
use arenite_image::contents::Contents;
use arenite_image::dockerfile::{Action, Dockerfile, Line, Program, Words, select};
use arenite_image::store::Staging;
use arenite_image::{ARCHITECTURE, DEFAULT_PATH, Image, Layer, archive};
use arenite_sandbox::warm::options::PRELOAD_VARIABLE;
use tokio::task::block_in_place;

use super::context::Context;
use super::job::BuildError;
use super::recipe::{self, Base, Recipe, RecipeLine};
use super::request::Build;
use super::step::{Copy, Work};
use crate::images::{CollectOnDrop, Progress, ProgressSender, parse_name};

struct Builder<'a> {
    build: &'a Build,
    files: &'a Contents,
    progress_sender: &'a ProgressSender,
    escape: char,
    /// Whether steps have `sudo` and start in their user's home, as in a [`Recipe`].
    by_recipe: bool,
    use_cache: bool,
    /// Holds the layers of `image`.
    staging: Staging,
    /// Counts those layers against the quota.
    reservation: Reservation,
    _collect: CollectOnDrop,
    /// `None` before FROM.
    image: Option<Image>,
    /// What ARG has declared before FROM, and in the part that is being read.
    global: BTreeMap<String, String>,
    declared: BTreeMap<String, String>,
    unused: BTreeMap<String, String>,
}

impl Build {
    /// Ends early if the build is cancelled, or times out.
    pub async fn run_dockerfile(&self, context: &Context, progress_sender: &ProgressSender) -> Result<Image> {
        self.running.supervise(self.follow_dockerfile(context, progress_sender)).await?
    }

    async fn follow_dockerfile(&self, context: &Context, progress_sender: &ProgressSender) -> Result<Image> {
        let Dockerfile { lines, escape } = block_in_place(|| context.dockerfile())?;
        let mut builder = Builder { escape, ..Builder::new(self, &context.files, progress_sender).await? };
        for (line, number) in lines.iter().zip(1..) {
            let announce =
                |cached| Progress::Step { number, of: lines.len(), text: line.text.clone(), cached };
            if let Err(error) = builder.perform(line, announce).await {
                return Err(error.kind.error(format!("line {} of the Dockerfile: {error}", line.number)));
            }
        }
        for name in builder.unused.keys().filter(|name| !is_proxy_setting(name)) {
            let _ = progress_sender
                .send(Progress::Warning(format!("no ARG takes the build argument {name:?}")))
                .await;
        }
        builder.publish().await
    }

    /// Ends early if the build is cancelled, or times out.
    pub(super) async fn run_recipe(
        &self,
        base: Base,
        recipe: &Recipe,
        progress_sender: &ProgressSender,
    ) -> Result<Image, BuildError> {
        self.running.supervise(self.follow_recipe(base, recipe, progress_sender)).await?
    }

    async fn follow_recipe(
        &self,
        base: Base,
        recipe: &Recipe,
        progress_sender: &ProgressSender,
    ) -> Result<Image, BuildError> {
        let base = base.fetch(&self.images, progress_sender).await?;
        let (lines, files) = block_in_place(|| recipe.translate(&base.name))?;
        let mut builder = Builder { by_recipe: true, ..Builder::new(self, &files, progress_sender).await? };
        let of = recipe.steps.len();
        builder.set_base(base).await?;
        builder.declared.clear();
        for RecipeLine { line, user } in &lines {
            if recipe.fresh_from.is_some_and(|first| line.number > first) {
                builder.use_cache = false;
            }
            let announce =
                |cached| Progress::Step { number: line.number, of, text: line.text.clone(), cached };
            let mut earlier_user = None;
            if user.is_some() {
                earlier_user = Some(builder.swap_user(user.clone()).unwrap_or(recipe::USER.into()));
            }
            if let Err(error) = builder.perform(line, announce).await {
                let step = if line.number == 0 { None } else { Some(line.number) };
                return Err(BuildError {
                    step,
                    error: error.kind.error(format!("{:.200}: {error}", line.text)),
                });
            }
            if earlier_user.is_some() {
                builder.swap_user(earlier_user);
            }
        }
        Ok(builder.publish().await?)
    }
}

/// As if declared before FROM.
fn platform_arguments() -> BTreeMap<String, String> {
    let values = [
        ("PLATFORM", format!("linux/{ARCHITECTURE}")),
        ("OS", "linux".into()),
        ("ARCH", ARCHITECTURE.into()),
    ];
    let named = |side| values.clone().map(|(name, value)| (format!("{side}{name}"), value));
    ["BUILD", "TARGET"].into_iter().flat_map(named).collect()
}

/// RUN gets these with no ARG.
fn is_proxy_setting(name: &str) -> bool {
    name.to_ascii_lowercase()
        .strip_suffix("_proxy")
        .is_some_and(|kind| ["http", "https", "ftp", "all", "no"].contains(&kind))
}

fn command_line(program: &Program, shell: &[String]) -> Vec<String> {
    match program {
        Program::Words(words) => words.clone(),
        Program::ForShell(text) if shell.is_empty() => vec!["/bin/sh".into(), "-c".into(), text.clone()],
        Program::ForShell(text) => [shell, std::slice::from_ref(text)].concat(),
    }
}

/// The result is relative to the root. As on Linux, the root is its own parent.
fn resolve(workdir: &Path, path: &str) -> PathBuf {
    let mut reached = PathBuf::new();
    for name in &workdir.join(path) {
        reached = archive::follow(&reached, name.as_ref()).unwrap_or_default();
    }
    reached
}

fn parse_mode(text: String) -> Result<u32, String> {
    match u32::from_str_radix(&text, 8) {
        Ok(mode) if mode <= 0o7777 => Ok(mode),
        _ => Err(format!("--chmod={text} is not supported; write it in octal, as in 755")),
    }
}

impl<'a> Builder<'a> {
    async fn new(build: &'a Build, files: &'a Contents, progress_sender: &'a ProgressSender) -> Result<Self> {
        build.machine.choose_backend(None)?.require(arenite_isolation::Ability::StoredImages)?;
        Ok(Self {
            build,
            files,
            progress_sender,
            escape: '\\',
            by_recipe: false,
            use_cache: build.use_cache,
            staging: build.images.stage().await?,
            reservation: build.images.new_reservation(),
            _collect: build.images.collect_on_drop(),
            image: None,
            global: BTreeMap::new(),
            declared: platform_arguments(),
            unused: build.arguments.clone(),
        })
    }

    async fn publish(self) -> Result<Image> {
        let mut image = self.image.ok_or_else(|| Error::invalid("the Dockerfile has no FROM"))?;
        image.config.labels.extend(self.build.labels.clone());
        if !self.build.preload.is_empty() {
            let list = image.config.env.entry(PRELOAD_VARIABLE.into()).or_default();
            *list = format!("{list} {}", self.build.preload.join(" ")).trim().into();
        }
        let image = Image {
            on_host: image.on_host,
            callers_id: image.callers_id,
            ..Image::new(&self.build.name.written, image.layers, image.config)
        };
        let image = self.build.images.publish(self.staging, image, &self.build.name, 0).await?;
        for name in &self.build.other_names {
            self.build.images.tag(image.clone(), name).await?;
        }
        Ok(image)
    }

    fn swap_user(&mut self, user: Option<String>) -> Option<String> {
        std::mem::replace(&mut self.image.as_mut()?.config.user, user)
    }

    fn variables(&self) -> BTreeMap<String, String> {
        let path = match &self.image {
            Some(image) if image.on_host => {
                arenite_image::search_path().iter().map(|it| it.display().to_string()).collect()
            }
            _ => DEFAULT_PATH.map(String::from).to_vec(),
        };
        let mut variables = BTreeMap::from([("PATH".into(), path.join(":"))]);
        variables.extend(self.declared.clone());
        if let Some(image) = &self.image {
            variables.extend(image.config.env.clone());
        }
        variables
    }

    async fn perform(&mut self, line: &Line, announce: impl Fn(bool) -> Progress) -> Result<()> {
        self.build.running.set_step(&line.text);
        let variables = self.variables();
        let words = Words { variables: Some(&variables), escape: self.escape };
        let work = self.apply(&line.action, &words).map_err(Error::invalid)?;
        let (Some(work), Some(image)) = (work, self.image.clone()) else {
            let _ = self.progress_sender.send(announce(false)).await;
            return match &line.action {
                Action::From(name) => self.start_from(&words.one(name).map_err(Error::invalid)?).await,
                _ => Ok(()),
            };
        };
        // What a step makes may be a secret, so each workspace has a cache of its own.
        let key = format!("{} {}", image.id(), work.fingerprint()?);
        let cached = self.claim_cached(&key).await?;
        let _ = self.progress_sender.send(announce(cached.is_some())).await;
        let layers = match cached {
            Some(layers) => {
                self.reserve(&layers).await?;
                layers
            }
            None => self.run_and_cache(work, &image, key).await?,
        };
        self.image = Some(Image { layers, ..image });
        Ok(())
    }

    async fn claim_cached(&mut self, key: &str) -> Result<Option<Vec<Layer>>> {
        let images = &self.build.images;
        if self.use_cache
            && let Some(step) = images.catalog.image(&images.workspace, Shelf::BuildSteps, key).await?
            && on_disk(|| self.staging.claim(&step.layers))?
        {
            return Ok(Some(step.layers));
        }
        Ok(None)
    }

    async fn run_and_cache(&mut self, work: Work<'_>, base: &Image, key: String) -> Result<Vec<Layer>> {
        let (staging, image) = work.perform(self.build, self.by_recipe, base, self.progress_sender).await?;
        self.reserve(&image.layers).await?;
        on_disk(|| self.staging.claim(&image.layers))?;
        let images = &self.build.images;
        let step =
            NewImage { shelf: Shelf::BuildSteps, key, image, if_taken: IfTaken::Replace, excused_bytes: 0 };
        Ok(images.catalog.put_image(&images.workspace, step, staging).await?.layers)
    }

    async fn reserve(&self, layers: &[Layer]) -> Result<()> {
        self.build.images.reserve(&self.reservation, Growth::of_layers(layers)).await
    }

    async fn start_from(&mut self, name: &str) -> Result<()> {
        let images = &self.build.images;
        let image = match parse_name(name)? {
            _ if name.is_empty() => return Err(Error::invalid("FROM names no image")),
            None => Image::host(),
            Some(_) if name == "scratch" => images.scratch(&mut self.staging).await?,
            Some(reference) => images.ensure(&reference, self.progress_sender).await?,
        };
        self.set_base(image).await
    }

    async fn set_base(&mut self, image: Image) -> Result<()> {
        if !on_disk(|| self.staging.claim(&image.layers))? {
            return Err(Error::invalid(format!(
                "the image {:?} has just been removed; build again",
                image.name
            )));
        }
        self.reserve(&image.layers).await?;
        self.image = Some(image);
        self.global = std::mem::take(&mut self.declared);
        Ok(())
    }

    fn declare_arguments(&mut self, text: &str, words: &Words<'_>) -> Result<(), String> {
        for (name, default) in words.assignments(text)? {
            self.unused.remove(&name);
            let given = self.build.arguments.get(&name).cloned();
            let earlier = self.global.get(&name).or(self.declared.get(&name)).cloned();
            if let Some(value) = given.or(default).or(earlier) {
                self.declared.insert(name, value);
            }
        }
        Ok(())
    }

    /// Applies a line to the image's settings, and returns what it needs a sandbox for.
    fn apply(&mut self, action: &Action, words: &Words<'_>) -> Result<Option<Work<'a>>, String> {
        if let Action::Arg(text) = action {
            self.declare_arguments(text, words)?;
        }
        let Some(Image { config, .. }) = &mut self.image else { return Ok(None) };
        let recipe_user = if self.by_recipe { config.user.clone() } else { None };
        let workdir = match (&config.workdir, &recipe_user) {
            (Some(workdir), _) => Path::new("/").join(workdir),
            (None, Some(user)) => recipe::home_of(user),
            (None, None) => "/".into(),
        };
        match action {
            Action::From(_) | Action::Arg(_) => {}
            Action::Env(text) => config.env.extend(words.pairs(text)?),
            Action::Label(text) => config.labels.extend(words.pairs(text)?),
            Action::Maintainer(name) => drop(config.labels.insert("maintainer".into(), name.clone())),
            Action::Expose(ports) => {
                for port in ports {
                    let port = words.one(port)?;
                    config.exposed_ports.push(if port.contains('/') { port } else { port + "/tcp" });
                }
            }
            Action::User(user) => config.user = Some(words.one(user)?).filter(|user| !user.is_empty()),
            Action::Shell(shell) => config.shell = shell.clone(),
            Action::Cmd(program) => config.cmd = command_line(program, &config.shell),
            Action::Workdir(path) => {
                let folder = format!("/{}", resolve(&workdir, &words.one(path)?).display());
                return Ok(Some(Work::MakeWorkdir(config.workdir.insert(folder).as_str().into())));
            }
            Action::Run(program) => {
                let proxies = self.build.arguments.iter().filter(|(name, _)| is_proxy_setting(name));
                let arguments =
                    proxies.chain(&self.declared).filter(|(name, _)| !config.env.contains_key(*name));
                let env = arguments.map(|(name, value)| (name.into(), value.into())).collect();
                return Ok(Some(Work::Run { argv: command_line(program, &config.shell), env, workdir }));
            }
            Action::Copy { sources, destination, owner, mode } => {
                let sources =
                    sources.iter().map(|source| words.one(source)).collect::<Result<Vec<_>, _>>()?;
                let destination = words.one(destination)?;
                let expand = |text: &String| words.one(text);
                return Ok(Some(Work::Copy(Copy {
                    selection: select(self.files, &sources)?,
                    names_folder: matches!(destination.rsplit('/').next(), Some("" | "." | "..")),
                    several: sources.len() > 1,
                    destination: Path::new("/").join(resolve(&workdir, &destination)),
                    owner: owner.as_ref().map(expand).transpose()?.or(recipe_user),
                    mode: mode.as_ref().map(expand).transpose()?.map(parse_mode).transpose()?,
                })));
            }
        }
        Ok(None)
    }
}
