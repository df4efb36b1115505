//! Results on standard output: aligned text for people, proto3 JSON or CSV for programs.

use std::io::{self, Write};

use chrono::DateTime;
use console::{StyledObject, style};
use icesweep_proto::time::epoch_ms;
use icesweep_runtime::now_ms;
use icesweep_runtime::text::printable;
use pbjson_types::Timestamp;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Csv,
}

/// Rows of text, with or without a heading.
#[derive(Default)]
pub struct Grid {
    rows: Vec<Vec<String>>,
    /// They only grow, so that the pages of a long list line up.
    widths: Vec<usize>,
}

impl Grid {
    pub fn with_heading(names: &[&str]) -> Self {
        Grid { rows: vec![names.iter().map(|name| (*name).to_owned()).collect()], widths: Vec::new() }
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// Adds a label and its value, unless the value is empty.
    pub fn field(&mut self, label: &str, value: impl ToString) {
        let value = value.to_string();
        if !value.is_empty() {
            self.push([label.to_owned(), value]);
        }
    }

    /// Prints the rows that have been added since the last call.
    pub fn flush(&mut self, format: Format) -> io::Result<()> {
        let rows = std::mem::take(&mut self.rows);
        let text = if format == Format::Csv { csv_of(&rows)? } else { self.align(&rows).into_bytes() };
        io::stdout().write_all(&text)
    }

    fn align(&mut self, rows: &[Vec<String>]) -> String {
        let rows: Vec<Vec<String>> = rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
        for row in &rows {
            self.widths.resize(self.widths.len().max(row.len()), 0);
            self.widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.width().max(*width));
        }
        let line = |row: &Vec<String>| {
            let cells = row
                .iter()
                .zip(&self.widths)
                .map(|(cell, width)| format!("{}{}", coloured(cell), " ".repeat(width - cell.width() + 2)));
            format!("{}\n", cells.collect::<String>().trim_end())
        };
        rows.iter().map(line).collect()
    }
}

fn csv_of(rows: &[Vec<String>]) -> io::Result<Vec<u8>> {
    let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
    rows.iter().try_for_each(|row| writer.write_record(row))?;
    writer.into_inner().map_err(csv::IntoInnerError::into_error)
}

impl Format {
    /// Prints `response` as JSON, or else the grids, with an empty line between them.
    pub fn print(self, response: &impl Serialize, grids: impl IntoIterator<Item = Grid>) -> io::Result<()> {
        if self == Format::Json {
            return writeln!(io::stdout(), "{}", serde_json::to_string_pretty(response)?);
        }
        for (index, mut grid) in grids.into_iter().filter(|grid| !grid.rows.is_empty()).enumerate() {
            if index > 0 {
                writeln!(io::stdout())?;
            }
            grid.flush(self)?;
        }
        Ok(())
    }

    pub fn size(self, bytes: i64) -> String {
        if self == Format::Table { bytesize::ByteSize(bytes.unsigned_abs()).to_string() } else { bytes.to_string() }
    }

    /// In UTC, and for people also how long ago.
    pub fn time(self, timestamp: Option<Timestamp>) -> String {
        match timestamp.and_then(|timestamp| DateTime::from_timestamp_millis(epoch_ms(timestamp))) {
            Some(time) if self == Format::Table => format!("{} UTC ({})", time.format("%F %T"), self.when(timestamp)),
            Some(time) => time.format("%FT%TZ").to_string(),
            None => String::new(),
        }
    }

    /// For people, only how long ago or how soon.
    pub fn when(self, timestamp: Option<Timestamp>) -> String {
        match timestamp.filter(|_| self == Format::Table).map(|time| now_ms() - epoch_ms(time)) {
            Some(-999..1_000) => "just now".to_owned(),
            Some(ago @ 0..) => format!("{} ago", roughly(ago)),
            Some(ago) => format!("in {}", roughly(-ago)),
            None if timestamp.is_some() => self.time(timestamp),
            None => String::new(),
        }
    }

    pub fn span(self, start: Option<Timestamp>, end: Option<Timestamp>) -> String {
        match start.zip(end).map(|(start, end)| epoch_ms(end) - epoch_ms(start)) {
            Some(long @ 60_000..) if self == Format::Table => roughly(long),
            Some(millis) => format!("{:.2}s", millis as f64 / 1e3),
            None => String::new(),
        }
    }
}

/// In its two largest units.
fn roughly(millis: i64) -> String {
    match millis / 1_000 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3_600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h {}m", seconds / 3_600, seconds % 3_600 / 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds % 86_400 / 3_600),
    }
}

/// Plain unless standard output is a terminal, and `NO_COLOR` is unset.
fn coloured(cell: &str) -> StyledObject<&str> {
    match cell {
        "SUCCESS" | "SUCCEEDED" => style(cell).green(),
        "FAILED" | "LEASE_LOST" | "STALLED" => style(cell).red(),
        "RUNNING" | "CANCELING" => style(cell).cyan(),
        _ => style(cell),
    }
}

pub fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// A line for the person at the terminal, kept out of the results.
pub fn remark(text: &str) {
    // Nothing is lost if nobody reads it.
    let _ = writeln!(io::stderr(), "{}", printable(text));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_spans_keep_two_units() {
        assert_eq!([59_999, 61_000, 7_380_000, 90_000_000].map(roughly), ["59s", "1m 1s", "2h 3m", "1d 1h"]);
    }

    #[test]
    fn columns_line_up_and_escapes_stay_text() {
        let rows = [vec!["表".to_owned(), "a".to_owned()], vec!["x\n".to_owned(), "b".to_owned()]];
        assert_eq!(Grid::default().align(&rows), "表   a\nx\\n  b\n");
    }
}
