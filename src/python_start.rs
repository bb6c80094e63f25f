//! The options that say how Python starts.

use anyhow::Result;
use arenite_sandbox::PythonOptions;
use clap::Args;

#[derive(Args)]
pub struct PythonStartOptions {
    /// Import this Python module before the program starts; after the first start, that takes almost no time
    #[arg(long, value_name = "MODULE", value_delimiter = ',')]
    pub preload: Vec<String>,
    /// Start Python afresh each time, and never from a memory file
    #[arg(long)]
    pub cold: bool,
}

impl PythonStartOptions {
    pub fn check(&self) -> Result<PythonOptions> {
        Ok(PythonOptions::new(self.preload.clone(), self.cold)?)
    }
}
