//! Which data files a position delete file is for.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::Type;

use super::FileEntry;
use crate::{Result, Table, blocking};

const LARGEST_OPENED: u64 = 128 << 20;

impl FileEntry {
    /// The one data file that its entry shows it to be for.
    pub fn only_target(&self) -> Option<&str> {
        let bound = self.bounds.lower.as_ref().filter(|lower| Some(*lower) == self.bounds.upper.as_ref());
        self.referenced.as_deref().or_else(|| str::from_utf8(bound?).ok())
    }
}

impl Table {
    /// Opens the file. `None` if it is too large, or is not Parquet that can be read here.
    pub async fn read_delete_targets(&self, file: &FileEntry) -> Result<Option<BTreeSet<String>>> {
        Ok(self.count_delete_targets(file).await?.map(|targets| targets.into_keys().collect()))
    }

    /// The same, with the number of rows for each.
    pub async fn count_delete_targets(&self, file: &FileEntry) -> Result<Option<BTreeMap<String, u64>>> {
        if !file.is_parquet || file.size > LARGEST_OPENED {
            return Ok(None);
        }
        let (contents, rows) = (self.storage.read(&file.place).await?, file.rows);
        // The decoder may panic on a corrupt file.
        Ok(blocking(move || std::panic::catch_unwind(|| targets(contents.into(), rows)).ok().flatten()).await)
    }
}

fn targets(contents: Bytes, expected_rows: i64) -> Option<BTreeMap<String, u64>> {
    let reader = SerializedFileReader::new(contents).ok()?;
    let schema = reader.metadata().file_metadata().schema();
    let column = schema.get_fields().iter().find(|field| field.name() == "file_path")?;
    let wanted = Type::group_type_builder(schema.name()).with_fields(vec![column.clone()]).build().ok()?;
    let (mut paths, mut rows) = (BTreeMap::new(), 0);
    for row in reader.get_row_iter(Some(wanted)).ok()? {
        let Some((_, Field::Str(path))) = row.ok()?.into_columns().pop() else { return None };
        *paths.entry(path).or_default() += 1;
        rows += 1;
    }
    (rows == expected_rows).then_some(paths)
}
