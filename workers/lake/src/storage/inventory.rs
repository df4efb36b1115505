//! S3 Inventory reports, read in place of a listing. Their entries are only hints: each may be stale.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use icesweep_settings::{StoreKind, quote};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::Type;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::walk::{Chunks, from_blocking};
use super::{FileStat, Storage};
use crate::metadata::GZIP_MAGIC;
use crate::{Error, Place, Result};

/// The columns that are read, in lower case and without underscores, since the formats spell them differently.
const COLUMNS: [&str; 5] = ["key", "size", "lastmodifieddate", "islatest", "isdeletemarker"];

pub struct Inventory {
    pub manifest: Place,
    report: Report,
    storage: Arc<dyn Storage>,
}

pub struct Entry {
    /// Where it may be: a report's keys are URL-encoded or not, and nothing says which. The likelier comes first.
    pub readings: Vec<Place>,
    pub stat: FileStat,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    source_bucket: String,
    file_format: String,
    #[serde(default)]
    file_schema: String,
    files: Vec<ReportFile>,
}

#[derive(Deserialize)]
struct ReportFile {
    key: String,
}

struct Row {
    key: String,
    stat: FileStat,
    is_current: bool,
}

impl Inventory {
    /// `location` is a `manifest.json`, or the folder whose subfolders each hold one and are named by date.
    pub async fn open(storage: Arc<dyn Storage>, location: &Place) -> Result<Self> {
        let manifest =
            if location.name().ends_with(".json") { location.clone() } else { newest(&*storage, location).await? };
        let json = crate::metadata::unpack(&manifest, storage.read(&manifest).await?)?;
        let report: Report = serde_json::from_slice(&json).map_err(|problem| Error::corrupt(&manifest, problem))?;
        if !["csv", "parquet"].contains(&report.file_format.to_ascii_lowercase().as_str()) {
            let format = quote(&report.file_format);
            return Err(Error::Unsupported(format!(
                "the inventory {manifest} is in {format}; only CSV and Parquet are read"
            )));
        }
        Ok(Inventory { manifest, report, storage })
    }

    pub fn covers(&self, folder: &Place) -> bool {
        folder
            .object()
            .is_some_and(|object| object.store() == Some(StoreKind::S3) && object.bucket == self.report.source_bucket)
    }

    /// The current objects below any of `folders`, which it must cover.
    pub fn entries(&self, folders: &[Place]) -> BoxStream<'_, Result<Vec<Entry>>> {
        let is_csv = self.report.file_format.eq_ignore_ascii_case("csv");
        let folders: Arc<[Place]> = folders.into();
        let files = futures::stream::iter(0..self.report.files.len()).then(move |index| {
            let (file, folders) = (self.place_of(&self.report.files[index]), folders.clone());
            let schema = self.report.file_schema.clone();
            async move {
                let contents = self.storage.read(&file).await?;
                Ok::<_, Error>(from_blocking(move |chunks| {
                    let each = |row: Row| take(row, is_csv, &folders, chunks);
                    let outcome =
                        if is_csv { read_csv(&contents, &schema, each) } else { read_parquet(contents.into(), each) };
                    outcome.map_err(|problem| Error::corrupt(&file, problem))
                }))
            }
        });
        files.try_flatten().boxed()
    }

    /// A report that has been copied to disk keeps its `data` folder beside the dated ones.
    fn place_of(&self, file: &ReportFile) -> Place {
        let name = file.key.rsplit('/').next().unwrap_or_default();
        self.manifest.with_key(&file.key).unwrap_or_else(|| self.manifest.parent().parent().join("data").join(name))
    }
}

async fn newest(storage: &dyn Storage, folder: &Place) -> Result<Place> {
    let children = storage.children(folder).await?.unwrap_or_default();
    let dated = children.iter().filter(|child| child.is_folder && child.name.starts_with(|c: char| c.is_ascii_digit()));
    let mut candidates: Vec<Place> = dated.map(|child| folder.join(&child.name)).collect();
    candidates.sort();
    // The manifest is written last, so a folder without one is a report that is still being made.
    for manifest in candidates.iter().chain([folder]).rev().map(|folder| folder.join("manifest.json")) {
        if storage.stat(vec![manifest.clone()]).await?.iter().any(Option::is_some) {
            return Ok(manifest);
        }
    }
    Err(Error::Unsupported(format!("there is no inventory report in {folder}")))
}

/// False once nobody wants more.
fn take(row: Row, is_likely_encoded: bool, folders: &[Place], chunks: &mut Chunks<Entry>) -> bool {
    let mut keys = vec![row.key.clone()];
    keys.extend(percent_decode_str(&row.key).decode_utf8().ok().map(Into::into));
    keys.extend(decode_key(&row.key));
    keys.dedup();
    if is_likely_encoded {
        keys.reverse();
    }
    let places = keys.iter().filter(|key| !key.ends_with('/')).filter_map(|key| folders.first()?.with_key(key));
    let is_wanted =
        |place: &Place| !place.has_dot_segments() && folders.iter().any(|folder| place.below(folder).is_some());
    let readings: Vec<Place> = places.filter(is_wanted).collect();
    if row.is_current && !readings.is_empty() {
        chunks.push(Entry { readings, stat: row.stat })
    } else {
        chunks.is_wanted()
    }
}

/// S3 writes a space as `+`. `None` if the key is not UTF-8.
pub(super) fn decode_key(key: &str) -> Option<String> {
    percent_decode_str(&key.replace('+', " ")).decode_utf8().ok().map(Into::into)
}

fn column_name(name: &str) -> String {
    name.trim().to_ascii_lowercase().replace('_', "")
}

fn read_csv(contents: &[u8], schema: &str, mut each: impl FnMut(Row) -> bool) -> Result<(), String> {
    let [key, size, modified, is_latest, is_marker] =
        COLUMNS.map(|wanted| schema.split(',').position(|name| column_name(name) == wanted));
    let text: Box<dyn Read> = match contents.starts_with(GZIP_MAGIC) {
        true => Box::new(flate2::bufread::MultiGzDecoder::new(contents)),
        false => Box::new(contents),
    };
    for record in csv::ReaderBuilder::new().has_headers(false).from_reader(text).into_records() {
        let record = record.map_err(|problem| problem.to_string())?;
        let field = |column: Option<usize>| record.get(column?);
        let says = |column, word: &str| field(column).is_some_and(|text: &str| text.eq_ignore_ascii_case(word));
        let time = field(modified).and_then(|text| chrono::DateTime::parse_from_rfc3339(text).ok());
        let size = field(size).and_then(|text| text.parse().ok()).unwrap_or(0);
        let row = Row {
            key: field(key).ok_or("it has no Key column")?.to_owned(),
            stat: FileStat { size, modified_ms: time.map(|time| time.timestamp_millis()) },
            is_current: !says(is_latest, "false") && !says(is_marker, "true"),
        };
        if !each(row) {
            break;
        }
    }
    Ok(())
}

fn read_parquet(contents: Bytes, mut each: impl FnMut(Row) -> bool) -> Result<(), String> {
    let text = |problem: parquet::errors::ParquetError| problem.to_string();
    let reader = SerializedFileReader::new(contents).map_err(text)?;
    let schema = reader.metadata().file_metadata().schema();
    let fields = schema.get_fields().iter().filter(|field| COLUMNS.contains(&column_name(field.name()).as_str()));
    let wanted =
        Type::group_type_builder(schema.name()).with_fields(fields.cloned().collect()).build().map_err(text)?;
    for record in reader.get_row_iter(Some(wanted)).map_err(text)? {
        let (mut key, mut stat, mut is_current) = (None, FileStat { size: 0, modified_ms: None }, true);
        for (name, field) in record.map_err(text)?.into_columns() {
            match (column_name(&name).as_str(), field) {
                ("key", Field::Str(text)) => key = Some(text),
                ("size", Field::Long(size)) => stat.size = size.unsigned_abs(),
                (_, Field::TimestampMillis(time)) => stat.modified_ms = Some(time),
                (_, Field::TimestampMicros(time)) => stat.modified_ms = Some(time / 1_000),
                ("islatest", Field::Bool(false)) | ("isdeletemarker", Field::Bool(true)) => is_current = false,
                _ => {}
            }
        }
        if !each(Row { key: key.ok_or("it has no key column")?, stat, is_current }) {
            break;
        }
    }
    Ok(())
}
