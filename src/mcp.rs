//! `arenite mcp`: an MCP server on stdio, with sandboxes that end with it.

use std::path::PathBuf;

use anyhow::Result;
use arenite_builder::build::DEFAULT_BUILD_TIMEOUT;
use arenite_builder::images::Collector;
use arenite_common::DataDir;
use arenite_node::{Node, NodeConfig, ServerDefaults, Startup};
use arenite_sandbox::{Backends, Reserve, Scratch, VolumeFolder};
use arenite_server::mcp::{self, ProjectFiles, Provider};
use clap::Args;

use crate::host_resources::{HostResourceOptions, ProjectOptions};
use crate::log::LogOptions;
use crate::network::{OperatorOptions, PolicyOptions};
use crate::options::{BackendChoice, CellOptions, LimitOptions};
use crate::secret_options::{SecretOptions, policy_with_secrets};
use crate::signals::ShutdownSignals;
use crate::streams;
use crate::volume_mounts::{VolumeOptions, local_mounts};

const EPILOGUE: &str =
    "Sandboxes have no network unless --net, --allow or --secret gives it, and the limits of `arenite serve`.

Examples, as a command and in an MCP client's settings:
  arenite mcp --allow pypi.org,files.pythonhosted.org
  {\"mcpServers\": {\"arenite\": {\"command\": \"arenite\", \"args\": [\"mcp\"]}}}";

#[derive(Args)]
#[command(after_help = EPILOGUE)]
pub struct Options {
    /// Where the images are [default: ARENITE_DATA_DIR, else $XDG_DATA_HOME/arenite]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// auto, native, gvisor, docker or process; auto never takes process here
    #[arg(long, value_parser = BackendChoice::parse)]
    backend: Option<BackendChoice>,
    /// The root file system of the sandboxes, pulled at first use [default: host]
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    #[command(flatten)]
    project: ProjectOptions,
    /// Let the model copy files to this file or folder of the real project; `.` is all of it
    #[arg(long, value_name = "PATH", requires = "project")]
    allow_write: Vec<PathBuf>,
    #[command(flatten)]
    resources: HostResourceOptions,
    #[command(flatten)]
    volumes: VolumeOptions,
    #[command(flatten)]
    limits: LimitOptions,
    #[command(flatten)]
    cells: CellOptions,
    #[command(flatten)]
    network: PolicyOptions,
    #[command(flatten)]
    secrets: SecretOptions,
    #[command(flatten)]
    operator: OperatorOptions,
    #[command(flatten)]
    log: LogOptions,
}

pub fn main(options: Options) -> Result<u8> {
    let limits = options.limits.over(crate::options::server_default_limits(), None);
    arenite_builder::images::parse_name(options.image.as_deref().unwrap_or_default())?;
    let data = DataDir::open(&DataDir::locate(options.data_dir.as_deref()))?;
    let secrets = options.secrets.find(&data, |_| false)?;
    let network = policy_with_secrets(&options.network, &secrets)?;
    if network.is_none() && !options.operator.allow_private.is_empty() && options.resources.with.is_empty() {
        streams::say("warning: there is no network: --allow-private needs --net public or --allow beside it");
    }
    crate::network::raise_open_file_limit()?;
    let scratch = Scratch::new(&data)?;
    let usual = BackendChoice::or_from_environment(options.backend)?.and_then(|choice| choice.0);
    let project = options.project.open(&data)?;
    let mut project_files = None;
    if let Some(project) = project.clone() {
        project_files =
            Some(ProjectFiles::new(project.path.clone(), &options.allow_write, move || project.hidden())?);
    }
    let private = &options.operator.allow_private;
    let volumes = local_mounts(&options.volumes.requests, &data)?;
    let _volume_locks = VolumeFolder::hold_all(&volumes)?;
    let mut defaults = options.resources.for_server(limits, options.image, usual, private, &data)?;
    defaults.resources.volumes = volumes;
    let config = NodeConfig {
        backends: Backends { usual, weakest: None },
        defaults: ServerDefaults { project: project.clone(), ..options.cells.over(defaults)? },
        network: options.operator.bounds(network.clone()),
        disk_reserve: Reserve::Usual,
        memory_reserve: None,
        build_timeout: DEFAULT_BUILD_TIMEOUT,
        events: Default::default(),
    };
    let startup = Startup::begin(&data, Some(&scratch), || {})?;
    let project = project.map(|project| project.path);
    let _log = options.log.start(tracing::Level::WARN);
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let mut shutdown = ShutdownSignals::listen()?;
        let (node, facts) = Node::open(startup, config, None).await?;
        for warning in &facts.warnings {
            streams::warn(warning);
        }
        if !network.is_none() {
            node.check_network(None)?;
        }
        let outcome = tokio::select! {
            served = mcp::on_stdio(Provider { node: node.clone(), network, secrets, project, project_files }) => served,
            _ = shutdown.next() => Ok(()),
        };
        node.close(false).await;
        outcome?;
        Ok(0)
    });
    // A thread may be stuck on stdin.
    runtime.shutdown_timeout(std::time::Duration::from_millis(200));
    drop(scratch);
    let _ = Collector::new(&data).collect();
    outcome
}
