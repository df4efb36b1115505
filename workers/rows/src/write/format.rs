//! What a table's `write.*` properties ask of its Parquet files.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::str::FromStr;
use std::sync::Arc;

use arrow_schema::{Schema as ArrowSchema, SchemaRef};
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory};
use parquet::basic::{BrotliLevel, Compression, Encoding, GzipLevel, LogicalType, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnPath, SchemaDescriptor, TypePtr};

use super::layout::{arrow_fields, parquet_schema};
use super::metrics::Mode;
use crate::table::schema::position_fields;
use crate::table::types::{Field, Kind};
use crate::{Error, Result};

pub(crate) type Properties = BTreeMap<String, String>;

pub(crate) struct Format {
    pub fields: Vec<Field>,
    pub row_group_bytes: u64,
    pub(super) arrow: SchemaRef,
    pub parquet: TypePtr,
    pub(super) leaves: Vec<Leaf>,
    properties: WriterPropertiesBuilder,
}

pub(super) struct Leaf {
    pub id: i32,
    pub mode: Mode,
    path: ColumnPath,
}

impl Format {
    pub(crate) fn of_data(fields: Vec<Field>, properties: &Properties, sort_columns: &[i32]) -> Result<Self> {
        let lookup = Lookup { properties, prefixes: &["write."] };
        let (usual, mut inferred) = match lookup.get("metadata.metrics.default")? {
            Some(mode) => (mode, usize::MAX),
            None => (Mode::Truncate(16), lookup.get("metadata.metrics.max-inferred-column-defaults")?.unwrap_or(100)),
        };
        Format::new(fields, &lookup, |id, names| {
            let usual = if inferred == 0 { Mode::None } else { usual };
            inferred = inferred.saturating_sub(1);
            let needs_bounds = sort_columns.contains(&id) && matches!(usual, Mode::None | Mode::Counts);
            let own = lookup.of_column("metadata.metrics", names)?;
            Ok(own.unwrap_or(if needs_bounds { Mode::Truncate(16) } else { usual }))
        })
    }

    /// Whole paths in the bounds let readers pass over a file.
    pub(crate) fn of_position_deletes(properties: &Properties) -> Result<Self> {
        let lookup = Lookup { properties, prefixes: &["write.delete.", "write."] };
        Format::new(position_fields().into(), &lookup, |_, _| Ok(Mode::Full))
    }

    fn new(
        fields: Vec<Field>,
        lookup: &Lookup<'_>,
        mut mode_of: impl FnMut(i32, &Names) -> Result<Mode>,
    ) -> Result<Self> {
        let parquet = parquet_schema(&fields)?;
        let mut named = Vec::new();
        fields.iter().for_each(|field| name_leaves(field, [field.name.clone(), field.name.clone()], &mut named));
        let (mut properties, mut leaves) = (file_properties(lookup)?, Vec::new());
        for ((id, names), column) in named.into_iter().zip(SchemaDescriptor::new(parquet.clone()).columns()) {
            properties = column_properties(properties, lookup, &names, column.path())?;
            // Java would compare them in another order than they are written in.
            if column.logical_type_ref() == Some(&LogicalType::Uuid) {
                properties = properties.set_column_statistics_enabled(column.path().clone(), EnabledStatistics::None);
            }
            leaves.push(Leaf { id, mode: mode_of(id, &names)?, path: column.path().clone() });
        }
        let row_group_bytes = lookup.size("parquet.row-group-size-bytes", 128 << 20)? as u64;
        let arrow = Arc::new(ArrowSchema::new(arrow_fields(&fields)));
        Ok(Format { fields, row_group_bytes, arrow, parquet, leaves, properties })
    }

    /// Encoders for one row group. They can be for any file of this format.
    pub(super) fn column_writers(&self, properties: Arc<WriterProperties>) -> Result<Vec<ArrowColumnWriter>> {
        let nowhere = SerializedFileWriter::new(std::io::sink(), self.parquet.clone(), properties)?;
        Ok(ArrowRowGroupWriterFactory::new(&nowhere, self.arrow.clone()).create_column_writers(0)?)
    }

    /// `suits_dictionary` has a flag for each leaf.
    pub(crate) fn writer_properties(&self, suits_dictionary: &[bool]) -> WriterProperties {
        let plain = self.leaves.iter().zip(suits_dictionary).filter(|(_, suits)| !**suits);
        let turn_off = |properties: WriterPropertiesBuilder, (leaf, _): (&Leaf, _)| {
            properties.set_column_dictionary_enabled(leaf.path.clone(), false)
        };
        plain.fold(self.properties.clone(), turn_off).build()
    }
}

/// A column's whole name, and the one without the `element` or `value` before a struct's field.
type Names = [String; 2];

fn name_leaves(field: &Field, [long, short]: Names, leaves: &mut Vec<(i32, Names)>) {
    for child in field.children() {
        let is_left_out = !matches!(field.kind, Kind::Struct(_)) && matches!(child.kind, Kind::Struct(_));
        let short = if is_left_out { short.clone() } else { format!("{short}.{}", child.name) };
        name_leaves(child, [format!("{long}.{}", child.name), short], leaves);
    }
    if field.children().is_empty() {
        leaves.push((field.id, [long, short]));
    }
}

fn file_properties(lookup: &Lookup<'_>) -> Result<WriterPropertiesBuilder> {
    let version = lookup.read("parquet.page-version", |text| match text {
        "v1" => Some(WriterVersion::PARQUET_1_0),
        "v2" => Some(WriterVersion::PARQUET_2_0),
        _ => None,
    })?;
    let page_rows = lookup.size("parquet.page-row-limit", 20_000)?;
    Ok(WriterProperties::builder()
        .set_compression(compression(lookup)?)
        .set_writer_version(version.unwrap_or(WriterVersion::PARQUET_1_0))
        // Spark's vectorized reader fails on the encodings that v2 pages have by default.
        .set_encoding(Encoding::PLAIN)
        .set_data_page_size_limit(lookup.size("parquet.page-size-bytes", 1 << 20)?)
        .set_data_page_row_count_limit(page_rows)
        .set_write_batch_size(page_rows.min(1_024))
        .set_dictionary_page_size_limit(lookup.size("parquet.dict-size-bytes", 2 << 20)?))
}

fn compression(lookup: &Lookup<'_>) -> Result<Compression> {
    const LEVEL: &str = "parquet.compression-level";
    // A table that names no codec is from before zstd became the default.
    let codec = lookup.read("parquet.compression-codec", |name| match name {
        "zstd" => ZstdLevel::try_new(3).ok().map(Compression::ZSTD),
        "gzip" => Some(Compression::GZIP(GzipLevel::default())),
        "brotli" => Some(Compression::BROTLI(BrotliLevel::default())),
        "snappy" => Some(Compression::SNAPPY),
        "lz4" => Some(Compression::LZ4),
        "lz4_raw" => Some(Compression::LZ4_RAW),
        "uncompressed" | "none" => Some(Compression::UNCOMPRESSED),
        _ => None,
    })?;
    let codec = codec.unwrap_or(Compression::GZIP(GzipLevel::default()));
    let at_level = lookup.read(LEVEL, |level| match codec {
        Compression::ZSTD(_) => ZstdLevel::try_new(level.parse::<i32>().ok()?.max(1)).ok().map(Compression::ZSTD),
        Compression::GZIP(_) => {
            GzipLevel::try_new(level.parse().ok().filter(|level| *level <= 9)?).ok().map(Compression::GZIP)
        }
        Compression::BROTLI(_) => BrotliLevel::try_new(level.parse().ok()?).ok().map(Compression::BROTLI),
        other => Some(other),
    })?;
    Ok(at_level.unwrap_or(codec))
}

fn column_properties(
    mut properties: WriterPropertiesBuilder,
    lookup: &Lookup<'_>,
    names: &Names,
    path: &ColumnPath,
) -> Result<WriterPropertiesBuilder> {
    if lookup.of_column("parquet.stats-enabled", names)? == Some(false) {
        properties = properties.set_column_statistics_enabled(path.clone(), EnabledStatistics::None);
    }
    if lookup.of_column("parquet.dict-encoding-enabled", names)? == Some(false) {
        properties = properties.set_column_dictionary_enabled(path.clone(), false);
    }
    if lookup.of_column("parquet.bloom-filter-enabled", names)? == Some(true) {
        let Chance(fpp) = lookup.of_column("parquet.bloom-filter-fpp", names)?.unwrap_or(Chance(0.01));
        // The writer takes no size, so this is how many values fill the largest filter that is allowed.
        let bits = f64::from(8 << lookup.size("parquet.bloom-filter-max-bytes", 1 << 20)?.ilog2().min(27));
        let most = (bits * -(1.0 - fpp.powf(0.125)).ln() / 8.0) as u64;
        let distinct = lookup.of_column("parquet.bloom-filter-ndv", names)?.map_or(most, |given: u64| given.min(most));
        properties = properties.set_column_bloom_filter_fpp(path.clone(), fpp);
        properties = properties.set_column_bloom_filter_ndv(path.clone(), distinct.max(1));
    }
    Ok(properties)
}

fn expected(property: &str) -> &'static str {
    match property.split(".column.").next().unwrap_or(property) {
        "parquet.compression-codec" => "zstd, gzip, snappy, brotli, lz4, lz4_raw or uncompressed",
        "parquet.compression-level" => "a level up to 22 for zstd, 9 for gzip (the default codec) or 11 for brotli",
        "parquet.page-version" => "v1 or v2",
        "parquet.bloom-filter-fpp" => "a number between 0 and 1",
        "metadata.metrics" | "metadata.metrics.default" => "none, counts, truncate(N) or full",
        flag if flag.ends_with("-enabled") => "true or false",
        _ => "a whole number above 0",
    }
}

struct Chance(f64);

impl FromStr for Chance {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        text.parse().ok().filter(|chance| *chance > 0.0 && *chance < 1.0).map(Chance).ok_or(())
    }
}

struct Lookup<'a> {
    properties: &'a Properties,
    /// The first under which the table has a property counts.
    prefixes: &'a [&'a str],
}

impl Lookup<'_> {
    fn read<T>(&self, suffix: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let given =
            self.prefixes.iter().filter_map(|prefix| self.properties.get_key_value(&format!("{prefix}{suffix}")));
        let Some((name, text)) = given.into_iter().find(|(_, text)| !text.trim().is_empty()) else { return Ok(None) };
        let invalid = || Error::Invalid(format!("table property {name} is {text:?}: expected {}", expected(suffix)));
        parse(&text.trim().to_ascii_lowercase()).map(Some).ok_or_else(invalid)
    }

    fn get<T: FromStr>(&self, suffix: &str) -> Result<Option<T>> {
        self.read(suffix, |text| text.parse().ok())
    }

    fn size(&self, suffix: &str, default: usize) -> Result<usize> {
        Ok(self.get(suffix)?.map_or(default, NonZeroUsize::get))
    }

    fn of_column<T: FromStr>(&self, family: &str, [long, short]: &Names) -> Result<Option<T>> {
        Ok(self.get(&format!("{family}.column.{long}"))?.or(self.get(&format!("{family}.column.{short}"))?))
    }
}
