//! The calls about processes.

use futures::StreamExt;
use futures::stream::BoxStream;
use icesweep_proto::time::epoch_ms;
use icesweep_proto::v1::process::Status as ProcessStatus;
use icesweep_proto::v1::process_service_server::ProcessService;
use icesweep_proto::v1::*;
use icesweep_settings::Action;
use tonic::{Request, Response, Status};

use crate::api::checks::{checked_id, checked_settings, given};
use crate::api::grpc::state::{Api, Reply, stopping};
use crate::api::grpc::submit::asked_action;
use crate::api::paging::{self, PageSize};
use crate::api::views;
use crate::cluster::notifier::{Listener, Topic};
use crate::db::queries::{self, batches};
use crate::dispatch::{journal, transitions};
use crate::error::{Error, Result};
use crate::model::parameters::Parameters;
use crate::model::process::ProcessFilter;

#[tonic::async_trait]
impl ProcessService for Api {
    type WatchProcessStream = BoxStream<'static, Result<Process, Status>>;

    async fn submit_process(&self, request: Request<SubmitProcessRequest>) -> Reply<Process> {
        let request = request.into_inner();
        let action = asked_action(&request.action, request.dry_run)?;
        let settings = checked_settings(&request.settings)?;
        let request_id = checked_id("request_id", &request.request_id)?;
        let table = self.resolve_table(&request.table).await?;
        self.submit(table.id(), Parameters { settings, dry_run: request.dry_run, ..Parameters::of(action) }, request_id)
            .await
    }

    async fn batch_submit_processes(
        &self,
        request: Request<BatchSubmitProcessesRequest>,
    ) -> Reply<BatchSubmitProcessesResponse> {
        Ok(Response::new(self.submit_many(request.into_inner()).await?))
    }

    async fn get_process(&self, request: Request<GetProcessRequest>) -> Reply<Process> {
        Ok(Response::new(views::processes::get(&self.db, request.get_ref().process_id).await?))
    }

    async fn list_processes(&self, request: Request<ListProcessesRequest>) -> Reply<ListProcessesResponse> {
        let request = request.into_inner();
        let page = PageSize::new(request.page_size)?;
        let mut processes = views::processes::list(&self.db, self.filter(&request).await?, page.limit()).await?;
        let key = |last: &Process| format!("{} {}", epoch_ms(last.create_time.unwrap_or_default()), last.process_id);
        let next_page_token = page.cut(&mut processes, key);
        Ok(Response::new(ListProcessesResponse { processes, next_page_token }))
    }

    async fn watch_process(&self, request: Request<WatchProcessRequest>) -> Reply<Self::WatchProcessStream> {
        let place = self.watches.clone().try_acquire_owned().map_err(|_| Error::Busy)?;
        let listener = self.notifier.listen(Topic::Work);
        let first = views::processes::watched(&self.db, request.get_ref().process_id).await?;
        let changes = futures::stream::try_unfold(
            (self.clone(), listener, first.clone(), place),
            |(api, mut listener, last, place)| async move {
                let next = api.next_change(&last, &mut listener).await?;
                Ok(next.map(|next| (next.clone(), (api, listener, next, place))))
            },
        );
        Ok(Response::new(futures::stream::iter([Ok(first)]).chain(changes).boxed()))
    }

    async fn cancel_process(&self, request: Request<CancelProcessRequest>) -> Reply<Process> {
        let process_id = request.get_ref().process_id;
        transitions::cancel(&self.db, process_id).await?;
        self.notifier.wake(Topic::Work);
        Ok(Response::new(views::processes::get(&self.db, process_id).await?))
    }

    async fn list_process_files(&self, request: Request<ListProcessFilesRequest>) -> Reply<ListProcessFilesResponse> {
        Ok(Response::new(self.files(request.get_ref()).await?))
    }

    async fn apply_process(&self, request: Request<ApplyProcessRequest>) -> Reply<Process> {
        let ApplyProcessRequest { process_id, request_id } = request.into_inner();
        let (source, parameters) = self.finished(process_id).await?;
        if !source.summary.contains_key("plan") {
            return Err(Error::Precondition(format!(
                "process {process_id} saved no plan; make one with `icesweep run --dry-run`"
            ))
            .into());
        }
        let parameters = Parameters { dry_run: false, source_process_id: Some(process_id), ..parameters };
        self.submit(source.table_id, parameters, checked_id("request_id", &request_id)?).await
    }

    async fn restore_process(&self, request: Request<RestoreProcessRequest>) -> Reply<Process> {
        let RestoreProcessRequest { process_id, request_id } = request.into_inner();
        let (source, _) = self.finished(process_id).await?;
        if !journal::has_trash(&self.db, process_id).await? {
            return Err(Error::Precondition(format!(
                "the trash holds nothing of process {process_id}: it ran without trash.retention, removed nothing, or \
                 its retention has lapsed"
            ))
            .into());
        }
        let parameters = Parameters { source_process_id: Some(process_id), ..Parameters::of(Action::Restore) };
        self.submit(source.table_id, parameters, checked_id("request_id", &request_id)?).await
    }
}

impl Api {
    async fn submit(&self, table_id: i64, parameters: Parameters, request_id: Option<&str>) -> Reply<Process> {
        Ok(Response::new(views::processes::get(&self.db, self.queue(table_id, parameters, request_id).await?).await?))
    }

    /// A process to follow up, with the `table_id` that its table has now.
    async fn finished(&self, process_id: i64) -> Result<(Process, Parameters)> {
        let mut process = views::processes::get(&self.db, process_id).await?;
        if !process.status().is_finished() {
            return Err(Error::Precondition(format!(
                "process {process_id} has not finished; wait for it, or cancel it"
            )));
        }
        process.table_id = batches::table_of_files(&self.db, process_id).await?.unwrap_or(process.table_id);
        Ok((process, queries::processes::get(&self.db, process_id).await?.parameters().map_err(Error::Precondition)?))
    }

    async fn filter(&self, request: &ListProcessesRequest) -> Result<ProcessFilter> {
        let status = |number: &i32| {
            let known = ProcessStatus::try_from(*number).ok().filter(|status| *status != ProcessStatus::Unspecified);
            known
                .map(views::processes::status_from)
                .ok_or_else(|| Error::Invalid(format!("{number} is not a process status")))
        };
        let mut filter = ProcessFilter {
            process_type: given(&request.action).map(str::parse).transpose()?.map(Action::process_type),
            statuses: request.statuses.iter().map(status).collect::<Result<_>>()?,
            since_ms: request.start_time.map(epoch_ms),
            after: paging::pair(&request.page_token)?,
            ..Default::default()
        };
        if let Some(table) = given(&request.table) {
            filter.table_id = Some(self.recorded_table(table).await?.id());
        }
        if let Some(catalog) = given(&request.catalog) {
            filter.catalog = Some(self.recorded_catalog(catalog).await?);
        }
        Ok(filter)
    }

    /// `None` once `last` has finished.
    async fn next_change(&self, last: &Process, listener: &mut Listener) -> Result<Option<Process>> {
        while !last.status().is_finished() {
            self.stopping.run_until_cancelled(listener.wait(self.poll_interval())).await.ok_or_else(stopping)?;
            let process = views::processes::watched(&self.db, last.process_id).await?;
            if process != *last {
                return Ok(Some(process));
            }
        }
        Ok(None)
    }
}
