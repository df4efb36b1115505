//! The schema, and Parquet data and delete files.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use iceberg::arrow::schema_to_arrow_schema;
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, Datum, NestedField, PrimitiveType, Schema, Struct, Type,
};
use parquet::arrow::ArrowWriter;

const DELETE_FILE_PATH_ID: i32 = 2_147_483_546;
const DELETE_POSITION_ID: i32 = 2_147_483_545;

fn schema_of(fields: [(i32, &str, PrimitiveType); 2]) -> Result<Schema> {
    let fields = fields.map(|(id, name, kind)| Arc::new(NestedField::required(id, name, Type::Primitive(kind))));
    Ok(Schema::builder().with_fields(fields).build()?)
}

pub(crate) fn schema() -> Result<Schema> {
    schema_of([(1, "id", PrimitiveType::Long), (2, "note", PrimitiveType::String)])
}

pub(crate) fn write_rows(path: &Path, ids: Range<i64>) -> Result<DataFile> {
    let notes = StringArray::from_iter_values(ids.clone().map(|id| format!("order {id}")));
    write(path, &schema()?, vec![Arc::new(Int64Array::from_iter_values(ids.clone())), Arc::new(notes)])?;
    Ok(describe(path, DataContentType::Data, ids.end.abs_diff(ids.start))?
        .lower_bounds([(1, Datum::long(ids.start))].into())
        .upper_bounds([(1, Datum::long(ids.end - 1))].into())
        .null_value_counts([(1, 0)].into())
        .build()?)
}

pub(crate) fn write_position_delete(path: &Path, data_file: &str, position: i64) -> Result<DataFile> {
    let schema = schema_of([
        (DELETE_FILE_PATH_ID, "file_path", PrimitiveType::String),
        (DELETE_POSITION_ID, "pos", PrimitiveType::Long),
    ])?;
    let columns: Vec<ArrayRef> =
        vec![Arc::new(StringArray::from(vec![data_file])), Arc::new(Int64Array::from(vec![position]))];
    write(path, &schema, columns)?;
    Ok(describe(path, DataContentType::PositionDeletes, 1)?.build()?)
}

fn write(path: &Path, schema: &Schema, columns: Vec<ArrayRef>) -> Result<()> {
    let rows = RecordBatch::try_new(Arc::new(schema_to_arrow_schema(schema)?), columns)?;
    let mut writer = ArrowWriter::try_new(File::create_new(path)?, rows.schema(), None)?;
    writer.write(&rows)?;
    writer.close()?;
    Ok(())
}

/// The entry for a file that has been moved or linked to `path`.
pub fn at_path(file: &DataFile, path: &Path) -> Result<DataFile> {
    Ok(describe(path, file.content_type(), file.record_count())?.build()?)
}

fn describe(path: &Path, content: DataContentType, rows: u64) -> Result<DataFileBuilder> {
    let mut file = DataFileBuilder::default();
    file.content(content)
        .file_path(path.to_string_lossy().into_owned())
        .file_format(DataFileFormat::Parquet)
        .partition(Struct::empty())
        .partition_spec_id(0)
        .record_count(rows)
        .file_size_in_bytes(path.metadata()?.len());
    Ok(file)
}
