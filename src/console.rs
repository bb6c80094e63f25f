//! `arenite console`: the address at which a browser signs in.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use crate::{env, streams};

#[derive(Args)]
#[command(
    after_help = "The address holds the token, so treat it as a password.\n\nExample:\n  xdg-open \"$(arenite console)\""
)]
pub struct Options {
    /// The server's data folder [default: ARENITE_URL and ARENITE_TOKEN, else the usual folder]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

pub fn main(options: Options) -> Result<u8> {
    let mut url = std::env::var("ARENITE_URL").unwrap_or_default();
    let mut token = std::env::var("ARENITE_TOKEN").unwrap_or_default();
    if url.is_empty() || token.is_empty() || options.data_dir.is_some() {
        let server = env::find_server(options.data_dir.as_deref())?;
        url = server.url;
        token = server.token;
    }
    // A browser sends no fragment, so the token is in no proxy's log.
    let mut address = reqwest::Url::parse(&format!("{}/console", url.trim_end_matches('/')))?;
    let fragment = address.query_pairs_mut().append_pair("token", &token).finish().query().map(String::from);
    address.set_query(None);
    address.set_fragment(fragment.as_deref());
    streams::print(address)?;
    Ok(0)
}
