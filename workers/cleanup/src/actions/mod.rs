//! The actions, one file or folder each. `docs/adding-an-action.md` shows how to add one.

mod auto_create_tags;
mod clean_dangling_delete_files;
pub(crate) mod clean_orphan_files;
mod expire_data;
pub(crate) mod expire_snapshots;
mod maintenance;
mod purge_trash;
mod remove_files;
mod restore;
pub(crate) mod rewrite;
mod rewrite_data_files;
mod rewrite_manifests;
mod rewrite_position_delete_files;

use icesweep_settings::Action;

use self::maintenance::run;
use crate::{Job, Result};

impl Job {
    pub async fn run(&self, action: Action) -> Result<()> {
        match action {
            Action::CleanOrphanFiles => run::<clean_orphan_files::CleanOrphanFiles>(self, action).await,
            Action::ExpireSnapshots => run::<expire_snapshots::ExpireSnapshots>(self, action).await,
            Action::CleanDanglingDeleteFiles => run::<clean_dangling_delete_files::CleanDangling>(self, action).await,
            Action::ExpireData => run::<expire_data::ExpireData>(self, action).await,
            Action::AutoCreateTags => run::<auto_create_tags::AutoCreateTags>(self, action).await,
            Action::RewriteDataFiles => run::<rewrite_data_files::RewriteDataFiles>(self, action).await,
            Action::RewritePositionDeleteFiles => {
                run::<rewrite_position_delete_files::RewritePositionDeleteFiles>(self, action).await
            }
            Action::RewriteManifests => run::<rewrite_manifests::RewriteManifests>(self, action).await,
            Action::PurgeTrash => run::<purge_trash::PurgeTrash>(self, action).await,
            // It cannot begin by loading the table, which may be unreadable until its files are back.
            Action::Restore => restore::run(self).await,
        }
    }

    /// Runs one task of a process that is split, and returns its result.
    pub async fn run_task(&self, terms: &[u8], work: &[u8]) -> Result<Vec<u8>> {
        rewrite::tasks::run(self, terms, work).await
    }
}
