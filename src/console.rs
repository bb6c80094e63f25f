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
    let [url, token] = ["ARENITE_URL", "ARENITE_TOKEN"]
        .map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()));
    let (url, token) = match url.zip(token).filter(|_| options.data_dir.is_none()) {
        Some(given) => given,
        None => env::find_server(options.data_dir.as_deref()).map(|address| (address.url, address.token))?,
    };
    // A browser sends no fragment, so the token is in no proxy's log.
    let mut address = reqwest::Url::parse(&format!("{}/console", url.trim_end_matches('/')))?;
    let fragment = address.query_pairs_mut().append_pair("token", &token).finish().query().map(String::from);
    address.set_query(None);
    address.set_fragment(fragment.as_deref());
    Ok(streams::print(address).map(|()| 0)?)
}
