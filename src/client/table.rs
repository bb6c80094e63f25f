//! Listings, as columns or as JSON.

use anyhow::Result;
use serde::Serialize;

use crate::streams;

#[derive(clap::Args)]
pub struct Form {
    /// Print only the names
    #[arg(short, long, conflicts_with = "json")]
    quiet: bool,
    /// Print one JSON list
    #[arg(long)]
    json: bool,
}

impl Form {
    pub fn is_quiet(&self) -> bool {
        self.quiet
    }

    /// The first column is the name.
    pub fn print<T: Serialize, const N: usize>(
        &self,
        items: &[T],
        headings: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Result<u8> {
        if !self.quiet {
            return print(items, self.json, headings, row);
        }
        for item in items {
            streams::print(&row(item)[0])?;
        }
        Ok(0)
    }
}

pub fn print<T: Serialize, const N: usize>(
    items: &[T],
    json: bool,
    headings: [&str; N],
    row: impl Fn(&T) -> [String; N],
) -> Result<u8> {
    if json {
        streams::print(serde_json::to_string(items)?)?;
        return Ok(0);
    }
    let rows: Vec<[String; N]> = [headings.map(String::from)]
        .into_iter()
        .chain(items.iter().map(|item| row(item).map(|cell| streams::printable(&cell))))
        .collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        row.iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:<width$}   "))
            .collect::<String>()
            .trim_end()
            .to_owned()
    };
    streams::print(rows.iter().map(line).collect::<Vec<_>>().join("\n"))?;
    Ok(0)
}

/// How long ago an RFC 3339 time was, in its largest unit.
pub fn age(time: &str) -> String {
    in_largest_unit(seconds_since(time))
}

pub fn time_left(until: &str) -> String {
    in_largest_unit(-seconds_since(until))
}

fn seconds_since(time: &str) -> i64 {
    time.parse().map_or(0, |then: jiff::Timestamp| jiff::Timestamp::now().as_second() - then.as_second())
}

fn in_largest_unit(seconds: i64) -> String {
    let (length, unit) = [(86_400, 'd'), (3600, 'h'), (60, 'm')]
        .into_iter()
        .find(|(length, _)| seconds >= 2 * length)
        .unwrap_or((1, 's'));
    format!("{}{unit}", seconds.max(0) / length)
}
