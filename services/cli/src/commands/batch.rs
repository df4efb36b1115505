//! `run` on a namespace or a pattern, and `run all`.

use anyhow::{Result, bail};
use icesweep_proto::v1::process::Status;
use icesweep_proto::v1::{BatchSubmitProcessesRequest, BatchSubmitProcessesResponse, SubmitProcessRequest};

use super::{process_view, watch};
use crate::client::Client;
use crate::output::{Format, remark};

/// Small enough that a call is soon answered.
const TABLES_PER_CALL: i32 = 200;

pub async fn submit(client: &Client, one: SubmitProcessRequest) -> Result<BatchSubmitProcessesResponse> {
    let SubmitProcessRequest { table: tables, action, settings, dry_run, request_id } = one;
    let mut request = BatchSubmitProcessesRequest {
        tables,
        action,
        settings,
        dry_run,
        request_id,
        page_size: TABLES_PER_CALL,
        page_token: String::new(),
    };
    let mut all = BatchSubmitProcessesResponse::default();
    loop {
        let page = client.call(async |api| api.processes().batch_submit_processes(request.clone()).await).await?;
        all.processes.extend(page.processes);
        all.refusals.extend(page.refusals);
        if page.next_page_token.is_empty() {
            return Ok(all);
        }
        request.page_token = page.next_page_token;
    }
}

pub async fn follow(
    client: &Client,
    mut batch: BatchSubmitProcessesResponse,
    waits: bool,
    format: Format,
) -> Result<()> {
    if waits {
        client.on_detach(format!(
            "all {} processes go on: list them with `icesweep process list --status pending,running`, or stop the \
             deleting with `icesweep cluster pause`",
            batch.processes.len()
        ));
        for process in &mut batch.processes {
            *process = watch::until_finished(client, process.process_id).await?;
        }
    }
    let printed = format.print(&batch, [process_view::list(&batch.processes, format)]);
    batch.refusals.iter().for_each(|refusal| remark(&format!("{} was left out: {}", refusal.table, refusal.reason)));
    let failed = batch.processes.iter().filter(|process| waits && process.status() != Status::Success).count();
    match (failed, batch.refusals.len()) {
        (0, 0) if batch.processes.is_empty() => {
            remark("no table has settings for any action; see `icesweep policy set --help`")
        }
        (0, 0) => {}
        (0, refused) => bail!("{refused} of the tables were left out"),
        _ => bail!(
            "{failed} of {} processes did not succeed; `icesweep process show ID` says why",
            batch.processes.len()
        ),
    }
    Ok(printed?)
}
