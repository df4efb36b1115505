//! A process's tasks, kept by the coordinator.

use std::sync::Arc;

use async_trait::async_trait;
use icesweep_cleanup::journal::JournalError;
use icesweep_cleanup::journal::tasks::{NewTask, Split, Standing, Tasks};
use icesweep_proto::v1::job::Work;
use icesweep_proto::v1::{self, ReadTasksRequest, ReadTasksResponse, SaveTasksRequest, SettleTasksRequest};

use crate::attempt::Attempt;
use crate::link::Link;

/// A request has no more than this, unless one task is larger.
const PAGE_BYTES: usize = 2 << 20;
const PAGE_TASKS: usize = 200;

pub(crate) struct RemoteTasks {
    attempt: Arc<Attempt>,
    link: Link,
    is_split: bool,
}

impl RemoteTasks {
    /// `None` unless it is a process, from a coordinator that can store tasks.
    pub(crate) fn of(work: Option<&Work>, attempt: &Arc<Attempt>, link: &Link) -> Option<Self> {
        let Some(Work::Process(work)) = work else { return None };
        work.may_split.then(|| RemoteTasks { attempt: attempt.clone(), link: link.clone(), is_split: work.split })
    }

    async fn read_page(&self, after_number: i32, include_last: bool) -> Result<ReadTasksResponse, JournalError> {
        let request = ReadTasksRequest { lease: Some(self.attempt.lease), after_number, include_last };
        self.attempt.report.advance(0);
        let response = self.link.call(async |mut client| client.read_tasks(request).await).await;
        response.map_err(|status| self.attempt.refused(&status))
    }

    async fn send_settlement(&self, request: SettleTasksRequest) -> Result<(), JournalError> {
        let request = SettleTasksRequest { lease: Some(self.attempt.lease), ..request };
        let response = self.link.call(async |mut client| client.settle_tasks(request.clone()).await).await;
        response.map(drop).map_err(|status| self.attempt.refused(&status))
    }
}

#[async_trait]
impl Tasks for RemoteTasks {
    fn is_split(&self) -> bool {
        self.is_split
    }

    async fn save(&self, Split { snapshot_id, terms, ledger }: Split, tasks: Vec<NewTask>) -> Result<(), JournalError> {
        let mut request = SaveTasksRequest { lease: Some(self.attempt.lease), ..Default::default() };
        let mut tasks = tasks.into_iter().peekable();
        while tasks.peek().is_some() {
            let mut bytes = 0;
            while let Some(task) = tasks.next_if(|task| {
                bytes == 0 || (bytes + task.work.len() <= PAGE_BYTES && request.tasks.len() < PAGE_TASKS)
            }) {
                bytes += task.work.len();
                request.tasks.push(v1::NewTask {
                    label: task.label,
                    input_file_count: task.input_files as i64,
                    input_bytes: task.input_bytes.try_into().unwrap_or(i64::MAX),
                    commits_last: task.commits_last,
                    work: task.work,
                });
            }
            request.split =
                tasks.peek().is_none().then(|| v1::Split { snapshot_id, terms: terms.clone(), ledger: ledger.clone() });
            let response = self.link.call(async |mut client| client.save_tasks(request.clone()).await).await;
            response.map_err(|status| self.attempt.refused(&status))?;
            request.offset += request.tasks.drain(..).len() as i32;
            self.attempt.report.advance(0);
        }
        Ok(())
    }

    async fn read(&self) -> Result<Standing, JournalError> {
        // Once no task is open, none can finish behind the page that is being read.
        let ReadTasksResponse { has_open_tasks, failure, split, .. } = self.read_page(0, false).await?;
        let v1::Split { snapshot_id, terms, ledger } = split.unwrap_or_default();
        let mut finished: Vec<(i32, Vec<u8>)> = Vec::new();
        loop {
            let page = self.read_page(finished.last().map_or(0, |(number, _)| *number), !has_open_tasks).await?;
            if page.results.is_empty() {
                let (split, failure) =
                    (Split { snapshot_id, terms, ledger }, Some(failure).filter(|cause| !cause.is_empty()));
                return Ok(Standing { split, has_open_tasks, finished, failure });
            }
            finished.extend(page.results);
        }
    }

    async fn settle(&self, ledger: Vec<u8>, committed: Vec<i32>, overtaken: Vec<i32>) -> Result<(), JournalError> {
        self.send_settlement(SettleTasksRequest { ledger, committed, overtaken, ..Default::default() }).await
    }

    async fn cancel(&self) -> Result<(), JournalError> {
        self.send_settlement(SettleTasksRequest { cancel: true, ..Default::default() }).await
    }
}
