//! `icesweep demo`: writes a messy table, compacts and cleans it with default settings, and shows the record.

pub mod failover;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use icesweep_proto::v1::{Process, SubmitProcessRequest};
use icesweep_sample::{Change, DAY_MS, SampleTable, files_below, now_ms, read_ids};
use icesweep_settings::Action;
use serde::Serialize;

use crate::args::Demo;
use crate::client::Client;
use crate::commands::{process, process_view, watch};
use crate::data_dir::DataDir;
use crate::failure::Usage;
use crate::host::Host;
use crate::output::{Format, Grid, remark};

const DAYS: i64 = 21;
const ROWS_A_DAY: i64 = 2_000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    table: PathBuf,
    before: Measure,
    after: Option<Measure>,
    processes: Vec<Process>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Measure {
    metadata_file: PathBuf,
    snapshots: usize,
    files: usize,
    bytes: u64,
    rows: usize,
    /// Those that a query opens.
    data_files: usize,
}

pub async fn run(demo: Demo, format: Format) -> Result<()> {
    let folder = empty_folder(demo.dir)?;
    let mut table = write_messy_table(&folder.join("warehouse/shop/orders")).await?;
    remark(&format!(
        "wrote an Iceberg table with three weeks of loads, rewrites and failed writes: {}",
        table.folder.display()
    ));
    if demo.failover {
        return failover::run(&folder, &table, format).await;
    }
    let (before, rows_before) = measure(&table).await?;
    let mut outcome = Outcome { table: table.folder.clone(), before, after: None, processes: Vec::new() };
    if demo.no_clean {
        return Ok(format.print(&outcome, [comparison(&outcome, format)])?);
    }

    let record = folder.join("record");
    Host::for_one_command(DataDir::open(Some(record.clone()))?, async |client| {
        for action in [Action::RewriteDataFiles, Action::ExpireSnapshots, Action::CleanOrphanFiles] {
            remark(&format!("running {action} through a coordinator and a worker, over gRPC"));
            outcome.processes.push(clean(client, &table.folder, action).await?);
        }
        Ok(())
    })
    .await?;
    table.adopt_snapshots()?;
    let (after, rows_after) = measure(&table).await?;
    ensure!(rows_after == rows_before, "the table's rows changed");
    outcome.after = Some(after);
    format.print(&outcome, [comparison(&outcome, format), process_view::list(&outcome.processes, format)])?;
    if let Some(last) = outcome.processes.last() {
        remark(&format!("see what went: icesweep --data-dir {} process files {}", record.display(), last.process_id));
    }
    Ok(())
}

fn empty_folder(asked: Option<PathBuf>) -> Result<PathBuf> {
    let Some(folder) = asked else { return Ok(tempfile::Builder::new().prefix("icesweep-demo-").tempdir()?.keep()) };
    std::fs::create_dir_all(&folder).with_context(|| format!("could not make {}", folder.display()))?;
    ensure!(folder.read_dir()?.next().is_none(), Usage(format!("{} is not empty", folder.display())));
    Ok(folder)
}

async fn write_messy_table(folder: &Path) -> Result<SampleTable> {
    let start_ms = now_ms() - DAYS * DAY_MS;
    let mut table = SampleTable::create(folder, start_ms)?;
    for day in 0..DAYS {
        table.clock_ms = start_ms + day * DAY_MS + DAY_MS / 2;
        let loaded = day * ROWS_A_DAY..(day + 1) * ROWS_A_DAY;
        let snapshot = if day % 4 == 3 {
            table.overwrite(0..loaded.end).await?
        } else {
            // The last day's rows come from a stream, in small files.
            let step = if day == DAYS - 1 { ROWS_A_DAY / 40 } else { ROWS_A_DAY };
            let files = loaded.clone().step_by(step as usize).map(|start| table.write_rows(start..start + step));
            table.commit(Change { add: files.collect::<Result<_>>()?, ..Change::default() }).await?
        };
        if day == 1 {
            table.tag("audit", snapshot)?;
        }
        if day % 2 == 0 {
            // A job that died before its commit.
            table.write_rows(loaded)?;
        }
    }
    Ok(table)
}

/// Reads every snapshot in full, and also returns the rows of the current one.
async fn measure(table: &SampleTable) -> Result<(Measure, Vec<i64>)> {
    let (metadata_file, snapshot_ids) = (table.metadata_file()?, table.snapshot_ids()?);
    let mut rows = Vec::new();
    for snapshot_id in &snapshot_ids {
        rows = read_ids(&metadata_file, *snapshot_id).await?;
    }
    let files = files_below(&table.folder)?;
    Ok((
        Measure {
            metadata_file,
            snapshots: snapshot_ids.len(),
            files: files.len(),
            bytes: files.values().sum(),
            rows: rows.len(),
            data_files: snapshot_ids.last().map_or(0, |id| table.content_of(*id).len()),
        },
        rows,
    ))
}

async fn clean(client: &Client, table: &Path, action: Action) -> Result<Process> {
    let request = SubmitProcessRequest {
        table: table.to_string_lossy().into_owned(),
        action: action.to_string(),
        ..Default::default()
    };
    let submitted = client.call(async |api| api.processes().submit_process(request.clone()).await).await?;
    let finished = watch::until_finished(client, submitted.process_id).await?;
    process::succeeded(&finished).map(|()| finished)
}

fn comparison(outcome: &Outcome, format: Format) -> Grid {
    let mut grid = Grid::with_heading(&["", "SNAPSHOTS", "FILES", "SIZE", "ROWS", "FILES A QUERY OPENS", "METADATA"]);
    for (when, measure) in
        [("before", &outcome.before)].into_iter().chain(outcome.after.iter().map(|after| ("after", after)))
    {
        let Measure { metadata_file, snapshots, files, bytes, rows, data_files } = measure;
        let size = format.size(*bytes as i64);
        grid.push([
            when.to_owned(),
            snapshots.to_string(),
            files.to_string(),
            size,
            rows.to_string(),
            data_files.to_string(),
            metadata_file.display().to_string(),
        ]);
    }
    grid
}
