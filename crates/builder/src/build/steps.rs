//! What all the steps of one build share: the layers that it holds, the cache, and its progress.

use std::collections::BTreeSet;

use arenite_catalog::{Growth, IfTaken, NewImage, Reservation, Shelf};
use arenite_common::{Error, Result, on_disk};
use arenite_image::contents::Contents;
use arenite_image::store::Staging;
use arenite_image::{Config, Image, digest};
use arenite_isolation::Ability;
use arenite_sandbox::warm::options::PRELOAD_VARIABLE;

use super::request::Build;
use super::step_sandbox::{Setup, StepSandbox};
use crate::images::{CollectOnDrop, Progress, ProgressSender, parse_name};

pub struct Steps<'a> {
    pub build: &'a Build,
    /// The build's context.
    pub files: &'a Contents,
    pub progress_sender: &'a ProgressSender,
    /// Whether steps have `sudo` and start in their user's home, as in a recipe.
    pub by_recipe: bool,
    pub use_cache: bool,
    /// The keys of the cache mounts that this build has saved.
    pub saved_caches: BTreeSet<String>,
    /// The line under way, until it is known whether the cache has it.
    pub unannounced: Option<Progress>,
    /// Holds the layers of every stage.
    staging: Staging,
    /// Counts those layers against the quota.
    reservation: Reservation,
    _collect: CollectOnDrop,
    scratch: Option<Image>,
}

/// The same for two images with the same files.
pub fn files_id(image: &Image) -> String {
    Image { config: Config::default(), ..image.clone() }.id()
}

impl<'a> Steps<'a> {
    pub async fn new(
        build: &'a Build,
        files: &'a Contents,
        progress_sender: &'a ProgressSender,
    ) -> Result<Self> {
        build.machine.choose_backend(None)?.require(Ability::StoredImages)?;
        Ok(Self {
            build,
            files,
            progress_sender,
            by_recipe: false,
            use_cache: build.use_cache,
            saved_caches: BTreeSet::new(),
            unannounced: None,
            staging: build.images.stage().await?,
            reservation: build.images.new_reservation(),
            _collect: build.images.collect_on_drop(),
            scratch: None,
        })
    }

    pub fn begin(&mut self, number: usize, of: usize, text: &str) {
        self.build.running.set_step(text);
        self.unannounced = Some(Progress::Step { number, of, text: text.into(), cached: false });
    }

    /// Shows the line under way, unless that has been done.
    pub async fn announce(&mut self, cached: bool) {
        if let Some(Progress::Step { number, of, text, .. }) = self.unannounced.take() {
            let _ = self.progress_sender.send(Progress::Step { number, of, text, cached }).await;
        }
    }

    pub async fn warn(&self, warning: String) {
        let _ = self.progress_sender.send(Progress::Warning(warning)).await;
    }

    /// The usual set-up for a step on this image. What is in `host` is Arenite's own anyway.
    pub fn setup(&self, image: &Image) -> Setup {
        Setup { is_bare: !self.by_recipe && !image.on_host, ..Setup::default() }
    }

    pub async fn scratch(&mut self) -> Result<Image> {
        if let Some(scratch) = &self.scratch {
            return Ok(scratch.clone());
        }
        let scratch = self.build.images.scratch(&mut self.staging).await?;
        self.hold(&scratch).await?;
        Ok(self.scratch.insert(scratch).clone())
    }

    /// The image or snapshot of that name, pulled if need be.
    pub async fn image_named(&mut self, name: &str) -> Result<Image> {
        let image = match parse_name(name)? {
            None => Image::host(),
            Some(_) if name == "scratch" => return self.scratch().await,
            Some(reference) => self.build.images.ensure(&reference, self.progress_sender).await?,
        };
        self.hold(&image).await?;
        self.build.images.check_has_no_project(&image)?;
        Ok(image)
    }

    /// Keeps the image's layers until the build ends.
    pub async fn hold(&mut self, image: &Image) -> Result<()> {
        if self.try_to_hold(image).await? {
            return Ok(());
        }
        Err(Error::invalid(format!("the image {:?} has just been removed; build again", image.name)))
    }

    async fn try_to_hold(&mut self, image: &Image) -> Result<bool> {
        if !on_disk(|| self.staging.claim(&image.layers))? {
            return Ok(false);
        }
        self.build.images.reserve(&self.reservation, Growth::of_layers(&image.layers)).await?;
        Ok(true)
    }

    /// `work` is the same for all work that would give the same layer on the same files.
    pub fn key(&self, base: &Image, work: &str) -> String {
        digest::of(format!("{} {} {work}", files_id(base), self.by_recipe).as_bytes())
    }

    /// `base` with the layers that are stored under `key`. What a step makes may be a secret, so each workspace
    /// has a cache of its own.
    pub async fn stored(&mut self, key: &str, base: &Image) -> Result<Option<Image>> {
        let images = &self.build.images;
        match images.catalog.image(&images.workspace, Shelf::BuildSteps, key).await? {
            Some(step) if self.try_to_hold(&step).await? => {
                Ok(Some(Image { layers: step.layers, ..base.clone() }))
            }
            _ => Ok(None),
        }
    }

    /// As [`Self::stored`], if the cache is to be used. Also announces the line.
    pub async fn cached(&mut self, key: &str, base: &Image) -> Result<Option<Image>> {
        let cached = if self.use_cache { self.stored(key, base).await? } else { None };
        self.announce(cached.is_some()).await;
        Ok(cached)
    }

    /// Ends the step. Returns `base` with what it has written, which is also stored under `key`.
    pub async fn finish(&mut self, sandbox: StepSandbox, key: String, base: &Image) -> Result<Image> {
        let (staging, image) = sandbox.snapshot(self.build, base, None).await?;
        drop(sandbox);
        self.hold(&image).await?;
        self.store(key, staging, image).await
    }

    /// Puts an image into the cache. `staging` holds its layers.
    pub async fn store(&self, key: String, staging: Staging, image: Image) -> Result<Image> {
        let images = &self.build.images;
        let step =
            NewImage { shelf: Shelf::BuildSteps, key, image, if_taken: IfTaken::Replace, excused_bytes: 0 };
        images.catalog.put_image(&images.workspace, step, staging).await
    }

    pub async fn publish(self, mut image: Image) -> Result<Image> {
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
}
