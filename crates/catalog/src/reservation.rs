//! Room in a workspace's quota for work that has no record yet: an upload, a pull, or a step of a build.
//!
//! Reservations live in memory, since their work ends with the process.

use std::sync::{Arc, Mutex, Weak};

use arenite_common::lock;
use arenite_image::Layer;

use crate::quota::Holdings;

/// What a change adds to a workspace.
#[derive(Clone, Default)]
pub struct Growth {
    pub holdings: Holdings,
    /// Each counts only if the workspace does not have it yet.
    pub layers: Vec<Layer>,
    /// By how much the disk quota may be passed. An archive does not stand in the way of its own layers.
    pub excused_bytes: u64,
}

impl Growth {
    pub fn of_layers(layers: &[Layer]) -> Self {
        Self { layers: layers.to_vec(), ..Self::default() }
    }

    pub fn of_bytes(disk_bytes: u64) -> Self {
        Self { holdings: Holdings { disk_bytes, ..Holdings::default() }, ..Self::default() }
    }
}

/// Counts against the quota until its last clone is dropped.
#[derive(Clone)]
pub struct Reservation {
    pub(crate) workspace: String,
    reserved: Arc<Mutex<Growth>>,
}

impl Reservation {
    /// Holds nothing yet.
    pub fn new(workspace: &str) -> Self {
        Self { workspace: workspace.into(), reserved: Arc::default() }
    }

    pub fn release_bytes(&self, bytes: u64) {
        let holdings = &mut lock(&self.reserved).holdings;
        holdings.disk_bytes = holdings.disk_bytes.saturating_sub(bytes);
    }
}

/// Those of all workspaces.
#[derive(Default)]
pub(crate) struct Reservations(Vec<(String, Weak<Mutex<Growth>>)>);

impl Reservations {
    pub fn grow(&mut self, reservation: &Reservation, growth: Growth) {
        let mut reserved = lock(&reservation.reserved);
        reserved.holdings = reserved.holdings.plus(growth.holdings);
        for layer in growth.layers {
            if !reserved.layers.contains(&layer) {
                reserved.layers.push(layer);
            }
        }
        let watched = Arc::downgrade(&reservation.reserved);
        self.0.retain(|(_, other)| other.strong_count() > 0 && !other.ptr_eq(&watched));
        self.0.push((reservation.workspace.clone(), watched));
    }

    pub fn sum(&self, workspace: &str) -> Growth {
        let mut sum = Growth::default();
        for (owner, reserved) in &self.0 {
            if owner == workspace
                && let Some(reserved) = reserved.upgrade()
            {
                let reserved = lock(&reserved);
                sum.holdings = sum.holdings.plus(reserved.holdings);
                sum.layers.extend_from_slice(&reserved.layers);
            }
        }
        sum
    }
}
