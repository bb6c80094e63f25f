//! Finds and removes what can be made again, and nothing is using.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use arenite_catalog::OwnResources;
use arenite_common::{Context, Result, blocking, off_runtime, on_disk, random_hex};
use arenite_isolation::AGENT_DIGEST;
use arenite_project::packages::{cache_folder, usage as packages};

use crate::folder::{Upkeep, WARM_STARTS, is_locked, name_of};
use crate::in_use::NamesInUse;
use crate::usage::Kind;
use crate::worker::UpkeepWorker;

pub struct PruneOptions {
    /// Whether only to say what would go.
    pub is_dry_run: bool,
    /// What a cache has had no use for in this long goes.
    pub unused_for: Duration,
    /// Beyond this size, the sets of packages that were used longest ago go too.
    pub package_cache_bytes: u64,
    /// The ids from a dry run. Nothing else goes then.
    pub only: Option<HashSet<String>>,
}

impl Default for PruneOptions {
    fn default() -> Self {
        let unused_for = Duration::from_secs(7 * 86_400);
        Self { is_dry_run: false, unused_for, package_cache_bytes: 4 << 30, only: None }
    }
}

pub struct Pruned {
    pub id: String,
    pub kind: Kind,
    pub bytes: u64,
}

struct Pruner<'a> {
    upkeep: &'a Upkeep,
    options: PruneOptions,
    cutoff: SystemTime,
    worker: UpkeepWorker,
    pruned: Vec<Pruned>,
}

impl Upkeep {
    pub async fn prune(&self, options: PruneOptions) -> Result<Vec<Pruned>> {
        let cutoff = SystemTime::now().checked_sub(options.unused_for).unwrap_or(SystemTime::UNIX_EPOCH);
        let worker = UpkeepWorker::start().await?;
        let mut pruner = Pruner { upkeep: self, options, cutoff, worker, pruned: Vec::new() };
        pruner.leftovers().await?;
        pruner.build_cache().await?;
        // The routine collection removes both.
        if !pruner.options.is_dry_run && !pruner.pruned.is_empty() {
            let Self { collector, data, .. } = self.clone();
            off_runtime(move || {
                arenite_sandbox::scratch::sweep(data.path());
                collector.store().sweep().step("remove unfinished layers")?;
                collector.collect()
            })
            .await?;
        }
        let in_use = self.names_in_use().await?;
        pruner.packages(&in_use).await?;
        pruner.warm_starts(&in_use).await?;
        pruner.agents().await?;
        pruner.worker.end().await;
        Ok(pruner.pruned)
    }

    /// A stopped sandbox needs its packages too, since they cannot always be installed again. So does saved memory.
    async fn names_in_use(&self) -> Result<NamesInUse> {
        let mut names = blocking(NamesInUse::of_processes).await?;
        let mut add_packages = |resources: &OwnResources| {
            if let Some(installed) = &resources.installed {
                names.add_all_in(name_of(&installed.folder).as_bytes());
            }
        };
        for catalog in [&self.catalog].into_iter().chain(self.catalog.lasting()) {
            for record in catalog.sandboxes().await? {
                add_packages(&record.settings.resources);
            }
            for workspace in catalog.workspace_names().await? {
                for settings in catalog.snapshots(&workspace).await?.into_iter().filter_map(|it| it.settings)
                {
                    add_packages(&settings.resources);
                }
            }
        }
        Ok(names)
    }
}

impl Pruner<'_> {
    fn is_wanted(&self, id: &str) -> bool {
        self.options.only.as_ref().is_none_or(|only| only.contains(id))
    }

    /// Lists it, if it is wanted. Returns whether to remove it now.
    fn choose(&mut self, kind: Kind, name: Option<&str>, bytes: u64) -> bool {
        let id = id_of(kind, name);
        if !self.is_wanted(&id) {
            return false;
        }
        self.pruned.push(Pruned { id, kind, bytes });
        !self.options.is_dry_run
    }

    async fn leftovers(&mut self) -> Result<()> {
        let collector = self.upkeep.collector.clone();
        let layers = off_runtime(move || collector.unused_layers()).await?;
        let mut abandoned = self.upkeep.temporary_folders()?;
        abandoned.retain(|folder| !is_locked(folder));
        for (kind, paths) in [(Kind::UnusedLayers, layers), (Kind::Temporary, abandoned)] {
            if !paths.is_empty() {
                let bytes = self.worker.total(&paths).await?;
                self.choose(kind, None, bytes);
            }
        }
        Ok(())
    }

    async fn build_cache(&mut self) -> Result<()> {
        let catalog = &self.upkeep.catalog;
        for workspace in catalog.workspace_names().await? {
            if self.is_wanted(&id_of(Kind::BuildCache, Some(&workspace)))
                && let Some(bytes) =
                    catalog.prune_build_cache(&workspace, self.cutoff, self.options.is_dry_run).await?
            {
                self.choose(Kind::BuildCache, Some(&workspace), bytes);
            }
        }
        Ok(())
    }

    async fn packages(&mut self, in_use: &NamesInUse) -> Result<()> {
        let mut sets = Vec::new();
        for folder in on_disk(|| arenite_image::store::entries(&cache_folder(&self.upkeep.data)))? {
            if folder.is_dir()
                && let Ok(last_use) = packages::last_use(&folder)
            {
                let bytes = self.worker.total(std::slice::from_ref(&folder)).await?;
                sets.push((last_use, folder, bytes));
            }
        }
        sets.sort_by_key(|(last_use, ..)| Reverse(*last_use));
        let mut total: u64 = sets.iter().map(|(.., bytes)| bytes).sum();
        while let Some((last_use, folder, bytes)) = sets.pop() {
            let is_unfinished = folder.extension().is_some();
            let is_due = last_use <= self.cutoff || total > self.options.package_cache_bytes || is_unfinished;
            if !is_due || in_use.has(name_of(&folder)) {
                continue;
            }
            let Some(_locks) = packages::lock_out(&folder) else { continue };
            // A create has taken it since `in_use` was found.
            if packages::last_use(&folder).is_ok_and(|latest| latest != last_use) {
                continue;
            }
            total -= bytes;
            if self.choose(Kind::Packages, Some(name_of(&folder)), bytes) {
                remove_folder(&folder)?;
            }
        }
        Ok(())
    }

    async fn warm_starts(&mut self, in_use: &NamesInUse) -> Result<()> {
        for folder in self.upkeep.list(WARM_STARTS)? {
            let Ok(found) = folder.metadata() else { continue };
            let is_due = found.modified().is_ok_and(|last_use| last_use <= self.cutoff);
            if !found.is_dir() || !is_due || in_use.has(name_of(&folder)) {
                continue;
            }
            let bytes = self.worker.total(std::slice::from_ref(&folder)).await?;
            if self.choose(Kind::WarmStarts, Some(name_of(&folder)), bytes) {
                remove_folder(&folder)?;
            }
        }
        Ok(())
    }

    /// Those of other versions, which store theirs again if they are ever run.
    async fn agents(&mut self) -> Result<()> {
        for file in self.upkeep.agents()? {
            let digest = name_of(&file).trim_start_matches("agent-");
            if digest.starts_with(AGENT_DIGEST) || self.worker.is_open(&file).await? {
                continue;
            }
            let bytes = self.worker.total(std::slice::from_ref(&file)).await?;
            if self.choose(Kind::Agents, Some(digest), bytes) {
                on_disk(|| unless_gone(fs::remove_file(&file)))?;
            }
        }
        Ok(())
    }
}

/// It loses its name first, so that nobody finds half of it. That needs no room on the disk.
fn remove_folder(folder: &Path) -> Result<()> {
    on_disk(|| {
        let aside = folder.with_extension(random_hex::<4>());
        unless_gone(fs::rename(folder, &aside))?;
        arenite_isolation::remove_tree(&aside)
    })
}

fn id_of(kind: Kind, name: Option<&str>) -> String {
    match name {
        Some(name) => format!("{}/{name}", kind.name()),
        None => kind.name().into(),
    }
}

fn unless_gone(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
