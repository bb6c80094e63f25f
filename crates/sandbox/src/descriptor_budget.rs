//! Keeps one workspace from taking all of the server's file descriptors.
//!
//! Nothing is divided in advance. A workspace may take more while it holds less than some multiple of what is
//! still free. So one busy workspace gets most of the descriptors, and some are always left for the next.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use arenite_common::{ErrorKind, Result, lock};

use crate::descriptors::{descriptor_limit, spare_descriptors};

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// A connection to a port in a sandbox, or from a caller who has only that port's address.
    Port,
    /// A sandbox's connection to the outside, with both of its ends.
    Outbound,
    /// A command's output or input, or a file call.
    Call,
    /// A connection from a client with a token.
    Client,
}

impl Purpose {
    /// The multiple of the free descriptors that a workspace may hold. The order lets a workspace whose apps are
    /// flooded still run commands, and one with too many commands still connect to end them.
    fn multiple(self) -> usize {
        match self {
            Self::Port | Self::Outbound => 4,
            Self::Call => 8,
            Self::Client => 12,
        }
    }

    fn descriptors(self) -> usize {
        if self == Self::Outbound { 2 } else { 1 }
    }
}

/// The descriptors that one workspace holds.
pub struct DescriptorBudget {
    workspace: String,
    descriptors: AtomicUsize,
    outbound_connections: AtomicUsize,
}

/// Counts against a workspace until it is dropped.
pub struct DescriptorPermit {
    budget: Arc<DescriptorBudget>,
    purpose: Purpose,
}

impl DescriptorBudget {
    pub fn of(workspace: &str) -> Arc<Self> {
        // The limit is the process's, so the table is too.
        static ALL: Mutex<BTreeMap<String, Arc<DescriptorBudget>>> = Mutex::new(BTreeMap::new());
        let mut all = lock(&ALL);
        let budget = all.entry(workspace.into()).or_insert_with(|| {
            Arc::new(Self {
                workspace: workspace.into(),
                descriptors: 0.into(),
                outbound_connections: 0.into(),
            })
        });
        budget.clone()
    }

    pub fn take(self: &Arc<Self>, purpose: Purpose) -> Result<DescriptorPermit> {
        let held = self.descriptors.fetch_add(purpose.descriptors(), Ordering::Relaxed);
        if purpose == Purpose::Outbound {
            self.outbound_connections.fetch_add(1, Ordering::Relaxed);
        }
        let permit = DescriptorPermit { budget: self.clone(), purpose };
        let limit = descriptor_limit();
        let guaranteed = (limit / 64).max(8);
        if held < guaranteed || held < purpose.multiple() * spare_descriptors() {
            return Ok(permit);
        }
        Err(ErrorKind::Exhausted.error(format!(
            "the workspace {:?} holds {held} of the server's {limit} file descriptors, and the rest are kept for \
             others; close some streams or connections, or start the server with a higher `ulimit -n`",
            self.workspace
        )))
    }

    pub(crate) fn workspace(&self) -> &str {
        &self.workspace
    }

    pub(crate) fn outbound_connections(&self) -> usize {
        self.outbound_connections.load(Ordering::Relaxed)
    }
}

impl Drop for DescriptorPermit {
    fn drop(&mut self) {
        self.budget.descriptors.fetch_sub(self.purpose.descriptors(), Ordering::Relaxed);
        if self.purpose == Purpose::Outbound {
            self.budget.outbound_connections.fetch_sub(1, Ordering::Relaxed);
        }
    }
}
