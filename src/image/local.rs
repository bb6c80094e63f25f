//! The `image` commands, on the data folder itself.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use arenite_builder::build::{Build, Builds, DEFAULT_BUILD_TIMEOUT};
use arenite_builder::images::{Image, Images, ProgressSender, Reference};
use arenite_catalog::Catalog;
use arenite_common::{DataDir, blocking};
use arenite_sandbox::launcher::Launchers;
use arenite_sandbox::network::Policy;
use arenite_sandbox::warm::options::parse_modules;
use arenite_sandbox::{Backend, Backends, HostResources, Limits, Machine, MachineConfig, Reserve, Scratch};
use arenite_server::convert::{image_to_api, progress_to_api};

use super::build_request::BuildRequest;
use super::list;
use super::options::{BuildOptions, Command};
use crate::archive_file::ArchiveFile;
use crate::client::each::print_outcome;
use crate::options::BackendChoice;
use crate::progress::Display;
use crate::signals::{self, Interrupts};
use crate::streams;

pub fn main(command: Command) -> Result<u8> {
    let data = DataDir::open(&DataDir::locate(None))?;
    let images = Images::new(&data, Catalog::for_command(&data), Reserve::Modest.bytes(data.path())?);
    let outcome = match command {
        Command::Ls(form) => {
            let stored = tokio::runtime::Builder::new_current_thread().build()?.block_on(images.list())?;
            list::print(&stored.into_iter().map(image_to_api).collect::<Vec<_>>(), form)
        }
        Command::Rm { names } => change_each(&names, async |name| images.remove(name).await),
        Command::Builds(_) | Command::Cancel { .. } => return super::remote::main(command),
        Command::Share { names } => {
            let chosen = BackendChoice::or_from_environment(None)?.and_then(|choice| choice.0);
            let usual = chosen.unwrap_or(Backend::Native);
            change_each(&names, async |name| images.share(name, usual, &Backend::ALL).await)
        }
        Command::Unshare { names } => change_each(&names, async |name| images.unshare(name).await),
        Command::Pull { name, size_limit } => with_progress(async |progress_sender| {
            Ok(images.pull(&name, None, size_limit.bytes(), progress_sender).await?)
        }),
        Command::Push { name, to, size_limit } => with_progress(async |progress_sender| {
            let image = images.find_to_export(&name).await?;
            Ok(images.push(image, &to, None, size_limit.bytes(), progress_sender).await?)
        }),
        Command::Save { name, file, size_limit } => save(&images, &name, &file, size_limit.bytes()),
        Command::Import { file, name, size_limit } => with_progress(async |progress_sender| {
            import(&images, file, &name, size_limit.bytes(), progress_sender).await
        }),
        Command::Build(options) => build(&options, &images, &data),
    };
    // Whatever came of it, layers may have been left that nothing needs, by this process or a killed one.
    if let Err(error) = images.collector().collect() {
        streams::warn(error);
    }
    outcome
}

async fn import(
    images: &Images,
    file: PathBuf,
    name: &Reference,
    max_bytes: u64,
    progress_sender: &ProgressSender,
) -> Result<Image> {
    if file.is_file() || file.is_dir() {
        return images
            .import(&file, name, max_bytes, progress_sender)
            .await
            .with_context(|| format!("cannot import {file:?}"));
    }
    // A pipe can be read only once.
    let mut spool = images.spool(max_bytes.saturating_mul(4)).await?;
    let source: Box<dyn Read + Send> = if file == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        // Opening a named pipe waits for its writer.
        Box::new(blocking(move || File::open(file)).await.context("cannot read the archive")?)
    };
    spool.append_all(source, |cause| cause).await.context("cannot read the archive")?;
    images.import(spool.path(), name, max_bytes, progress_sender).await.context("cannot import the archive")
}

fn save(images: &Images, name: &str, path: &Path, max_bytes: u64) -> Result<u8> {
    let mut interrupts = Interrupts::divert()?;
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(interrupts.or(async {
        let image = images.find_to_export(name).await?;
        let file = ArchiveFile::create(path).await?;
        let archive = images.save(&image, max_bytes).await?;
        for warning in &archive.warnings {
            streams::warn(warning);
        }
        file.fill(archive.chunks).await
    }));
    // A thread may be stuck on a pipe.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    match outcome {
        Ok(saved) => saved.map(|()| 0),
        Err(signal) => Ok(signals::exit_code(signal)),
    }
}

/// One failure does not stop the rest.
fn change_each<T>(names: &[String], change: impl AsyncFn(&str) -> arenite_common::Result<T>) -> Result<u8> {
    let runtime = tokio::runtime::Runtime::new()?;
    let mut code = 0;
    for name in names {
        let outcome = runtime.block_on(change(name));
        code = code.max(print_outcome(name, outcome.map(drop).map_err(Into::into))?);
    }
    Ok(code)
}

fn build(options: &BuildOptions, images: &Images, data: &DataDir) -> Result<u8> {
    let request = BuildRequest::of(options)?;
    let context = request.read_context()?;
    let BuildRequest { name, arguments, target, secrets, preload, no_cache, timeout, network, .. } = request;
    let preload = parse_modules(&preload.join(","))?;
    let limits = options.limits.over(Limits::by_default(8 << 30, None, 4096), None);
    let network = network.unwrap_or(Policy::PUBLIC);
    crate::network::raise_open_file_limit()?;
    let scratch = Scratch::new(data)?;
    // Whoever asks for a stronger boundary gets it here too. The weaker ones cannot build.
    let usual =
        BackendChoice::or_from_environment(None)?.and_then(|choice| choice.0).max(Some(Backend::Native));
    arenite_sandbox::make_room_for_cgroups();
    let launchers =
        Launchers::start(scratch.lock(), Some(&scratch)).context("cannot start a launcher process")?;
    let config = MachineConfig {
        data: DataDir::open(scratch.path())?,
        images: data.images(),
        backends: Backends { usual, weakest: None },
        network: options.operator.bounds(Policy::PUBLIC),
        disk_reserve: Reserve::Modest,
        memory_reserve: None,
        limits,
        resources: HostResources::default(),
    };
    with_progress(async |progress_sender| {
        let (machine, facts) = Machine::start(launchers, config).await?;
        for warning in &facts.warnings {
            streams::warn(warning);
        }
        let timeout = timeout.unwrap_or(DEFAULT_BUILD_TIMEOUT);
        let running = Builds::new(timeout).start(&name, timeout);
        let usual = Build::new(machine, images.clone(), name, limits, running);
        let build = Build { arguments, target, secrets, preload, use_cache: !no_cache, network, ..usual };
        Ok(build.run_dockerfile(&context, progress_sender).await?)
    })
}

/// Shows the work's progress, and prints the image's name. A signal ends the work in good order.
fn with_progress(work: impl AsyncFnOnce(&ProgressSender) -> Result<Image>) -> Result<u8> {
    let mut interrupts = Interrupts::divert()?;
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let (progress_sender, mut updates) = tokio::sync::mpsc::channel(64);
    let shown = runtime.spawn(async move {
        let mut display = Display::default();
        while let Some(progress) = updates.recv().await {
            display.show(progress_to_api(progress));
        }
    });
    let outcome = runtime.block_on(async {
        let outcome = interrupts.or(work(&progress_sender)).await;
        drop(progress_sender);
        let _ = shown.await;
        outcome
    });
    // A thread may be stuck on our stdin.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    match outcome {
        Ok(image) => {
            streams::print(image?.name)?;
            Ok(0)
        }
        Err(signal) => Ok(signals::exit_code(signal)),
    }
}
