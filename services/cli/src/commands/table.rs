use anyhow::{Result, bail};
use icesweep_proto::time::duration;
use icesweep_proto::v1::*;

use super::FULL_PAGE;
use crate::args::TableCommand;
use crate::client::Client;
use crate::input;
use crate::output::{Format, Grid, joined};

pub async fn run(client: &Client, command: TableCommand, format: Format) -> Result<()> {
    match command {
        TableCommand::List { catalog, search } => {
            list(client, catalog.unwrap_or_default(), search.unwrap_or_default(), format).await
        }
        TableCommand::Show(name) => {
            let request = GetTableRequest { table: input::table(&name.table) };
            let table = client.call(async |api| api.catalogs().get_table(request.clone()).await).await?;
            Ok(format.print(&table, [details(&table, format)])?)
        }
        TableCommand::Verify(name) => {
            let request = VerifyTableRequest { table: input::table(&name.table) };
            print_verification(
                &client.call(async |api| api.catalogs().verify_table(request.clone()).await).await?,
                format,
            )
        }
        TableCommand::Explain { table, settings } => {
            let request = ExplainTableRequest {
                table: input::table(&table.table),
                settings: input::pairs("--set", &settings.set)?,
            };
            print_explanation(
                &client.call(async |api| api.catalogs().explain_table(request.clone()).await).await?,
                format,
            )
        }
    }
}

async fn list(client: &Client, catalog: String, search: String, format: Format) -> Result<()> {
    let mut request = ListTablesRequest { page_size: FULL_PAGE, page_token: String::new(), catalog, search };
    let mut all = ListTablesResponse::default();
    loop {
        let page = client.call(async |api| api.catalogs().list_tables(request.clone()).await).await?;
        all.tables.extend(page.tables);
        if page.next_page_token.is_empty() {
            break;
        }
        request.page_token = page.next_page_token;
    }
    all.tables.sort_by(|a, b| a.name.cmp(&b.name));
    let mut grid = Grid::with_heading(&["TABLE", "FORMAT", "SNAPSHOTS", "SCHEDULED", "PROBLEM"]);
    for table in &all.tables {
        let schedules =
            joined(table.schedules.iter().map(|schedule| format!("{} {}", schedule.action, every(schedule))));
        grid.push([table.name.clone(), version(table), table.snapshot_count.to_string(), schedules, problem(table)]);
    }
    Ok(format.print(&all, [grid])?)
}

fn version(table: &Table) -> String {
    if table.format_version == 0 { String::new() } else { format!("v{}", table.format_version) }
}

fn every(schedule: &Schedule) -> String {
    let when = match schedule.cron.as_str() {
        "" => format!("every {}", icesweep_settings::duration::format(duration(schedule.interval))),
        cron => format!("at \"{cron}\""),
    };
    let window = if schedule.window.is_empty() { String::new() } else { format!(" within {}", schedule.window) };
    let has_zone = !schedule.cron.is_empty() || !schedule.window.is_empty();
    if has_zone { format!("{when}{window} {}", schedule.time_zone) } else { when }
}

fn problem(table: &Table) -> String {
    let worst = table.schedules.iter().max_by_key(|schedule| schedule.consecutive_failures);
    let worst = worst.filter(|worst| table.unhealthy && worst.consecutive_failures > 0);
    let damage = (!table.damage.is_empty()).then(|| format!("damaged: {}", table.damage));
    let failing =
        worst.map(|worst| format!("unhealthy: {} failed {} times in a row", worst.action, worst.consecutive_failures));
    joined(damage.into_iter().chain(failing).chain(Some(table.problem.clone()).filter(|problem| !problem.is_empty())))
}

fn details(table: &Table, format: Format) -> Grid {
    let mut grid = Grid::default();
    grid.field("table", &table.name);
    grid.field("table id", table.table_id);
    grid.field("uuid", &table.uuid);
    grid.field("location", &table.location);
    grid.field("format", version(table));
    grid.field("snapshots", table.snapshot_count);
    grid.field("problem", problem(table));
    grid.field("damaged since", format.time(table.damage_time));
    table.settings.iter().for_each(|(name, value)| grid.field(name, value));
    for schedule in &table.schedules {
        let next = if schedule.resting { "idle until a change or" } else { "next at" };
        grid.field(&schedule.action, format!("{}, {next} {}", every(schedule), format.time(schedule.next_run_time)));
    }
    grid
}

fn print_verification(found: &VerifyTableResponse, format: Format) -> Result<()> {
    let mut totals = Grid::default();
    totals.field("snapshots checked", found.snapshot_count);
    totals.field("files checked", found.file_count);
    totals.field("files damaged", found.damaged_file_count);
    totals.field("snapshots broken", joined(&found.broken_snapshot_ids));
    let mut damage = Grid::with_heading(&["PATH", "PROBLEM", "BREAKS SNAPSHOTS"]);
    for file in &found.damaged_files {
        damage.push([file.path.clone(), file.problem.clone(), joined(&file.snapshot_ids)]);
    }
    let printed = format.print(found, [totals].into_iter().chain((found.damaged_file_count > 0).then_some(damage)));
    if found.damaged_file_count > 0 {
        bail!(
            "the table is damaged: {} of its {} snapshots cannot be read in full",
            found.broken_snapshot_ids.len(),
            found.snapshot_count
        );
    }
    Ok(printed?)
}

fn print_explanation(found: &ExplainTableResponse, format: Format) -> Result<()> {
    let mut shares = Grid::with_heading(&["HELD BY", "FILES", "SIZE", "A CLEANUP WOULD"]);
    for share in &found.shares {
        let holder = format!("{} {}", share.holder, share.name).trim_end().to_owned();
        let fate = if share.reclaimable { "remove them" } else { "keep them" };
        shares.push([holder, share.file_count.to_string(), format.size(share.size_bytes), fate.to_owned()]);
    }
    let mut totals = Grid::default();
    totals.field("total", format.size(found.total_bytes));
    totals.field("reclaimable now", format.size(found.reclaimable_bytes));
    totals.field("note", &found.note);
    Ok(format.print(found, [shares, totals])?)
}
