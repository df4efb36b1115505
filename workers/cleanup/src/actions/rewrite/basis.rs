//! The version of a table that a rewrite plans from, and writes its files for.

use std::sync::Arc;

use icesweep_lake::manifest::Partition;
use icesweep_lake::manifest::replace::PartitionType;
use icesweep_lake::metadata::SortOrder as TableOrder;
use icesweep_lake::{DataPaths, Table};
use icesweep_rows::{self as rows, DeleteForm, Rewriter, Schema, SortOrder};
use icesweep_settings::{Properties, Settings, names, quote};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const NAME_MAPPING: &str = "schema.name-mapping.default";

/// All that decides what a rewrite's files hold. Its tasks go by these, whatever the table has become.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Terms {
    table_uuid: String,
    table_location: String,
    pub snapshot_id: Option<i64>,
    format_version: u32,
    /// The current one first.
    schemas: Vec<String>,
    /// Only those about files: the others can hold secrets.
    properties: Properties,
    table_order: TableOrder,
    /// `None` if no data file is rewritten.
    pub method: Option<Method>,
    pub verifies: bool,
}

#[derive(Clone, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) enum Method {
    /// Keeps rows in their order.
    Merge { copies: bool },
    /// By this order, or else by the table's.
    Sort(Option<String>),
}

impl Terms {
    pub(super) fn of(
        table: &Table,
        settings: &Settings,
        method: impl FnOnce(&Settings, bool) -> Result<Option<Method>>,
    ) -> Result<Self> {
        const ABOUT_FILES: [&str; 4] = ["write.parquet.", "write.delete.", "write.metadata.metrics.", NAME_MAPPING];
        let (definitions, metadata) = (table.definitions()?, &table.metadata);
        let mut properties = metadata.properties.clone();
        properties.retain(|name, _| ABOUT_FILES.iter().any(|start| name.starts_with(start)));
        Ok(Terms {
            table_uuid: metadata.table_uuid.clone(),
            table_location: table.location.to_string(),
            snapshot_id: metadata.main_ancestry().first().map(|snapshot| snapshot.snapshot_id),
            format_version: metadata.format_version,
            schemas: definitions.schemas().map(str::to_owned).collect(),
            properties,
            method: method(settings, definitions.sort_order.fields.iter().any(|field| field.transform != "void"))?,
            table_order: definitions.sort_order,
            verifies: settings.flag(&names::VERIFY_REWRITES)?,
        })
    }

    /// False after a rollback, an upgrade of the format, or a change to how imported files are read.
    pub(super) fn hold_at(&self, head: &Table) -> bool {
        head.metadata.format_version == self.format_version
            && head.property(NAME_MAPPING) == self.name_mapping()
            && head.metadata.main_ancestry().iter().any(|snapshot| Some(snapshot.snapshot_id) == self.snapshot_id)
    }

    fn name_mapping(&self) -> Option<&str> {
        self.properties.get(NAME_MAPPING).map(|mapping| mapping.trim()).filter(|mapping| !mapping.is_empty())
    }

    fn sort_order(&self, schema: &Schema) -> Result<Option<(SortOrder, Option<i64>)>> {
        let Some(Method::Sort(given)) = &self.method else { return Ok(None) };
        let fields = self.table_order.fields.iter();
        let fields = fields.map(|one| (one.source_id, &*one.transform, one.is_descending(), one.has_nulls_first()));
        let (own, [order, strategy]) =
            (SortOrder::of_fields(schema, fields), [names::REWRITE_ORDER.name, names::REWRITE_STRATEGY.name]);
        let chosen = match given {
            Some(text) => {
                SortOrder::parse(text, schema).map_err(|problem| format!("{order} is {}: {problem}", quote(text)))
            }
            None => (own.clone())
                .map_err(|problem| format!("in the table's sort order, {problem}; set {order}, or {strategy}=binpack"))
                .and_then(|own| own.ok_or(format!("{strategy} is sort, but the table has no sort order; set {order}"))),
        };
        let chosen = chosen.map_err(Error::Refused)?;
        let id = self.table_order.order_id.filter(|_| own.is_ok_and(|own| own.as_ref() == Some(&chosen)));
        Ok(Some((chosen, id)))
    }
}

pub(crate) struct Basis {
    /// The version that was planned from, or a later one.
    pub table: Arc<Table>,
    pub terms: Terms,
    pub schema: Arc<Schema>,
    pub order: Option<SortOrder>,
    /// Set if that is the table's own order.
    pub order_id: Option<i64>,
    /// Of data files, unless the terms have no method.
    pub data: Rewriter,
    pub(super) deletes: Rewriter,
    paths: DataPaths,
}

impl Basis {
    /// The inner error says why the table is not one to rewrite.
    pub(super) fn new(table: Arc<Table>, terms: Terms) -> Result<Result<Arc<Self>, String>> {
        if (&table.metadata.table_uuid, &table.location.to_string()) != (&terms.table_uuid, &terms.table_location) {
            return Err(Error::Refused("the table has another UUID or location than when it was planned".to_owned()));
        }
        let Some(paths) = table.data_paths() else {
            return Ok(Err("write.location-provider.impl decides where the table's files go".to_owned()));
        };
        let mapping = terms.name_mapping();
        let schema = Arc::new(Schema::parse(terms.schemas.iter().map(String::as_str), mapping).map_err(refused)?);
        let (order, order_id) = terms.sort_order(&schema)?.unzip();
        let sorted = terms.table_order.fields.iter().filter_map(|field| field.source_id);
        let sorted: Vec<i32> = sorted.chain(order.iter().flat_map(SortOrder::column_ids)).collect();
        let deletes = || Rewriter::of_deletes(schema.clone(), &terms.properties);
        let data = match terms.method {
            Some(_) => Rewriter::of_data(schema.clone(), &terms.properties, &sorted, terms.format_version >= 3),
            None => deletes(),
        };
        let (data, deletes) = match data {
            Err(rows::Error::Unknown(what)) => return Ok(Err(format!("{what}, which cannot be rewritten"))),
            data => (data.map_err(refused)?, deletes().map_err(refused)?),
        };
        Ok(Ok(Arc::new(Basis { table, terms, schema, order, order_id: order_id.flatten(), data, deletes, paths })))
    }

    /// `None` in format v1, which has no deletes.
    pub(crate) fn delete_form(&self) -> Option<DeleteForm> {
        let granularity = self.terms.properties.get("write.delete.granularity");
        match self.terms.format_version {
            ..=1 => None,
            2 if granularity.is_some_and(|text| text.trim().eq_ignore_ascii_case("file")) => {
                Some(DeleteForm::PerDataFile)
            }
            2 => Some(DeleteForm::PerPartition),
            _ => Some(DeleteForm::Vectors),
        }
    }

    pub(crate) fn delete_target_bytes(&self) -> Result<u64> {
        size_property(&self.table, "write.delete.target-file-size-bytes", 64 << 20)
    }

    pub(super) fn path(&self, types: &PartitionType, partition: &Partition, name: &str) -> String {
        self.paths.path(&types.texts(partition), name)
    }
}

fn refused(error: rows::Error) -> Error {
    Error::Refused(error.to_string())
}

/// A table property that gives a number of bytes.
pub(crate) fn size_property(table: &Table, name: &str, default: u64) -> Result<u64> {
    let Some(text) = table.property(name) else { return Ok(default) };
    let invalid = || Error::Refused(format!("table property {name} is {}: expected a number of bytes", quote(text)));
    text.trim().parse().ok().filter(|bytes| *bytes > 0).map(|bytes: u64| bytes.min(1 << 50)).ok_or_else(invalid)
}
