//! Builds an image from a Dockerfile or a recipe. Each step that changes files runs in a sandbox of its own, and a
//! snapshot of that is the next step's image.

mod builder;
mod context;
mod detached;
mod job;
mod jobs;
mod log;
mod recipe;
mod request;
mod running;
mod step;
mod step_sandbox;
mod uploads;

pub use self::context::Context;
pub use self::detached::Instructions;
pub use self::job::{BuildError, BuildState, BuildStatus, Target};
pub use self::jobs::{Builds, DEFAULT_BUILD_TIMEOUT, new_build_id};
pub use self::log::LogLine;
pub use self::recipe::{Base, Recipe, Step};
pub use self::request::{Build, READY_LABEL, START_LABEL, start_command_labels};
pub use self::running::RunningBuild;
pub use self::uploads::{ExpectedUpload, UploadRequest, Uploads};
