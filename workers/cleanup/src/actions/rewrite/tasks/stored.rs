//! What the coordinator stores for tasks: compressed JSON. A process can outlive an upgrade, so no field that is
//! stored here ever changes its name or meaning, and a new one needs a default.

use std::sync::Arc;

use icesweep_lake::Table;
use icesweep_lake::manifest::Partition;
use icesweep_lake::manifest::replace::{LiveFile, PartitionTypes, PortableFile};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::actions::rewrite::basis::Basis;
use crate::actions::rewrite::group::{Group, Work};
use crate::actions::rewrite::ledger::Ledger;
use crate::actions::rewrite::origin::Origin;
use crate::journal::BatchId;
use crate::{Error, Result};

/// A task's work is a list of these.
#[derive(Deserialize, Serialize)]
pub(super) struct StoredGroup {
    work: Work,
    partition: Partition,
    sequence: i64,
    origin: Origin,
    data: Vec<PortableFile>,
    deletes: Vec<PortableFile>,
    with_deletes: Vec<PortableFile>,
    outputs: Vec<PortableFile>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct TaskResult {
    pub groups: Vec<StoredGroup>,
    pub ledger: Ledger,
    /// Where the journal has the names of the groups' outputs.
    pub reserved: Vec<(BatchId, usize)>,
}

impl From<&Group> for StoredGroup {
    fn from(group: &Group) -> Self {
        let [data, deletes, with_deletes, outputs] = [&group.data, &group.deletes, &group.with_deletes, &group.outputs]
            .map(|files| files.iter().map(|file| PortableFile::from(&**file)).collect());
        let Group { work, sequence, origin, .. } = *group;
        StoredGroup { work, partition: group.partition.clone(), sequence, origin, data, deletes, with_deletes, outputs }
    }
}

impl StoredGroup {
    /// `None` if the table no longer has its partition spec, and so none of its files.
    pub(super) fn restore(self, table: &Table, types: &PartitionTypes) -> Result<Option<Group>> {
        let Some(types) = types.get(&self.partition.spec_id) else { return Ok(None) };
        let files = |files: Vec<PortableFile>| -> Result<Vec<Arc<LiveFile>>> {
            files.into_iter().map(|file| Ok(Arc::new(table.describe(file)?))).collect()
        };
        Ok(Some(Group {
            data: files(self.data)?,
            deletes: files(self.deletes)?,
            with_deletes: files(self.with_deletes)?,
            outputs: files(self.outputs)?,
            ..Group::new(self.work, (&self.partition, types), self.sequence, self.origin)
        }))
    }
}

/// The stored `terms`, on the table as it now is.
pub(super) fn restore_basis(table: Arc<Table>, terms: &[u8]) -> Result<(Arc<Basis>, PartitionTypes)> {
    let basis = Basis::new(table, decode(terms)?)?.map_err(Error::Refused)?;
    basis.table.partition_types(&basis.table.definitions()?).map(|types| (basis.clone(), types)).map_err(Into::into)
}

pub(super) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let bytes = serde_json::to_vec(value).map_err(Into::into).and_then(|json| zstd::encode_all(&json[..], 1));
    bytes.map_err(|cause| Error::Refused(format!("a task could not be stored: {cause}")))
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let value = zstd::decode_all(bytes).and_then(|json| Ok(serde_json::from_slice(&json)?));
    value
        .map_err(|cause| Error::Refused(format!("a stored task cannot be read ({cause}); is this worker out of date?")))
}
