//! Pages through a process's files, one journal batch at a time.

use icesweep_proto::v1::process_file::{Kind, State};
use icesweep_proto::v1::{ListProcessFilesRequest, ListProcessFilesResponse, ProcessFile};

use crate::api::grpc::state::Api;
use crate::api::paging::{self, PageSize};
use crate::db::queries::processes;
use crate::dispatch::journal;
use crate::error::Result;

/// Keeps a page of very long paths within the 4 MiB that gRPC clients accept by default.
const MAX_PAGE_BYTES: usize = 2 << 20;

impl Api {
    pub(super) async fn files(&self, request: &ListProcessFilesRequest) -> Result<ListProcessFilesResponse> {
        let PageSize(page_size) = PageSize::within(request.page_size, 1_000, 5_000)?;
        let (mut after_batch, skip) = paging::pair(&request.page_token)?.unwrap_or_default();
        let mut skip = usize::try_from(skip).unwrap_or_default();
        processes::get(&self.db, request.process_id).await?;

        let (mut files, mut bytes) = (Vec::new(), 0);
        while let Some((batch_id, batch)) = journal::batch_after(&self.db, request.process_id, after_batch).await? {
            let unseen = batch.files.into_iter().enumerate().skip(std::mem::take(&mut skip));
            for (index, file) in unseen.filter(|(_, file)| file.state() != State::Released) {
                if files.len() == page_size || bytes > MAX_PAGE_BYTES {
                    return Ok(ListProcessFilesResponse {
                        files,
                        next_page_token: paging::token(&format!("{} {index}", batch_id - 1)),
                    });
                }
                bytes += file.path.len() + file.note.len() + file.partition.len();
                files.push(ProcessFile { reason: reason(file.kind()).to_owned(), ..file });
            }
            after_batch = batch_id;
        }
        Ok(ListProcessFilesResponse { files, next_page_token: String::new() })
    }
}

fn reason(kind: Kind) -> &'static str {
    match kind {
        Kind::OrphanData => "orphan: old, and no snapshot names it",
        Kind::OrphanMetadata => "orphan: old, and the table's metadata does not name it",
        Kind::Data => "data file that only expired snapshots reach",
        Kind::PositionDeletes | Kind::EqualityDeletes => "delete file that only expired snapshots reach",
        Kind::Manifest => "manifest that only expired snapshots list",
        Kind::ManifestList => "manifest list of an expired snapshot",
        Kind::Statistics => "statistics of an expired snapshot",
        Kind::DanglingDeletes => "deletes that apply to no data file",
        Kind::ExpiredData => "data file whose rows are all past the retention",
        Kind::ExpiredDeletes => "deletes that apply to no data file that stays",
        Kind::Metadata => "version that a commit pushed out of the metadata log",
        Kind::RewrittenData => "data file that new ones replace",
        Kind::RewrittenPositionDeletes => "position deletes that are applied or replaced",
        Kind::RewrittenEqualityDeletes => "equality deletes that are applied",
        Kind::RewrittenManifest => "manifest that new ones replace",
        Kind::NewData => "new data file",
        Kind::NewDeletes => "new position deletes",
        Kind::NewManifest => "new manifest",
        Kind::Reserved => "new file that is not committed",
        Kind::FoldedData => "data file whose equality deletes become position deletes",
        Kind::Unspecified => "",
    }
}
