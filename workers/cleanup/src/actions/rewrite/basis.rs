//! The version of a table that a rewrite plans from, and writes its files for.

use std::sync::Arc;

use icesweep_lake::manifest::Partition;
use icesweep_lake::manifest::replace::PartitionType;
use icesweep_lake::{DataPaths, Table};
use icesweep_rows::{self as rows, Schema};
use icesweep_settings::quote;

use crate::{Error, Result};

pub(super) const NAME_MAPPING: &str = "schema.name-mapping.default";

pub(crate) struct Basis {
    pub table: Arc<Table>,
    pub schema: Arc<Schema>,
    pub sort_columns: Vec<i32>,
    paths: DataPaths,
}

impl Basis {
    /// `None` if a class of the user's decides where files go.
    pub(super) fn of(table: &Arc<Table>) -> Result<Option<Self>> {
        let definitions = table.definitions()?;
        let schema = Arc::new(Schema::parse(definitions.schemas(), table.property(NAME_MAPPING)).map_err(refused)?);
        let sort_columns = definitions.sort_columns;
        Ok(table.data_paths().map(|paths| Basis { table: table.clone(), schema, sort_columns, paths }))
    }

    pub(super) fn path(&self, types: &PartitionType, partition: &Partition, name: &str) -> String {
        self.paths.path(&types.texts(partition), name)
    }
}

pub(crate) fn refused(error: rows::Error) -> Error {
    Error::Refused(error.to_string())
}

/// A table property that gives a number of bytes.
pub(crate) fn size_property(table: &Table, name: &str, default: u64) -> Result<u64> {
    let Some(text) = table.property(name) else { return Ok(default) };
    let invalid = || Error::Refused(format!("table property {name} is {}: expected a number of bytes", quote(text)));
    text.trim().parse().ok().filter(|bytes| *bytes > 0).map(|bytes: u64| bytes.min(1 << 50)).ok_or_else(invalid)
}
