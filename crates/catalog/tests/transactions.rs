//! The catalog's own rules, on a real database.

#![cfg(test)]

use std::sync::Arc;
use std::time::SystemTime;

use arenite_catalog::{
    Catalog, DEFAULT_WORKSPACE, Growth, IfTaken, Life, NewImage, Record, Reservation, Settings, Shelf, State,
    layers_in_use,
};
use arenite_common::{DataDir, ErrorKind, Result, sandbox_id};
use arenite_egress::Policy;
use arenite_image::{Image, Layer, Sharing};
use arenite_isolation::{Backend, Limits};
use tempfile::TempDir;
use tokio::task::JoinSet;

const MIB: u64 = 1 << 20;

async fn open() -> (TempDir, Catalog) {
    let folder = tempfile::tempdir().unwrap();
    let catalog = Catalog::for_server(&DataDir::open(folder.path()).unwrap()).await.unwrap();
    catalog.change_quota("red", |_| {}).await.unwrap();
    (folder, catalog)
}

fn record(name: &str) -> Record {
    let settings = Settings {
        volumes: Vec::new(),
        group: None,
        service: None,
        backend: Backend::Native,
        user: "root".into(),
        sudo: false,
        limits: Limits::by_default(64 * MIB, None, 16),
        network: Policy::default(),
        proxy: None,
        secrets: Vec::new(),
        header_rules: Vec::new(),
        env: Default::default(),
        id_variables: Vec::new(),
        resources: Default::default(),
        preload: Vec::new(),
        cold: false,
        life: Life::default(),
        display_name: None,
        tags: Default::default(),
        published: Default::default(),
        notes: Default::default(),
    };
    Record {
        id: sandbox_id(),
        name: name.into(),
        workspace: "red".into(),
        state: State::Running,
        settings,
        image: None,
        created: SystemTime::now(),
        updated: SystemTime::now(),
        facts: None,
        started: None,
        executions: 0,
        error: None,
        memory: None,
        restored_from: None,
        not_carried: Vec::new(),
    }
}

/// Each letter is a layer of 1 MiB.
fn image(layers: &str) -> Image {
    Image::new(
        layers,
        layers.chars().map(|id| Layer { id: id.into(), bytes: MIB }).collect(),
        Default::default(),
    )
}

async fn put(catalog: &Catalog, workspace: &str, shelf: Shelf, image: Image) -> Result<Image> {
    let new = NewImage { shelf, key: image.name.clone(), image, if_taken: IfTaken::Refuse, excused_bytes: 0 };
    catalog.put_image(workspace, new, ()).await
}

/// How many of them the catalog takes when all come at once.
async fn race(catalog: &Catalog, records: impl Iterator<Item = Record>) -> usize {
    let mut adds = JoinSet::new();
    for record in records {
        let catalog = catalog.clone();
        adds.spawn(async move { catalog.add_sandbox(record).await });
    }
    adds.join_all().await.iter().filter(|added| added.is_ok()).count()
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_creates_share_neither_a_name_nor_the_last_of_a_quota() {
    let (_folder, catalog) = open().await;
    assert_eq!(race(&catalog, (0..16).map(|_| record("same"))).await, 1);
    catalog.change_quota("red", |quota| quota.sandboxes = Some(4)).await.unwrap();
    assert_eq!(race(&catalog, (0..16).map(|number| record(&format!("box-{number}")))).await, 3);
    catalog.add_sandbox(Record { workspace: DEFAULT_WORKSPACE.into(), ..record("same") }).await.unwrap();
}

#[tokio::test]
async fn a_stopped_sandbox_holds_no_memory_until_it_starts() {
    let (_folder, catalog) = open().await;
    catalog.change_quota("red", |quota| quota.memory_bytes = Some(100 * MIB)).await.unwrap();
    let (first, second) = (record("first"), record("second"));
    catalog.add_sandbox(first.clone()).await.unwrap();
    assert_eq!(catalog.add_sandbox(second.clone()).await.unwrap_err().kind, ErrorKind::Exhausted);
    catalog.save_sandbox(Record { state: State::Stopped, ..first.clone() }).await.unwrap();
    catalog.add_sandbox(second.clone()).await.unwrap();
    assert_eq!(
        catalog.save_sandbox_within_quota(first.clone()).await.unwrap_err().kind,
        ErrorKind::Exhausted
    );
    catalog.remove_sandbox(second.id).await.unwrap();
    catalog.save_sandbox_within_quota(first).await.unwrap();
}

#[tokio::test]
async fn a_layer_counts_once_a_shared_one_not_at_all_and_the_cache_makes_way() {
    let (_folder, catalog) = open().await;
    let held = async || catalog.holdings("red").await.unwrap().1.disk_bytes / MIB;
    catalog.change_quota("red", |quota| quota.disk_bytes = Some(3 * MIB)).await.unwrap();
    put(&catalog, DEFAULT_WORKSPACE, Shelf::Images, Image { sharing: Sharing::Shared, ..image("s") })
        .await
        .unwrap();
    put(&catalog, "red", Shelf::Images, image("sa")).await.unwrap();
    put(&catalog, "red", Shelf::Snapshots, image("sab")).await.unwrap();
    put(&catalog, "red", Shelf::BuildSteps, image("c")).await.unwrap();
    assert_eq!(held().await, 3);

    let reservation = Reservation::new("red");
    catalog.reserve(&reservation, Growth::of_bytes(MIB)).await.unwrap();
    assert!(catalog.images("red", Shelf::BuildSteps).await.unwrap().is_empty());
    assert_eq!(put(&catalog, "red", Shelf::Images, image("d")).await.unwrap_err().kind, ErrorKind::Exhausted);
    drop(reservation);
    put(&catalog, "red", Shelf::Images, image("d")).await.unwrap();
}

#[tokio::test]
async fn a_layer_is_in_use_until_its_last_record_goes() {
    let (folder, catalog) = open().await;
    let in_use = || layers_in_use(folder.path(), &[]).unwrap().into_iter().collect::<String>();
    let sandbox = Record { image: Some(Arc::new(image("a"))), ..record("box") };
    put(&catalog, "red", Shelf::Snapshots, image("ab")).await.unwrap();
    catalog.add_sandbox(sandbox.clone()).await.unwrap();
    assert_eq!(in_use(), "ab");
    assert!(catalog.remove_image("red", Shelf::Snapshots, "ab").await.unwrap());
    assert_eq!(in_use(), "a");
    catalog.remove_sandbox(sandbox.id).await.unwrap();
    assert_eq!(in_use(), "");
}
