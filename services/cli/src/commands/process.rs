use std::time::SystemTime;

use anyhow::{Result, bail};
use icesweep_proto::time::timestamp;
use icesweep_proto::v1::process::Status;
use icesweep_proto::v1::*;
use icesweep_settings::{Patterns, duration, quote};

use super::{FULL_PAGE, batch, files, process_view, watch};
use crate::args::{FollowUp, ProcessCommand, ProcessList, Run, Submission};
use crate::client::Client;
use crate::failure::{NotFound, Usage};
use crate::input;
use crate::output::{Format, remark};

pub async fn submit(client: &Client, run: Run, format: Format) -> Result<()> {
    let request = SubmitProcessRequest {
        table: input::table(&run.table),
        action: run.action,
        settings: input::pairs("--set", &run.settings.set)?,
        dry_run: run.dry_run,
        request_id: request_id(client, &run.submission)?,
    };
    let is_path = request.table.contains('/');
    let is_batch =
        request.action.trim().eq_ignore_ascii_case("all") || (!is_path && Patterns::has_wildcard(&request.table));
    if !is_batch {
        match client.call(async |api| api.processes().submit_process(request.clone()).await).await {
            // It may be a namespace.
            Err(error) if error.is::<NotFound>() && !is_path => {}
            process => return follow(client, process?, &run.submission, format).await,
        }
    }
    batch::follow(client, batch::submit(client, request).await?, !run.submission.no_wait, format).await
}

pub async fn run(client: &Client, command: ProcessCommand, format: Format) -> Result<()> {
    match command {
        ProcessCommand::List(filter) => {
            let page = list(client, filter).await?;
            format.print(&page, [process_view::list(&page.processes, format)])?;
            if format != Format::Json && !page.next_page_token.is_empty() {
                remark(&format!("there are more: add --page-token {}", page.next_page_token));
            }
            Ok(())
        }
        ProcessCommand::Show { id: process_id } => {
            let process =
                client.call(async |api| api.processes().get_process(GetProcessRequest { process_id }).await).await?;
            let grids = [process_view::details, process_view::attempts, process_view::tasks];
            Ok(format.print(&process, grids.map(|grid| grid(&process, format)))?)
        }
        ProcessCommand::Files { id } => files::print(client, id, format).await,
        ProcessCommand::Watch { id } => conclude(&watch::until_finished(client, id).await?, format),
        ProcessCommand::Cancel { id: process_id } => {
            let process = client
                .call(async |api| api.processes().cancel_process(CancelProcessRequest { process_id }).await)
                .await?;
            if !matches!(process.status(), Status::Canceling | Status::Canceled) {
                remark("it had already finished");
            }
            Ok(format.print(&process, [process_view::details(&process, format)])?)
        }
        ProcessCommand::Apply(FollowUp { id, submission }) => {
            let request = ApplyProcessRequest { process_id: id, request_id: request_id(client, &submission)? };
            let process = client.call(async |api| api.processes().apply_process(request.clone()).await).await?;
            follow(client, process, &submission, format).await
        }
        ProcessCommand::Restore(FollowUp { id, submission }) => {
            let request = RestoreProcessRequest { process_id: id, request_id: request_id(client, &submission)? };
            let process = client.call(async |api| api.processes().restore_process(request.clone()).await).await?;
            follow(client, process, &submission, format).await
        }
    }
}

/// Every submission has an id, so that sending it again after a lost reply cannot start a second process.
fn request_id(client: &Client, submission: &Submission) -> Result<String, Usage> {
    if submission.no_wait && client.is_foreground {
        return Err(Usage(
            "--no-wait needs something to run the job: start `icesweep serve`, or give --coordinator".to_owned(),
        ));
    }
    Ok(submission.request_id.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string()))
}

async fn follow(client: &Client, process: Process, submission: &Submission, format: Format) -> Result<()> {
    if submission.no_wait {
        return Ok(format.print(&process, [process_view::details(&process, format)])?);
    }
    conclude(&watch::until_finished(client, process.process_id).await?, format)
}

fn conclude(process: &Process, format: Format) -> Result<()> {
    let printed = format.print(process, [process_view::details(process, format)]);
    succeeded(process)?;
    if process.dry_run && process.summary.contains_key("plan") && format == Format::Table {
        let id = process.process_id;
        remark(&format!(
            "nothing was changed; review with `icesweep process files {id}`, carry out with `icesweep process apply {id}`"
        ));
    }
    Ok(printed?)
}

pub fn succeeded(process: &Process) -> Result<()> {
    match process.status() {
        Status::Success => Ok(()),
        Status::Failed => bail!("process {} failed: {}", process.process_id, process.fail_message),
        other => bail!("process {} ended as {}", process.process_id, other.as_str_name()),
    }
}

async fn list(client: &Client, filter: ProcessList) -> Result<ListProcessesResponse> {
    let start = filter.since.map(|since| SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(since));
    let mut request = ListProcessesRequest {
        page_size: 0,
        page_token: filter.page_token.unwrap_or_default(),
        table: filter.table.as_deref().map(input::table).unwrap_or_default(),
        catalog: filter.catalog.unwrap_or_default(),
        action: filter.action.unwrap_or_default(),
        statuses: filter.status.iter().map(|typed| status(typed).map(i32::from)).collect::<Result<_, _>>()?,
        start_time: start.map(|start| timestamp(duration::millis(start))),
    };
    let mut processes = Vec::new();
    loop {
        request.page_size = (filter.limit - processes.len() as i32).min(FULL_PAGE);
        let page = client.call(async |api| api.processes().list_processes(request.clone()).await).await?;
        processes.extend(page.processes);
        if page.next_page_token.is_empty() || processes.len() as i32 >= filter.limit {
            return Ok(ListProcessesResponse { processes, next_page_token: page.next_page_token });
        }
        request.page_token = page.next_page_token;
    }
}

fn status(typed: &str) -> Result<Status, Usage> {
    Status::from_str_name(&typed.trim().to_ascii_uppercase().replace("CANCELL", "CANCEL")).ok_or_else(|| {
        Usage(format!(
            "unknown status {}; expected pending, running, canceling, success, failed or canceled",
            quote(typed)
        ))
    })
}
