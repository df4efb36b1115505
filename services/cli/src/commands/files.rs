//! `process files`, printed page by page: a plan can hold millions.

use std::io::{self, Write};

use anyhow::Result;
use icesweep_proto::v1::{ListProcessFilesRequest, ProcessFile};

use crate::client::Client;
use crate::output::{Format, Grid};

pub async fn print(client: &Client, process_id: i64, format: Format) -> Result<()> {
    let mut request = ListProcessFilesRequest { process_id, page_size: 5_000, page_token: String::new() };
    let mut grid = match format {
        Format::Csv => {
            Grid::with_heading(&["path", "size_bytes", "kind", "state", "reason", "note", "partition", "record_count"])
        }
        _ => Grid::with_heading(&["STATE", "SIZE", "REASON", "PATH", "NOTE"]),
    };
    let mut separator = "";
    loop {
        let page = client.call(async |api| api.processes().list_process_files(request.clone()).await).await?;
        if format == Format::Json {
            let mut text = if request.page_token.is_empty() { "{\"files\": [" } else { "" }.to_owned();
            for file in &page.files {
                text += &format!("{}\n  {}", std::mem::replace(&mut separator, ","), serde_json::to_string(file)?);
            }
            text += if page.next_page_token.is_empty() { "\n]}\n" } else { "" };
            io::stdout().write_all(text.as_bytes())?;
        } else {
            page.files.into_iter().for_each(|file| grid.push(cells(file, format)));
            grid.flush(format)?;
        }
        if page.next_page_token.is_empty() {
            return Ok(());
        }
        request.page_token = page.next_page_token;
    }
}

fn cells(file: ProcessFile, format: Format) -> Vec<String> {
    let (kind, state) = (file.kind().as_str_name().to_owned(), file.state().as_str_name().to_owned());
    let size = format.size(file.size_bytes);
    match format {
        Format::Csv => {
            vec![file.path, size, kind, state, file.reason, file.note, file.partition, file.record_count.to_string()]
        }
        _ => vec![state, size, file.reason, file.path, file.note],
    }
}
