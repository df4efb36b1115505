use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use futures::TryStreamExt;
use iceberg::TableIdent;
use iceberg::io::FileIO;
use iceberg::table::StaticTable;

/// The `id` of every row in one snapshot, in order.
pub async fn read_ids(metadata_file: &Path, snapshot_id: i64) -> Result<Vec<i64>> {
    let name = TableIdent::from_strs(["sample", "table"])?;
    let table = StaticTable::from_metadata_file(&metadata_file.to_string_lossy(), name, FileIO::new_with_fs()).await?;
    let scan = table.scan().snapshot_id(snapshot_id).select(["id"]).build()?;
    let batches: Vec<_> = scan.to_arrow().await?.try_collect().await?;
    let columns = batches.iter().filter_map(|batch| batch.column(0).as_primitive_opt::<Int64Type>());
    let mut ids: Vec<i64> = columns.flat_map(|column| column.values().iter().copied()).collect();
    ids.sort_unstable();
    Ok(ids)
}

/// Every file below `folder`, with its size.
pub fn files_below(folder: &Path) -> std::io::Result<BTreeMap<PathBuf, u64>> {
    let mut files = BTreeMap::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            files.append(&mut files_below(&entry.path())?);
        } else {
            files.insert(entry.path(), entry.metadata()?.len());
        }
    }
    Ok(files)
}
