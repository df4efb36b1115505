use futures::StreamExt;
use futures::stream::BoxStream;
use icesweep_proto::time::epoch_ms;
use icesweep_proto::v1::process::Status as ProcessStatus;
use icesweep_proto::v1::process_service_server::ProcessService;
use icesweep_proto::v1::*;
use icesweep_settings::Action;
use tonic::{Request, Response, Status};

use super::paging::{self, PageSize};
use super::{Api, Reply, checked_id, checked_settings, given, stopping};
use crate::error::{Error, Result};
use crate::gate::Caller;
use crate::store::{NewProcess, Parameters, ProcessFilter};
use crate::wakes::{Listener, Topic};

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
        Ok(Response::new(self.store.process(request.get_ref().process_id).await?))
    }

    async fn list_processes(&self, request: Request<ListProcessesRequest>) -> Reply<ListProcessesResponse> {
        let request = request.into_inner();
        let page = PageSize::new(request.page_size)?;
        let mut processes = self.store.list_processes(self.filter(&request).await?, page.limit()).await?;
        let key = |last: &Process| format!("{} {}", epoch_ms(last.create_time.unwrap_or_default()), last.process_id);
        let next_page_token = page.cut(&mut processes, key);
        Ok(Response::new(ListProcessesResponse { processes, next_page_token }))
    }

    async fn watch_process(&self, request: Request<WatchProcessRequest>) -> Reply<Self::WatchProcessStream> {
        let place = self.watches.clone().try_acquire_owned().map_err(|_| Error::Busy)?;
        let wakes = self.wakes.listen(Topic::Work);
        let first = self.store.process(request.get_ref().process_id).await?;
        let changes = futures::stream::try_unfold(
            (self.clone(), wakes, first.clone(), place),
            |(api, mut wakes, last, place)| async move {
                let next = api.next_change(&last, &mut wakes).await?;
                Ok(next.map(|next| (next.clone(), (api, wakes, next, place))))
            },
        );
        Ok(Response::new(futures::stream::iter([Ok(first)]).chain(changes).boxed()))
    }

    async fn cancel_process(&self, request: Request<CancelProcessRequest>) -> Reply<Process> {
        let process_id = request.get_ref().process_id;
        self.store.cancel(process_id).await?;
        self.wakes.wake(Topic::Work);
        Ok(Response::new(self.store.process(process_id).await?))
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
        if !self.store.has_trash(process_id).await? {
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

pub(super) fn asked_action(typed: &str, dry_run: bool) -> Result<Action> {
    match typed.parse()? {
        Action::Restore => {
            Err(Error::Invalid("a restore names a process, not a table: use `icesweep process restore`".to_owned()))
        }
        action if dry_run && !Action::CLEANUPS.contains(&action) => {
            Err(Error::Invalid(format!("{action} has no dry run")))
        }
        action => Ok(action),
    }
}

impl Api {
    async fn submit(&self, table_id: i64, parameters: Parameters, request_id: Option<&str>) -> Reply<Process> {
        Ok(Response::new(self.store.process(self.queue(table_id, parameters, request_id).await?).await?))
    }

    pub(super) async fn queue(&self, table_id: i64, parameters: Parameters, request_id: Option<&str>) -> Result<i64> {
        let new = NewProcess {
            process_id: self.ids.next().await?,
            table_id,
            parameters,
            scheduled: false,
            caller: Some(Caller::current()?),
            request_id: request_id.map(str::to_owned),
            foreground_node: self.foreground_node(),
        };
        self.store.submit(&new).await.inspect(|_| self.wakes.wake(Topic::Work))
    }

    /// A process to follow up, with the `table_id` that its table has now.
    async fn finished(&self, process_id: i64) -> Result<(Process, Parameters)> {
        let mut process = self.store.process(process_id).await?;
        if !process.status().is_finished() {
            return Err(Error::Precondition(format!(
                "process {process_id} has not finished; wait for it, or cancel it"
            )));
        }
        process.table_id = self.store.table_of_files(process_id).await?.unwrap_or(process.table_id);
        Ok((process, Parameters::parse(&self.store.process_row(process_id).await?).map_err(Error::Precondition)?))
    }

    async fn filter(&self, request: &ListProcessesRequest) -> Result<ProcessFilter> {
        let status = |number: &i32| {
            let known = ProcessStatus::try_from(*number).ok().filter(|status| *status != ProcessStatus::Unspecified);
            known.ok_or_else(|| Error::Invalid(format!("{number} is not a process status")))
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
    async fn next_change(&self, last: &Process, wakes: &mut Listener) -> Result<Option<Process>> {
        while !last.status().is_finished() {
            self.stopping.run_until_cancelled(wakes.wait(self.poll_interval())).await.ok_or_else(stopping)?;
            let process = self.store.process(last.process_id).await?;
            if process != *last {
                return Ok(Some(process));
            }
        }
        Ok(None)
    }
}
