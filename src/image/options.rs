//! The subcommands of `image`, and their options.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result};
use arenite_builder::images::{self, Reference};
use clap::{Args, Subcommand};

use crate::client::table;
use crate::network::{OperatorOptions, PolicyOptions};
use crate::options::{LimitOptions, SizeLimit, parse_build_timeout};

const EPILOGUE: &str = "Examples:
  arenite image pull python:3.12-slim
  docker save app | arenite image import - app
  arenite image build -t app .";

#[derive(Args)]
#[command(after_help = EPILOGUE)]
pub struct Options {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Fetch an image from its registry, with the login of `docker login`
    #[command(after_help = "Example:\n  arenite image pull debian:12")]
    Pull {
        #[arg(value_name = "REF", value_parser = parse_stored_name)]
        name: Reference,
        #[command(flatten)]
        size_limit: SizeLimit,
    },
    /// Upload an image to a registry, with the login of `docker login`
    #[command(after_help = "Example:\n  arenite image push app ghcr.io/team/app:1.0")]
    Push {
        name: String,
        /// Its name in the registry
        #[arg(value_name = "REF", value_parser = images::parse_new_name)]
        to: Reference,
        #[command(flatten)]
        size_limit: SizeLimit,
    },
    /// Write an image to an OCI archive, which `docker load` takes too
    #[command(after_help = "Example:\n  arenite image save app app.tar")]
    Save {
        name: String,
        /// A file, or - for stdout
        file: PathBuf,
        #[command(flatten)]
        size_limit: SizeLimit,
    },
    /// Store a `docker save` archive, an OCI layout, or a root file system's tar archive
    #[command(after_help = "Example:\n  arenite image import rootfs.tar.gz base")]
    Import {
        /// A file, an OCI layout's folder, or - for stdin
        file: PathBuf,
        #[arg(value_parser = images::parse_new_name)]
        name: Reference,
        #[command(flatten)]
        size_limit: SizeLimit,
    },
    /// Build an image from a Dockerfile
    #[command(
        after_help = "RUN and ADD have a public network unless you say otherwise.\n\nExample:\n  arenite image build -t app ."
    )]
    Build(Box<BuildOptions>),
    /// List the builds that are under way on the server
    #[command(after_help = "Example:\n  arenite image builds --json")]
    Builds(table::Form),
    /// Cancel builds on the server, by their ids or their images' names
    #[command(after_help = "Example:\n  arenite image cancel app")]
    Cancel {
        #[arg(value_name = "BUILD", required = true)]
        builds: Vec<String>,
    },
    /// Let every workspace of the server use images
    #[command(after_help = "Example:\n  arenite image share ghcr.io/team/app:1.0")]
    Share {
        #[arg(value_name = "NAME", required = true)]
        names: Vec<String>,
    },
    /// Keep images to the owner's workspace
    #[command(after_help = "Example:\n  arenite image unshare ghcr.io/team/app:1.0")]
    Unshare {
        #[arg(value_name = "NAME", required = true)]
        names: Vec<String>,
    },
    /// List images
    #[command(visible_alias = "list", after_help = "Example:\n  arenite image ls --json")]
    Ls(table::Form),
    /// Remove images; their layers go once nothing needs them
    #[command(visible_alias = "delete", after_help = "Example:\n  arenite image rm app")]
    Rm {
        #[arg(value_name = "NAME", required = true)]
        names: Vec<String>,
    },
}

#[derive(Args)]
pub struct BuildOptions {
    /// The image's name
    #[arg(short, long, value_name = "NAME", value_parser = images::parse_new_name, required_unless_present_any = ["check", "pack"])]
    pub tag: Option<Reference>,
    /// The Dockerfile [default: DIR/Dockerfile]
    #[arg(short, long)]
    pub file: Option<PathBuf>,
    /// A value for an ARG, or with only a name your own variable
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub build_arg: Vec<OsString>,
    /// The stage that becomes the image [default: the last]
    #[arg(long, value_name = "STAGE")]
    pub target: Option<String>,
    /// A secret for `RUN --mount=type=secret`: id=ID,src=FILE or id=ID,env=VARIABLE
    #[arg(long, value_name = "SPEC")]
    pub secret: Vec<String>,
    /// Only check the Dockerfile and list its steps; pull and run nothing
    #[arg(long)]
    pub check: bool,
    /// Only write the Dockerfile and its files to stdout, as the archive that the HTTP API takes
    #[arg(long, conflicts_with = "check")]
    pub pack: bool,
    /// Have the image's sandboxes import this Python module before each program
    #[arg(long, value_name = "MODULE", value_delimiter = ',')]
    pub preload: Vec<String>,
    /// Run every step anew
    #[arg(long)]
    pub no_cache: bool,
    /// How long the build may take [default: 1h, or the server's --build-timeout]
    #[arg(long, value_name = "DURATION", value_parser = parse_build_timeout)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub network: PolicyOptions,
    #[command(flatten)]
    pub operator: OperatorOptions,
    #[command(flatten)]
    pub limits: LimitOptions,
    /// The folder whose files COPY can take
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
}

fn parse_stored_name(name: &str) -> Result<Reference> {
    images::parse_name(name)?.context("name an image other than host, which is always there")
}
