//! Builds an image from a Dockerfile or a recipe. Each step that changes files runs in a sandbox of its own, and a
//! snapshot of that is the next step's image.

mod context;
mod recipe;
mod running;
mod step;

use std::collections::BTreeMap;
use std::path::Path;

use arenite_common::{Error, Result};
use arenite_egress::Policy;
use arenite_image::{ARCHITECTURE, Layer, USUAL_PATH, archive};
use arenite_image::contents::Contents;
use arenite_image::dockerfile::{Action, Dockerfile, Line, Program, Words, select};
use arenite_image::store::{IfTaken, Staging};
use arenite_isolation::Limits;
use arenite_node::Node;

use crate::images::{Claim, CollectOnDrop, Growth, Image, Listener, Progress, Reference, on_disk, parse_name};
use self::step::{Copy, Work};
pub use self::context::Context;
pub use self::recipe::{Recipe, Step};
pub use self::running::{BuildStatus, Builds, RunningBuild, USUAL_BUILD_TIMEOUT};

pub struct Build {
    pub name: Reference,
    pub arguments: BTreeMap<String, String>,
    pub use_cache: bool,
    pub network: Policy,
    pub limits: Limits,
    /// Its place among the workspace's builds.
    pub running: RunningBuild,
}

struct Builder<'a> {
    engine: &'a Node,
    build: &'a Build,
    files: &'a Contents,
    listener: &'a Listener,
    escape: char,
    /// Whether it follows a [`Recipe`]'s ways.
    by_recipe: bool,
    use_cache: bool,
    /// Holds the layers of `image`.
    staging: Staging,
    /// Counts those layers against the quota.
    claim: Claim,
    _collect: CollectOnDrop,
    /// `None` before FROM.
    image: Option<Image>,
    /// What ARG has declared before FROM, and in the part that is being read.
    global: BTreeMap<String, String>,
    declared: BTreeMap<String, String>,
    unused: BTreeMap<String, String>,
}

impl Node {
    pub async fn build(&self, build: &Build, context: &Context, listener: &Listener) -> Result<Stored> {
        build.running.supervise(self.follow_dockerfile(build, context, listener)).await?
    }

    async fn follow_dockerfile(
        &self,
        build: &Build,
        context: &Context,
        listener: &Listener,
    ) -> Result<Stored> {
        let Dockerfile { lines, escape } = context.dockerfile()?;
        let mut builder = Builder { escape, ..Builder::new(self, build, &context.files, listener).await? };
        for (line, number) in lines.iter().zip(1..) {
            let announce =
                |cached| Progress::Step { number, of: lines.len(), text: line.text.clone(), cached };
            let done = builder.perform(line, announce).await;
            done.map_err(|error| {
                error.kind.error(format!("line {} of the Dockerfile: {error}", line.number))
            })?;
        }
        for name in builder.unused.keys().filter(|name| !is_proxy_setting(name)) {
            let _ = listener.send(Progress::Note(format!("no ARG takes the build argument {name:?}"))).await;
        }
        builder.publish()
    }

    /// A failure comes with the number of its step, where the first is 1. The caller
    /// [supervises](RunningBuild::supervise) this.
    pub async fn cook(
        &self,
        build: &Build,
        recipe: Recipe,
        listener: &Listener,
    ) -> Result<Stored, (usize, Error)> {
        let at_first = |error| (0, error);
        let (lines, files) = tokio::task::block_in_place(|| recipe.translate()).map_err(at_first)?;
        let mut builder = Builder {
            by_recipe: true,
            ..Builder::new(self, build, &files, listener).await.map_err(at_first)?
        };
        let of = recipe.steps.len();
        builder.lie_on(recipe.base).map_err(at_first)?;
        builder.declared.clear();
        for (line, own_user) in &lines {
            builder.use_cache &= recipe.fresh_from.is_none_or(|first| line.number <= first);
            let announce =
                |cached| Progress::Step { number: line.number, of, text: line.text.clone(), cached };
            let usual =
                own_user.clone().map(|user| builder.swap_user(Some(user)).unwrap_or(recipe::USER.into()));
            builder
                .perform(line, announce)
                .await
                .map_err(|error| (line.number, error.kind.error(format!("{:.200}: {error}", line.text))))?;
            usual.map(|user| builder.swap_user(Some(user)));
        }
        builder.image.iter_mut().for_each(|image| image.config.labels.extend(recipe.labels.clone()));
        builder.publish().map_err(at_first)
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

impl<'a> Builder<'a> {
    async fn new(
        engine: &'a Node,
        build: &'a Build,
        files: &'a Contents,
        listener: &'a Listener,
    ) -> Result<Self> {
        engine.choose_backend(None)?.require(arenite_isolation::Ability::StoredImages)?;
        Ok(Self {
            engine,
            build,
            files,
            listener,
            escape: '\\',
            by_recipe: false,
            use_cache: build.use_cache,
            staging: engine.images().stage().await?,
            claim: Claim::default(),
            _collect: engine.images().collect_on_drop(),
            image: None,
            global: BTreeMap::new(),
            declared: platform_arguments(),
            unused: build.arguments.clone(),
        })
    }

    fn publish(self) -> Result<Stored> {
        let image = self.image.ok_or_else(|| Error::invalid("the Dockerfile has no FROM"))?;
        let image = Image {
            on_host: image.on_host,
            callers_id: image.callers_id,
            ..Image::new(&self.build.name.written, image.layers, image.config)
        };
        self.engine.images().publish(self.staging, image, &self.build.name)
    }

    fn swap_user(&mut self, user: Option<String>) -> Option<String> {
        std::mem::replace(&mut self.image.as_mut()?.config.user, user)
    }

    fn variables(&self) -> BTreeMap<String, String> {
        let path = match &self.image {
            Some(image) if image.on_host => {
                arenite_image::search_path().iter().map(|it| it.display().to_string()).collect()
            }
            _ => USUAL_PATH.map(String::from).to_vec(),
        };
        let own = self.image.iter().flat_map(|image| image.config.env.clone());
        [("PATH".into(), path.join(":"))].into_iter().chain(self.declared.clone()).chain(own).collect()
    }

    async fn perform(&mut self, line: &Line, announce: impl Fn(bool) -> Progress) -> Result<()> {
        self.build.running.reach(&line.text);
        let variables = self.variables();
        let words = Words { variables: Some(&variables), escape: self.escape };
        let work = self.read(&line.action, &words).map_err(Error::invalid)?;
        let (Some(work), Some(image)) = (work, &mut self.image) else {
            let _ = self.listener.send(announce(false)).await;
            return match &line.action {
                Action::From(name) => self.start_from(&words.one(name).map_err(Error::invalid)?).await,
                _ => Ok(()),
            };
        };
        // What a step makes may be a secret, so each workspace has a cache of its own.
        let (images, key) = (self.engine.images(), format!("{} {}", image.id(), work.fingerprint()?));
        let claim_room = |layers: &[Layer]| images.claim(&self.claim, Growth { layers, ..Growth::default() });
        let earlier = on_disk(|| match images.build_cache().get(&key)?.filter(|_| self.use_cache) {
            Some(Stored { image, .. }) if self.staging.claim(&image.layers)? => Ok(Some(image.layers)),
            _ => Ok(None),
        })?;
        let _ = self.listener.send(announce(earlier.is_some())).await;
        image.layers = match earlier {
            Some(layers) => {
                claim_room(&layers)?;
                layers
            }
            None => {
                let origin = on_disk(|| self.staging.record(image.clone()))?;
                let (holder, made) =
                    work.perform(self.engine, self.build, self.by_recipe, &origin, self.listener).await?;
                claim_room(&made.layers)?;
                on_disk(|| {
                    self.staging.claim(&made.layers)?;
                    holder.publish(made, &images.build_cache(), &key, IfTaken::Replace)
                })?
                .image
                .layers
            }
        };
        Ok(())
    }

    async fn start_from(&mut self, name: &str) -> Result<()> {
        let images = self.engine.images();
        let image = match parse_name(name)? {
            _ if name.is_empty() => return Err(Error::invalid("FROM names no image")),
            None => Image::host(),
            Some(_) if name == "scratch" => images.scratch(&mut self.staging).await?,
            Some(reference) => images.ensure(&reference, self.listener).await?.image,
        };
        self.lie_on(image)
    }

    fn lie_on(&mut self, image: Image) -> Result<()> {
        if !on_disk(|| self.staging.claim(&image.layers))? {
            return Err(Error::invalid(format!(
                "the image {:?} has just been removed; build again",
                image.name
            )));
        }
        self.engine.images().claim(&self.claim, Growth { layers: &image.layers, ..Growth::default() })?;
        (self.image, self.global) = (Some(image), std::mem::take(&mut self.declared));
        Ok(())
    }

    /// Takes in what a line says of the image, and returns what it needs a sandbox for.
    fn read(&mut self, action: &Action, words: &Words<'_>) -> Result<Option<Work<'a>>, String> {
        if let Action::Arg(text) = action {
            for (name, default) in words.assignments(text)? {
                self.unused.remove(&name);
                let value = self
                    .build
                    .arguments
                    .get(&name)
                    .cloned()
                    .or(default)
                    .or_else(|| self.global.get(&name).or(self.declared.get(&name)).cloned());
                self.declared.extend(value.map(|value| (name, value)));
            }
        }
        let Some(Image { config, .. }) = &mut self.image else { return Ok(None) };
        let argv = |program: &Program, shell: &[String]| match program {
            Program::Words(words) => words.clone(),
            Program::ForShell(text) if shell.is_empty() => vec!["/bin/sh".into(), "-c".into(), text.clone()],
            Program::ForShell(text) => [shell, std::slice::from_ref(text)].concat(),
        };
        let at_home = config.user.clone().filter(|_| self.by_recipe);
        let home = at_home.as_deref().map(recipe::home_of);
        let here = Path::new("/").join(config.workdir.as_ref().map(Into::into).or(home).unwrap_or_default());
        // As on Linux, the root is its own parent.
        let absolute = |path: &str| {
            here.join(path).iter().fold(std::path::PathBuf::new(), |reached, name| {
                archive::follow(&reached, name.as_ref()).unwrap_or_default()
            })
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
            Action::Cmd(program) => config.cmd = argv(program, &config.shell),
            Action::Workdir(path) => {
                let folder = format!("/{}", absolute(&words.one(path)?).display());
                return Ok(Some(Work::MakeWorkdir(config.workdir.insert(folder).as_str().into())));
            }
            Action::Run(program) => {
                let proxies = self.build.arguments.iter().filter(|(name, _)| is_proxy_setting(name));
                let arguments =
                    proxies.chain(&self.declared).filter(|(name, _)| !config.env.contains_key(*name));
                let env = arguments.map(|(name, value)| (name.into(), value.into())).collect();
                return Ok(Some(Work::Run { argv: argv(program, &config.shell), env, workdir: here }));
            }
            Action::Copy { sources, destination, owner, mode } => {
                let sources =
                    sources.iter().map(|source| words.one(source)).collect::<Result<Vec<_>, _>>()?;
                let (destination, expand) = (words.one(destination)?, |text: &String| words.one(text));
                let octal = |text: String| {
                    u32::from_str_radix(&text, 8)
                        .ok()
                        .filter(|mode| *mode <= 0o7777)
                        .ok_or(format!("--chmod={text} is not supported; write it in octal, as in 755"))
                };
                return Ok(Some(Work::Copy(Copy {
                    selection: select(self.files, &sources)?,
                    names_folder: matches!(destination.rsplit('/').next(), Some("" | "." | "..")),
                    several: sources.len() > 1,
                    destination: Path::new("/").join(absolute(&destination)),
                    owner: owner.as_ref().map(expand).transpose()?.or(at_home),
                    mode: mode.as_ref().map(expand).transpose()?.map(octal).transpose()?,
                })));
            }
        }
        Ok(None)
    }
}
