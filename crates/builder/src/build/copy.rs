//! The steps that run no command: COPY, ADD and WORKDIR.

use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use arenite_common::{Error, Result, on_disk};
use arenite_image::archive::{self, Extent};
use arenite_image::dockerfile::{Content, Copy, Node, NodeKind, Source, archives};
use arenite_image::{Image, digest};
use arenite_protocol::Ids;

use super::context::NOT_IN_CONTEXT;
use super::fetch::{self, CHECKOUT, COMMIT_FILE};
use super::place::{self, Placer, find_owner};
use super::select::{Item, Member, Selector, Tally};
use super::step_sandbox::{Setup, StepSandbox};
use super::steps::{Steps, files_id};
use super::tree::{ContextTree, ImageTree, Tree};
use crate::images::{DEFAULT_MAX_BYTES, Spool};

/// The files of some of a step's sources.
#[derive(Default)]
struct Input {
    items: Vec<Item>,
    /// Shows the files, if they lie in an image.
    tree: Option<ImageTree>,
    /// Stands for their content, if they are a repository's.
    commit: Option<String>,
    /// Whether archives among them are to be unpacked.
    unpacks: bool,
    /// Has them, if they were downloaded.
    _download: Option<Spool>,
}

/// Makes a folder, unless it is there. An owner that the image does not know yet counts as root.
pub async fn make_folder(
    steps: &mut Steps<'_>,
    base: &Image,
    folder: &Path,
    owner: &str,
    mode: u32,
) -> Result<Image> {
    let key = steps.key(base, &format!("folder {folder:?} {owner:?} {mode:o}"));
    if let Some(cached) = steps.cached(&key, base).await? {
        return Ok(cached);
    }
    let setup = steps.setup(base);
    let is_bare = setup.is_bare;
    let mut tree = ImageTree::of(StepSandbox::start(steps.build, base, setup).await?).await?;
    let owner = find_owner(&mut tree, owner, is_bare).await.unwrap_or(Ids::ROOT);
    place::make_folders(&mut tree, folder, owner, mode).await?;
    steps.finish(tree.into_sandbox(), key, base).await
}

/// `from` is the image that `copy.from` names.
pub async fn perform(
    steps: &mut Steps<'_>,
    base: &Image,
    copy: &Copy,
    from: Option<&Image>,
) -> Result<Image> {
    let mut work = format!("copy {copy:?} {:?}", from.map(files_id));
    // An image's files and those that a checksum vouches for are read only if the cache lacks the step.
    let mut inputs = None;
    if from.is_none() && copy.checksum.is_none() {
        work += &fingerprint(inputs.insert(gather(steps, copy, from).await?))?;
    }
    let key = steps.key(base, &work);
    if let Some(cached) = steps.cached(&key, base).await? {
        return Ok(cached);
    }
    let inputs = match inputs {
        Some(inputs) => inputs,
        None => gather(steps, copy, from).await?,
    };
    let setup = steps.setup(base);
    let is_bare = setup.is_bare;
    let mut tree = ImageTree::of(StepSandbox::start(steps.build, base, setup).await?).await?;
    let owner = match &copy.owner {
        Some(owner) => Some(find_owner(&mut tree, owner, is_bare).await?),
        None => None,
    };
    let mut placer = Placer::new(&mut tree, copy, owner);
    for mut input in inputs {
        for mut item in input.items {
            let _decompressed = if input.unpacks { open_archive(steps, &mut item).await? } else { None };
            placer.place(&item, input.tree.as_mut().map(|tree| &mut tree.files)).await?;
        }
    }
    steps.finish(tree.into_sandbox(), key, base).await
}

async fn open_image(steps: &Steps<'_>, image: &Image) -> Result<ImageTree> {
    let setup = Setup { is_source: true, ..steps.setup(image) };
    ImageTree::of(StepSandbox::start(steps.build, image, setup).await?).await
}

async fn gather(steps: &mut Steps<'_>, copy: &Copy, from: Option<&Image>) -> Result<Vec<Input>> {
    let mut tally = Tally::default();
    if let Some(image) = from {
        let mut tree = open_image(steps, image).await?;
        let when_missing = format!("is not in {}", copy.from.as_deref().unwrap_or("the image"));
        let mut items = Vec::new();
        for source in &copy.sources {
            items.extend(select(steps, &mut tree, copy, &mut tally, source, &when_missing).await?);
        }
        return Ok(vec![Input { items, tree: Some(tree), ..Input::default() }]);
    }
    let mut inputs = Vec::new();
    for source in &copy.sources {
        inputs.push(match source {
            Source::Url(url) => {
                steps.announce(false).await;
                let (item, spool) = fetch::download(steps.build, url, copy.checksum.as_deref()).await?;
                Input {
                    items: vec![item],
                    unpacks: copy.unpacks_downloads,
                    _download: Some(spool),
                    ..Input::default()
                }
            }
            Source::Git(repository) => {
                steps.announce(false).await;
                let image = fetch::clone(steps, repository, copy.checksum.as_deref()).await?;
                let mut tree = open_image(steps, &image).await?;
                let folder = Source::Path(format!("{CHECKOUT}{}", repository.folder).into());
                let items =
                    select(steps, &mut tree, copy, &mut tally, &folder, "is not in the repository").await?;
                Input {
                    items,
                    commit: Some(tree.text(COMMIT_FILE).await?),
                    tree: Some(tree),
                    ..Input::default()
                }
            }
            _ => {
                let items =
                    select(steps, &mut ContextTree(steps.files), copy, &mut tally, source, NOT_IN_CONTEXT)
                        .await?;
                Input { items, unpacks: copy.unpacks_files, ..Input::default() }
            }
        });
    }
    Ok(inputs)
}

/// For a source that is not on the network.
async fn select(
    steps: &Steps<'_>,
    tree: &mut impl Tree,
    copy: &Copy,
    tally: &mut Tally,
    source: &Source,
    when_missing: &str,
) -> Result<Vec<Item>> {
    let mut selector = Selector { tree, copy, tally, when_missing, has_deep_wildcards: steps.by_recipe };
    match source {
        Source::Pattern(pattern) => match selector.by_pattern(pattern).await? {
            items if items.is_empty() && steps.by_recipe => {
                Err(Error::invalid(format!("nothing in the build's folder fits {pattern}")))
            }
            items => Ok(items),
        },
        Source::Path(path) => Ok(vec![selector.by_path(path).await?]),
        Source::Text { name, text } => {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
            let name = Path::new(name).file_name().unwrap_or_default();
            Ok(vec![Item::new(name, Node::file(Content::Text(text.clone()), 0o644, now))])
        }
        Source::Url(_) | Source::Git(_) => unreachable!("only ADD takes these, and it has no --from"),
    }
}

/// Changes with any file's name, mode or content, but not with its time.
fn fingerprint(inputs: &[Input]) -> Result<String> {
    let mut hasher = digest::Hasher::default();
    for input in inputs {
        hasher.add(format!("source {:?}\n", input.commit).as_bytes());
        if input.commit.is_some() {
            continue;
        }
        for item in &input.items {
            hasher.add(format!("item {}\n", describe(item.name.as_ref(), &item.node)?).as_bytes());
            for Member { path, node, .. } in &item.members {
                hasher.add(format!("{}\n", describe(path, node)?).as_bytes());
            }
        }
    }
    Ok(hasher.finish())
}

fn describe(path: &Path, node: &Node) -> Result<String> {
    let content = match &node.kind {
        NodeKind::File { content: Content::OnHost(extent), .. } => {
            on_disk(|| digest::of_stream(extent.open()?))
                .map_err(|error| error.during(format_args!("read {path:?}")))?
        }
        other => format!("{other:?}"),
    };
    Ok(format!("{path:?} {:o} {content}", node.mode))
}

/// If the item is an archive, gives it the archive's entries as its members. Those may lie in the returned spool.
async fn open_archive(steps: &Steps<'_>, item: &mut Item) -> Result<Option<Spool>> {
    let NodeKind::File { content: Content::OnHost(file), .. } = &item.node.kind else { return Ok(None) };
    let failed = |error: Error| error.during(format_args!("unpack {:?}", item.name));
    if !on_disk(|| archives::is_archive(file)).map_err(failed)? {
        return Ok(None);
    }
    let (mut plain, mut spool) = (file.clone(), None);
    if let (stream, true) = on_disk(|| archives::decompress(file))? {
        let spool = spool.insert(steps.build.images.spool(DEFAULT_MAX_BYTES).await?);
        spool.append_all(stream, archive::damaged).await.map_err(failed)?;
        plain = on_disk(|| Extent::whole(spool.path()))?;
    }
    let nodes = on_disk(|| archives::list(&plain)).map_err(failed)?;
    item.members =
        nodes.into_iter().map(|(path, node)| Member { path, node, is_only_parent: false }).collect();
    item.is_unpacked = true;
    Ok(spool)
}
