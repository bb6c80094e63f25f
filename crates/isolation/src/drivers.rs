//! The one place that maps a [`Backend`] to its implementation.

use crate::docker::Docker;
use crate::driver::{Driver, Launched};
use crate::gvisor::Gvisor;
use crate::native::Native;
use crate::process::Process;
use crate::{Backend, Error, OwnFiles, OwnImages, Spec};

pub fn driver(backend: Backend) -> &'static dyn Driver {
    match backend {
        Backend::Docker => &Docker,
        Backend::Gvisor => &Gvisor,
        Backend::Native => &Native,
        Backend::Process => &Process,
    }
}

/// Starts a sandbox in `spec.folder`, which must exist and be empty. After a failure, as after the
/// sandbox's end, the caller calls [`crate::clean`].
///
/// The calling process must have one thread.
pub fn launch(spec: &Spec) -> Result<Launched, Error> {
    spec.check()?;
    driver(spec.backend).launch(spec)
}

impl Backend {
    /// `Some` for a back end whose sandboxes' files cannot be read from their areas.
    pub fn own_files(self) -> Option<&'static dyn OwnFiles> {
        driver(self).own_files()
    }

    /// `Some` for a back end that keeps its images itself. The others run those of Arenite's store, if any.
    pub fn own_images(self) -> Option<&'static dyn OwnImages> {
        driver(self).own_images()
    }
}
