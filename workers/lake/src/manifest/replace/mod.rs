//! What a rewrite needs of manifests: whole entries, merged manifests, and the `replace` snapshot that lists them.
//!
//! Inputs may come from any writer and format version. Outputs have the schema that the spec gives the table's version.

mod check;
mod decode;
mod encode;
mod file;
mod listed;
mod merge;
mod partition;
mod portable;
mod snapshot;
mod writer;

pub use self::file::{FileId, LiveFile, Statistics};
pub use self::listed::ListedManifest;
pub use self::merge::{Merge, Merged, Scribe};
pub use self::partition::{PartitionType, PartitionTypes};
pub use self::portable::{NewFile, PortableFile};
pub use self::snapshot::Replacement;
