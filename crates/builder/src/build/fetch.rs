//! Gets the sources of an ADD that lie on the network. Both kinds obey the build's network policy.

use std::net::SocketAddr;
use std::sync::Arc;

use arenite_common::{Error, Result, on_disk};
use arenite_egress::{Gateway, Policy};
use arenite_image::archive::Extent;
use arenite_image::dockerfile::{Content, GitSource, Node};
use arenite_image::download::{self, Download};
use arenite_image::oci::Firewall;
use arenite_image::{Image, digest};
use arenite_sandbox::Command;

use super::request::Build;
use super::select::Item;
use super::step_sandbox::{Setup, StepSandbox};
use super::steps::Steps;
use crate::images::{DEFAULT_MAX_BYTES, Spool};

/// In the image that [`clone`] makes.
pub const CHECKOUT: &str = "/var/checkout";
pub const COMMIT_FILE: &str = "/var/commit";

/// Takes the remote, the reference, the commit that it must be, and whether to keep `.git`.
const CLONE: &str = r#"command -v git > /dev/null || { echo "ADD of a repository needs git on this machine"; exit 127; }
    export GIT_TERMINAL_PROMPT=0
    git -c init.defaultBranch=main init -q /var/checkout; cd /var/checkout
    git remote add -- origin "$1"
    git fetch -q --depth=1 --no-tags -- origin "$2" || git fetch -q --no-tags -- origin "$2"
    git -c advice.detachedHead=false checkout -q FETCH_HEAD
    git rev-parse HEAD > /var/commit
    case "$(cat /var/commit) $(git rev-parse FETCH_HEAD)" in "$3"* | *" $3"*) ;;
        *) echo "its commit is $(cat /var/commit), and --checksum says $3"; exit 1; esac
    git submodule -q update --init --recursive --depth=1
    if [ "$4" = true ]; then
        # A submodule with a relative URL has the login too.
        find .git -type f -name config -exec sed -i '/url = /s|//[^/]*@|//|' {} +
        find .git -type f \( -name FETCH_HEAD -o -path '*/logs/HEAD' -o -path '*/logs/refs/*' \) -delete
    else find . -name .git -prune -exec rm -rf {} +; fi"#;

struct BuildPolicy {
    gateway: Arc<Gateway>,
    policy: Policy,
}

impl Firewall for BuildPolicy {
    fn check_name(&self, name: &str, port: u16) -> Result<(), String> {
        self.gateway.check_name_for(&self.policy, name, port)
    }

    fn check_address(&self, address: SocketAddr, name: Option<&str>) -> Result<(), String> {
        self.gateway.check_address_for(&self.policy, address, name)
    }
}

/// The item's file lies in the spool.
pub async fn download(build: &Build, url: &str, checksum: Option<&str>) -> Result<(Item, Spool)> {
    let name = on_disk(|| download::file_name(url))?;
    let failed = |cause| Error::of_file(format_args!("download {name:?}"), &cause);
    let firewall = BuildPolicy { gateway: build.machine.gateway.clone(), policy: build.network.clone() };
    let mut download = Download::start(url, Arc::new(firewall)).await.map_err(failed)?;
    let mut spool = build.images.spool(DEFAULT_MAX_BYTES).await?;
    let mut hasher = digest::Hasher::default();
    while let Some(chunk) = download.next_chunk().await.map_err(failed)? {
        hasher.add(chunk.as_ref());
        spool.append(chunk.as_ref()).await?;
    }
    let found = format!("sha256:{}", hasher.finish());
    if let Some(expected) = checksum.filter(|expected| *expected != found) {
        return Err(Error::invalid(format!(
            "{name:?} has the digest {found}, and --checksum says {expected}"
        )));
    }
    let content = Content::OnHost(on_disk(|| Extent::whole(spool.path()))?);
    Ok((Item::new(name, Node::file(content, 0o600, download.modified())), spool))
}

/// Runs this machine's `git` in a sandbox of the `host` image. Returns that image with the checkout in it.
pub async fn clone(steps: &mut Steps<'_>, source: &GitSource, checksum: Option<&str>) -> Result<Image> {
    let host = Image::host();
    let setup = Setup { network: steps.build.network.clone(), ..Setup::default() };
    let sandbox = StepSandbox::start(steps.build, &host, setup).await?;
    let reference = if source.reference.is_empty() { "HEAD" } else { &source.reference };
    let keep = source.keep_git_dir.to_string();
    let argv =
        ["/bin/sh", "-ec", CLONE, "git", &source.remote, reference, checksum.unwrap_or_default(), &keep];
    sandbox.run("git", Command::new(argv), steps.build, steps.progress_sender).await?;
    let key = steps.key(&host, &format!("clone {source:?}"));
    steps.finish(sandbox, key, &host).await
}
