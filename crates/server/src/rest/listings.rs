//! File workers that wait for the next page of a listing. Each has read the folder already, where a new one
//! would read all of it again for every page.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arenite_common::lock;
use arenite_sandbox::Files;

/// Of one workspace. Each is a process in its sandbox.
const MOST_WAITING: usize = 16;

const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Oldest first, each with the token of the page that it waits for.
#[derive(Clone, Default)]
pub struct OpenListings(Arc<Mutex<VecDeque<(String, Files)>>>);

impl OpenListings {
    pub fn take(&self, page_token: &str) -> Option<Files> {
        let mut waiting = lock(&self.0);
        let index = waiting.iter().position(|(token, _)| token == page_token)?;
        waiting.remove(index).map(|(_, files)| files)
    }

    pub fn keep(&self, page_token: String, files: Files) {
        let mut waiting = lock(&self.0);
        if waiting.len() == MOST_WAITING {
            waiting.pop_front();
        }
        waiting.push_back((page_token.clone(), files));
        let listings = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(LONGEST_WAIT).await;
            listings.take(&page_token);
        });
    }
}
