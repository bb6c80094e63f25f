//! What is stored of an image or a snapshot. This is part of the data format: a new field needs a default.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// The kernel's overlay takes 500.
pub const MOST_LAYERS: usize = 400;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Image {
    /// As its maker wrote it.
    pub name: String,
    /// Whether the layers lie on the `host` image, and not on nothing.
    pub on_host: bool,
    /// Lowest first.
    pub layers: Vec<Layer>,
    pub config: Config,
    /// Without root, the id inside whose files are the caller's. The others' are subordinate ids'.
    pub callers_id: u32,
    pub created: SystemTime,
    /// Of the manifest or index that was pulled.
    pub digest: Option<String>,
    /// For a snapshot: the sandbox that it was taken of, and that sandbox's image.
    pub source: Option<(String, String)>,
    /// For a snapshot: the size of all that the sandbox had written. In older ones, that is the last layer.
    #[serde(default)]
    pub written_bytes: Option<u64>,
    #[serde(default)]
    pub sharing: Sharing,
}

/// Whether other workspaces may use one of the owner's images.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sharing {
    #[default]
    Private,
    /// The owner pulled it with no login.
    Public,
    /// By `image share`.
    Shared,
    /// By `image unshare`. The name stays so when it is pulled again.
    Unshared,
}

impl Sharing {
    pub fn is_shared(self) -> bool {
        matches!(self, Self::Public | Self::Shared)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layer {
    pub id: String,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Config {
    pub env: BTreeMap<String, String>,
    pub workdir: Option<String>,
    /// A name or a number, and perhaps a group after a colon.
    pub user: Option<String>,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    /// What a build gives a command that is written as one string to.
    pub shell: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub exposed_ports: Vec<String>,
    /// Instructions for each build that starts from the image.
    pub on_build: Vec<String>,
    pub stop_signal: Option<String>,
    pub volumes: Vec<String>,
    pub health_check: Option<HealthCheck>,
}

/// In the form that an image's configuration has it. Times are nanoseconds, and 0 means the default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct HealthCheck {
    /// `NONE`, `CMD` and its words, or `CMD-SHELL` and one string.
    pub test: Vec<String>,
    pub interval: u64,
    pub timeout: u64,
    pub start_period: u64,
    pub start_interval: u64,
    pub retries: u32,
}

impl Image {
    pub const HOST: &str = "host";

    pub fn new(name: &str, layers: Vec<Layer>, config: Config) -> Self {
        let (name, created) = (name.into(), SystemTime::now());
        Self {
            name,
            on_host: false,
            layers,
            config,
            callers_id: 0,
            created,
            digest: None,
            source: None,
            written_bytes: None,
            sharing: Sharing::Private,
        }
    }

    /// The `host` image, as something to put layers on.
    pub fn host() -> Self {
        Self { on_host: true, ..Self::new(Self::HOST, Vec::new(), Config::default()) }
    }

    /// Whether it is the `host` image as it is, with nothing of its own.
    pub fn is_host(&self) -> bool {
        self.name == Self::HOST && self.layers.is_empty()
    }

    /// The same for two images with the same layers and settings.
    pub fn id(&self) -> String {
        crate::digest::of(serde_json::json!([self.on_host, self.layers, self.config]).to_string().as_bytes())
    }

    pub fn bytes(&self) -> u64 {
        self.layers.iter().map(|layer| layer.bytes).sum()
    }

    /// What runs when no program is named.
    pub fn command(&self) -> Vec<String> {
        [self.config.entrypoint.as_slice(), &self.config.cmd].concat()
    }
}
