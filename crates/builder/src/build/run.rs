//! The step for a RUN.

use arenite_common::Result;
use arenite_egress::Policy;
use arenite_image::Image;
use arenite_image::dockerfile::{Network, Run};
use arenite_sandbox::{Command, Environment};

use super::run_mounts::{self, Origins, Prepared};
use super::step_sandbox::{Setup, StepSandbox};
use super::steps::Steps;

pub async fn perform(steps: &mut Steps<'_>, base: &Image, run: &Run, origins: &Origins) -> Result<Image> {
    // The steps that prepare a mount are no lines of their own.
    let line = steps.unannounced.take();
    let planned = run_mounts::plan(steps, base, run, origins).await?;
    steps.unannounced = line;

    let Run { argv, script, env, workdir, network, .. } = run;
    let (user, mounts) = (&base.config.user, run_mounts::fingerprint(&planned));
    let key = steps
        .key(base, &format!("run {argv:?} {script:?} {env:?} {workdir:?} {user:?} {network:?} {mounts}"));
    if let Some(cached) = steps.cached(&key, base).await? {
        return Ok(cached);
    }
    if *network == Network::Host {
        steps.warn("--network=host has no effect: the step gets the build's own network".into()).await;
    }
    let Prepared { mounts, env: secrets, caches } = run_mounts::prepare(steps, base, run, planned).await?;
    let setup = Setup {
        config: base.config.clone(),
        sudo: steps.by_recipe,
        network: if *network == Network::None { Policy::default() } else { steps.build.network.clone() },
        mounts,
        ..steps.setup(base)
    };
    let is_bare = setup.is_bare;
    let sandbox = StepSandbox::start(steps.build, base, setup).await?;

    let mut variables = Environment::new();
    if is_bare {
        variables.insert("HOME".into(), sandbox.instance().facts().layout.home.clone().into());
    }
    variables.extend(env.iter().chain(&run.proxies).map(|(name, value)| (name.into(), value.into())));
    variables.extend(secrets);
    let command = Command {
        env: variables,
        inherits_env: !is_bare,
        workdir: Some(workdir.clone()),
        ..Command::new(argv)
    };
    let outcome = sandbox.run("RUN", command, steps.build, steps.progress_sender).await;
    run_mounts::save_caches(steps, &sandbox, caches).await;
    outcome?;
    steps.finish(sandbox, key, base).await
}
