//! Builds an image from a Dockerfile or a recipe. Each step that changes files runs in a sandbox of its own, and a
//! snapshot of that is the next step's image.

mod builder;
mod context;
mod recipe;
mod request;
mod running;
mod step;
mod step_sandbox;

pub use self::context::Context;
pub use self::recipe::{READY_LABEL, Recipe, START_LABEL, Step};
pub use self::request::Build;
pub use self::running::{BuildStatus, Builds, RunningBuild, USUAL_BUILD_TIMEOUT};
