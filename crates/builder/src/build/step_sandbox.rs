//! The sandbox of one step. It has no name and no record, and is removed when this is dropped.

use arenite_catalog::{Growth, Holdings, Reservation};
use arenite_common::text::Decoder;
use arenite_common::{Error, ErrorKind, Result, sandbox_id};
use arenite_egress::Policy;
use arenite_image::store::Staging;
use arenite_image::{Config, Image};
use arenite_isolation::{BuildStep, Limits, StepMount};
use arenite_protocol::{Event, Scope, Stdio};
use arenite_sandbox::{
    Attached, Command, Folders, Instance, Mode, PendingSnapshot, SandboxSpec, StartKind, Status, Update,
};
use tokio::task::block_in_place;

use super::request::Build;
use crate::images::{Progress, ProgressSender};

struct RemoveOnDrop(Folders);

impl Drop for RemoveOnDrop {
    fn drop(&mut self) {
        // What cannot be removed now goes when the next server starts.
        let _ = block_in_place(|| self.0.remove());
    }
}

/// How a step's sandbox is set up. The default has root, and no network.
#[derive(Default)]
pub struct Setup {
    /// Only its user, working folder and variables count.
    pub config: Config,
    /// Whether the step sees the image with nothing of Arenite's in it.
    pub is_bare: bool,
    pub sudo: bool,
    pub network: Policy,
    pub mounts: Vec<StepMount>,
    /// Whether it only shows its files to another step. It then takes no room in the quota.
    pub is_source: bool,
}

/// The fields are dropped in this order.
pub struct StepSandbox {
    attached: Attached,
    folders: RemoveOnDrop,
    _reservation: Reservation,
}

impl StepSandbox {
    pub async fn start(build: &Build, image: &Image, setup: Setup) -> Result<Self> {
        let (machine, images) = (&build.machine, &build.images);
        machine.disk.check_room()?;
        machine.check_room()?;
        let quota = images.catalog.quota(&images.workspace).await?;
        let mut limits = Limits { disk: build.limits.home_disk, ..build.limits };
        quota.fit(&mut limits);
        let reservation = images.new_reservation();
        let holdings = Holdings {
            sandboxes: 0,
            memory_bytes: limits.memory_bytes.value(),
            disk_bytes: limits.disk.bytes.value(),
        };
        if !setup.is_source {
            images.reserve(&reservation, Growth { holdings, ..Growth::default() }).await?;
        }

        let Setup { config, is_bare, sudo, network, mounts, .. } = setup;
        let user = config.user.clone().unwrap_or("root".into());
        // The lowest layer is Arenite's own, with folders such as /workspace.
        let layers = image.layers.iter().skip(is_bare.into()).cloned().collect();
        let backend = machine.choose_backend(None)?;
        let spec = SandboxSpec {
            image: Some(Image { layers, config, ..image.clone() }),
            user: Some(user),
            sudo,
            network,
            build_step: BuildStep { is_bare, mounts },
            ..SandboxSpec::new(Some(backend), limits)
        };
        let folders = RemoveOnDrop(Folders::of_build_step(machine.data.path(), &sandbox_id()));
        let facts = machine.launch(&spec, &folders.0, Mode::Temporary).await?;
        quota.check_enforced(&images.workspace, facts.unenforced)?;
        let attached = machine.attach(&folders.0, facts, spec.env, &limits, StartKind::First)?;
        let step = Self { attached, folders, _reservation: reservation };
        step.instance().charge_to(&images.workspace);
        if images.workspace == arenite_catalog::DEFAULT_WORKSPACE {
            step.instance().egress().trust_listed_names();
        }
        if !setup.is_source && machine.check_network(backend).is_ok() {
            block_in_place(|| step.instance().set_network(spec.network))?;
        }
        Ok(step)
    }

    pub fn instance(&self) -> &Instance {
        &self.attached.instance
    }

    /// Runs a command to its end, and shows its output. An error calls it `name`.
    pub async fn run(
        &self,
        name: &str,
        command: Command,
        build: &Build,
        progress_sender: &ProgressSender,
    ) -> Result<()> {
        let stdio = Stdio::Pipes { stdin: false, merged: true };
        let mut execution = self.instance().start(Command { stdio, ..command }).await?;
        let (mut decoder, mut mask) = (Decoder::default(), build.secrets.mask());
        let report = async |text: String| {
            if !text.is_empty() {
                let _ = progress_sender.send(Progress::Output(text)).await;
            }
        };
        let verdict = loop {
            let update = execution.next().await?;
            match update.ok_or_else(|| ErrorKind::Interrupted.error("the command has no end"))? {
                Update::Event { event: Event::Output { bytes, .. }, .. } => {
                    report(decoder.add(&mask.add(&bytes))).await
                }
                Update::Event { event: Event::Ended(ending), .. } => break execution.verdict(&ending),
                _ => {}
            }
        };
        report(decoder.add(&mask.finish()) + &decoder.finish()).await;
        let _ =
            self.instance().signal(&execution.id, rustix::process::Signal::KILL.as_raw(), Scope::Tree).await;
        if (verdict.status, verdict.shell_code) == (Status::Completed, 0) {
            return Ok(());
        }
        for refusal in self.instance().refusals().iter().take(10) {
            let warning = format!("refused {}: {}", refusal.destination, refusal.reason);
            let _ = progress_sender.send(Progress::Warning(warning)).await;
        }
        match verdict.remark() {
            Some(remark) => Err(Error::invalid(remark)),
            None => Err(Error::invalid(format!("{name} failed with exit code {}", verdict.shell_code))),
        }
    }

    /// Returns `base` with a layer of what the step has written, and what holds those layers. With the number of a
    /// `mount`, that is what it has written there. The sandbox stays frozen.
    pub async fn snapshot(
        &self,
        build: &Build,
        base: &Image,
        mount: Option<usize>,
    ) -> Result<(Staging, Image)> {
        let (store, facts) = (build.images.store(), self.instance().facts());
        let mut snapshot =
            PendingSnapshot::prepare(store, Some(base), facts, &self.folders.0, &build.machine.disk)?;
        if let Some(number) = mount {
            snapshot = snapshot.of_step_mount(&self.folders.0, number);
        }
        self.instance().set_paused(true).await?;
        snapshot.copy().await?;
        snapshot.finish().await
    }
}

impl Drop for StepSandbox {
    fn drop(&mut self) {
        self.instance().release_network();
    }
}
