//! Everything that changes a table or its storage: the commit loop, the deleting function and the trash.

mod cleared;
mod commit;
mod deleter;
mod lost_refs;
pub(crate) mod old_versions;
pub(crate) mod outputs;
pub(crate) mod pending_snapshots;
mod permit;
mod put_back;
mod saved_plan;
pub(crate) mod trash;

pub(crate) use self::commit::{Committer, Proposal};
pub(crate) use self::deleter::Deleter;
pub(crate) use self::saved_plan::SavedPlan;
