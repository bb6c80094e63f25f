//! Other vendors' APIs, so that their SDKs work unchanged. Each dialect only translates.

pub mod concave;
pub mod databricks;
pub mod e2b;
