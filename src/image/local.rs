//! The `image` commands, on the data folder itself.

use std::path::Path;

use anyhow::{Context, Result};
use arenite_engine::build::{Build, USUAL_BUILD_TIMEOUT};
use arenite_engine::images::{Image, Images, Listener, Stored};
use arenite_engine::managed::{Backends, Engine, Foundation};
use arenite_engine::network::Policy;
use arenite_engine::{Backend, DataDir, Limits, Reserve, Scratch};
use arenite_server::convert::{image_to_api, progress_to_api};

use super::progress::Display;
use super::{BuildOptions, Command};
use crate::client::each::print_outcome;
use crate::network::Reach;
use crate::options::BackendChoice;
use crate::signals::{self, Interrupts};
use crate::streams;

pub fn main(command: Command) -> Result<u8> {
    let data = DataDir::open(&DataDir::locate(None))?;
    let images = Images::new(&data, Reserve::Modest.bytes(data.path())?);
    let outcome = match command {
        Command::Ls(form) => {
            super::list(&images.list()?.into_iter().map(image_to_api).collect::<Vec<_>>(), form)
        }
        Command::Rm { names } => names.iter().try_fold(0, |code, name| {
            Ok(print_outcome(name, images.remove(name).map_err(Into::into))?.max(code))
        }),
        Command::Builds(_) | Command::Cancel { .. } => return super::remote::main(command),
        Command::Share { names } => {
            let chosen = BackendChoice::or_from_environment(None)?.and_then(|choice| choice.0);
            let mut backends = [Backend::Native, Backend::Docker];
            if chosen == Some(Backend::Docker) {
                backends.reverse();
            }
            change_each(&names, async |name| images.share(name, &backends).await)
        }
        Command::Unshare { names } => change_each(&names, async |name| images.unshare(name).await),
        Command::Pull { name, bound } => {
            attend(async |listener| Ok(images.pull(&name, None, bound.bytes(), listener).await?))
        }
        Command::Import { file, name, bound } => attend(async |listener| {
            if file.is_file() || file.is_dir() {
                return images
                    .import(&file, &name, bound.bytes(), listener)
                    .await
                    .with_context(|| format!("cannot import {file:?}"));
            }
            // A pipe can be read only once.
            let mut spool = images.spool(bound.bytes().saturating_mul(4)).await?;
            let copy = move || {
                match file == Path::new("-") {
                    true => std::io::copy(&mut std::io::stdin().lock(), &mut spool),
                    false => std::io::copy(&mut std::fs::File::open(&file)?, &mut spool),
                }
                .map(|_| spool)
            };
            let spool = tokio::task::spawn_blocking(copy).await?.context("cannot read the archive")?;
            images
                .import(spool.path(), &name, bound.bytes(), listener)
                .await
                .context("cannot import the archive")
        }),
        Command::Build(options) => build(&options, &data),
    };
    // Whatever came of it, layers may have been left that nothing needs, by this process or a killed one.
    if let Err(error) = images.collect() {
        streams::say(format_args!("warning: {error}"));
    }
    outcome
}

/// One failure does not stop the rest.
fn change_each(names: &[String], change: impl AsyncFn(&str) -> arenite_engine::Result<Image>) -> Result<u8> {
    let (runtime, mut code) = (tokio::runtime::Runtime::new()?, 0);
    for name in names {
        let outcome = runtime.block_on(change(name));
        code = code.max(print_outcome(name, outcome.map(drop).map_err(Into::into))?);
    }
    Ok(code)
}

fn build(options: &BuildOptions, data: &DataDir) -> Result<u8> {
    let (context, arguments) = options.inputs()?;
    let limits = options.limits.over(Limits::by_default(8 << 30, None, 4096), None);
    let network = options.network.policy(Reach::Public)?;
    crate::network::take_all_descriptors()?;
    let scratch = Scratch::new(data)?;
    // Whoever asks for a stronger boundary gets it here too. The weaker ones cannot build.
    let usual =
        BackendChoice::or_from_environment(None)?.and_then(|choice| choice.0).max(Some(Backend::Native));
    let foundation = Foundation::lay(data, Some(&scratch), Backends { usual, weakest: None }, || {})?;
    attend(async |listener| {
        let (engine, facts) =
            Engine::open(foundation, limits, options.operator.bounds(Policy::PUBLIC), Reserve::Modest)
                .await?;
        facts.warnings.iter().for_each(|warning| streams::say(format_args!("warning: {warning}")));
        let (name, use_cache) = (options.tag.clone(), !options.no_cache);
        let running = engine.builds().start(None, &name, options.timeout.unwrap_or(USUAL_BUILD_TIMEOUT));
        let build = Build { name, arguments, use_cache, network, limits, running };
        let built = engine.build(&build, &context, listener).await;
        engine.close(false).await;
        Ok(built?)
    })
}

/// Shows the work's progress, and prints the image's name. A signal ends the work in good order.
fn attend(work: impl AsyncFnOnce(&Listener) -> Result<Stored>) -> Result<u8> {
    let mut interrupts = Interrupts::divert()?;
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let (listener, mut heard) = tokio::sync::mpsc::channel(64);
    let shown = runtime.spawn(async move {
        let mut display = Display::default();
        while let Some(progress) = heard.recv().await {
            display.show(progress_to_api(progress));
        }
    });
    let outcome = runtime.block_on(async {
        let outcome = interrupts.or(work(&listener)).await;
        drop(listener);
        let _ = shown.await;
        outcome
    });
    // A thread may be stuck on our stdin.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    match outcome {
        Ok(stored) => Ok(streams::print(stored?.image.name).map(|()| 0)?),
        Err(signal) => Ok(signals::exit_code(signal)),
    }
}
