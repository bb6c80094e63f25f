//! Builds an image from a Dockerfile or a recipe. Each step that changes files runs in a sandbox of its own, and a
//! snapshot of that is the next step's image.
//!
//! [`stages`] follows a Dockerfile, and [`recipe_build`] a recipe. Both give each line to a [`stage::StageBuild`],
//! which has [`run`] or [`copy`] do its work. [`steps`] has the cache.

mod context;
mod copy;
mod detached;
mod fetch;
mod job;
mod jobs;
mod log;
mod place;
mod recipe;
mod recipe_build;
mod request;
mod run;
mod run_mounts;
mod running;
mod secrets;
mod select;
mod stage;
mod stages;
mod step_sandbox;
mod steps;
mod tree;
mod uploads;

pub use self::context::{Context, Outline};
pub use self::detached::Instructions;
pub use self::job::{BuildError, BuildState, BuildStatus, Target};
pub use self::jobs::{Builds, DEFAULT_BUILD_TIMEOUT, new_build_id};
pub use self::log::LogLine;
pub use self::recipe::{Base, Recipe, Step};
pub use self::request::{Build, READY_LABEL, START_LABEL, start_command_labels};
pub use self::running::RunningBuild;
pub use self::secrets::Secrets;
pub use self::uploads::{ExpectedUpload, UploadRequest, Uploads};
