//! A manifest's entries, with what it takes to tell which rows a file holds or deletes.

use std::hash::{Hash, Hasher};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, Months, TimeDelta};

use super::avro::{self, How, Record, Wanted};
use super::datum::{decimal_digits, unscaled};
use super::fields::entry;
use super::{Content, Datum, ManifestRef, NO_PATH, content_of, inherited_sequence, is_live, leaf};
use crate::metadata::{Column, Spec};
use crate::{Place, Result, Table, blocking};

/// The column of a position delete file that names data files.
pub(super) const DELETED_PATH: i64 = 2_147_483_546;

#[derive(Debug, Clone)]
pub struct FileEntry {
    pub place: Place,
    /// Of a deletion vector, its own size and not its Puffin file's.
    pub size: u64,
    pub content: Content,
    pub rows: i64,
    pub sequence: i64,
    pub partition: Partition,
    /// Of the column that was asked for. For position deletes, of the paths that they name.
    pub bounds: Bounds,
    /// The one data file that its deletes are for, where it says so.
    pub referenced: Option<String>,
    /// Set for a deletion vector.
    pub offset: Option<i64>,
    pub(super) is_parquet: bool,
    /// Its place among all the entries of its manifest.
    pub(super) position: usize,
}

#[derive(Debug, Clone, Default)]
pub struct Bounds {
    pub lower: Option<Vec<u8>>,
    pub upper: Option<Vec<u8>>,
    pub nulls: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Deserialize, serde::Serialize)]
pub struct Partition {
    pub spec_id: i64,
    /// By field id.
    pub(super) values: Vec<(i64, Datum)>,
}

impl Partition {
    pub fn value(&self, field_id: i64) -> Option<&Datum> {
        self.values.iter().find(|(id, _)| *id == field_id).map(|(_, value)| value)
    }

    /// The same for equal partitions, whoever wrote them. Very rarely also for others.
    pub fn key(&self) -> u64 {
        let mut hasher = std::hash::DefaultHasher::new();
        self.spec_id.hash(&mut hasher);
        self.values
            .iter()
            .filter(|(_, value)| *value != Datum::Null)
            .for_each(|(_, value)| value.likeness().hash(&mut hasher));
        hasher.finish()
    }

    /// As in a path: `day=2026-01-31/region=eu`.
    pub fn label(&self, spec: &Spec, columns: &[Column]) -> String {
        self.texts(spec, columns).map(|(name, text)| format!("{name}={text}")).collect::<Vec<_>>().join("/")
    }

    /// The name and value of each field that is still in use.
    pub(crate) fn texts<'a>(&self, spec: &'a Spec, columns: &[Column]) -> impl Iterator<Item = (&'a str, String)> {
        spec.fields.iter().filter(|field| field.transform != "void").map(|field| {
            let source = columns.iter().find(|column| Some(column.id) == field.source_id);
            let keeps_type = field.transform == "identity" || field.transform.starts_with("truncate");
            let kind = source.filter(|_| keeps_type).map_or(&field.transform, |column| &column.kind);
            let text = match self.value(field.id) {
                Some(Datum::Number(number)) => number_label(kind, *number).unwrap_or_else(|| number.to_string()),
                Some(Datum::Bytes(bytes)) => {
                    bytes_label(kind, bytes).unwrap_or_else(|| String::from_utf8_lossy(bytes).into())
                }
                _ => "null".to_owned(),
            };
            (field.name.as_str(), text)
        })
    }
}

fn bytes_label(kind: &str, bytes: &[u8]) -> Option<String> {
    match kind.split(['(', '[']).next()? {
        "uuid" => uuid::Uuid::from_slice(bytes).ok().map(|uuid| uuid.to_string()),
        "binary" | "fixed" => Some(BASE64_STANDARD.encode(bytes)),
        "decimal" => {
            let (number, scale) = (unscaled(bytes)?, decimal_digits(kind)?.1 as usize);
            let mut digits = format!("{:01$}", number.unsigned_abs(), scale + 1);
            digits.insert(digits.len() - scale, '.');
            Some([if number < 0 { "-" } else { "" }, digits.trim_end_matches('.')].concat())
        }
        _ => None,
    }
}

fn number_label(kind: &str, number: i64) -> Option<String> {
    let after = |span: Option<TimeDelta>| DateTime::UNIX_EPOCH.checked_add_signed(span?);
    let (time, format) = match kind {
        "boolean" => return Some((number != 0).to_string()),
        "year" => return Some(number.checked_add(1970)?.to_string()),
        "float" | "double" => return Some(f64::from_bits(number as u64).to_string()),
        "month" => (DateTime::UNIX_EPOCH.checked_add_months(Months::new(number.try_into().ok()?)), "%Y-%m"),
        "day" | "date" => (after(TimeDelta::try_days(number)), "%Y-%m-%d"),
        "hour" => (after(TimeDelta::try_hours(number)), "%Y-%m-%d-%H"),
        "timestamp" | "timestamptz" => (DateTime::from_timestamp_micros(number), "%Y-%m-%dT%H:%M:%S%.f"),
        _ => return None,
    };
    Some(time?.naive_utc().format(format).to_string())
}

impl Table {
    /// The live entries, with the bounds of the column `column_id` for data files.
    pub async fn read_entries(&self, manifest: ManifestRef, column_id: Option<i64>) -> Result<Vec<FileEntry>> {
        let contents = self.storage.read(&manifest.place).await?;
        let locator = self.locator.clone();
        let field_ids = manifest.spec_id.map(|id| self.metadata.partition_field_ids(id)).unwrap_or_default();
        blocking(move || {
            let (mut entries, mut deleted, mut locate) = (Vec::new(), 0, locator.for_many());
            avro::read(&contents, |row: Row| {
                if !is_live(row.status)? {
                    deleted += 1;
                    return Ok(());
                }
                let content = content_of(row.content)?;
                let column_id = if content == Content::Data { column_id } else { Some(DELETED_PATH) };
                let [nulls, lower, upper] = row.statistics.map(|pairs| pairs?.into_entry(column_id?));
                let bytes = |bound| if let Some(Datum::Bytes(bytes)) = bound { Some(bytes) } else { None };
                let nulls = if let Some(Datum::Number(count)) = nulls { Some(count) } else { None };
                let sequence = row.sequence.or(inherited_sequence(row.status, manifest.sequence));
                entries.push(FileEntry {
                    place: locate(&row.path.ok_or(NO_PATH)?)?,
                    size: row.vector_size.filter(|_| row.offset.is_some()).unwrap_or(row.size).try_into().unwrap_or(0),
                    content,
                    rows: row.rows,
                    sequence: sequence.ok_or("an existing entry has no sequence number")?,
                    partition: Partition {
                        spec_id: manifest.spec_id.ok_or("its list gives it no spec")?,
                        values: by_spec(row.partition, &field_ids),
                    },
                    bounds: Bounds { lower: bytes(lower), upper: bytes(upper), nulls },
                    referenced: row.referenced,
                    offset: row.offset,
                    is_parquet: row.is_parquet,
                    position: entries.len() + deleted,
                });
                Ok(())
            })
            .and_then(|()| Ok(manifest.check(entries.len() as i64, deleted as i64, contents.len() as i64)?))
            .map_err(|problem| problem.of(&manifest.place))?;
            Ok(entries)
        })
        .await
    }
}

/// Values are in the order of their spec's fields, which tells them apart where their ids are absent or not the spec's.
pub(super) fn by_spec<T>(mut values: Vec<(i64, T)>, field_ids: &[i64]) -> Vec<(i64, T)> {
    if values.len() == field_ids.len() && values.iter().any(|(id, _)| !field_ids.contains(id)) {
        values.iter_mut().zip(field_ids).for_each(|((id, _), of_spec)| *id = *of_spec);
    }
    values
}

const STATISTICS: [i64; 3] = [entry::NULL_COUNTS, entry::LOWER_BOUNDS, entry::UPPER_BOUNDS];

#[derive(Default)]
struct Row {
    status: Option<i64>,
    sequence: Option<i64>,
    content: i64,
    path: Option<String>,
    is_parquet: bool,
    partition: Vec<(i64, Datum)>,
    rows: i64,
    size: i64,
    /// Null counts, lower bounds and upper bounds.
    statistics: [Option<Datum>; 3],
    referenced: Option<String>,
    offset: Option<i64>,
    vector_size: Option<i64>,
}

impl Record for Row {
    const WANTED: &'static [Wanted] = &[
        leaf(entry::STATUS),
        leaf(entry::SEQUENCE),
        Wanted {
            id: entry::FILE,
            how: How::Inside(&[
                leaf(entry::CONTENT),
                leaf(entry::PATH),
                leaf(entry::FORMAT),
                Wanted { id: entry::PARTITION, how: How::EachField },
                leaf(entry::ROWS),
                leaf(entry::SIZE),
                Wanted { id: entry::NULL_COUNTS, how: How::Whole },
                Wanted { id: entry::LOWER_BOUNDS, how: How::Whole },
                Wanted { id: entry::UPPER_BOUNDS, how: How::Whole },
                leaf(entry::REFERENCED),
                leaf(entry::VECTOR_OFFSET),
                leaf(entry::VECTOR_SIZE),
            ]),
        },
    ];

    fn number(&mut self, field_id: i64, value: i64) {
        match field_id {
            entry::STATUS => self.status = Some(value),
            entry::SEQUENCE => self.sequence = Some(value),
            entry::CONTENT => self.content = value,
            entry::ROWS => self.rows = value,
            entry::SIZE => self.size = value,
            entry::VECTOR_OFFSET => self.offset = Some(value),
            entry::VECTOR_SIZE => self.vector_size = Some(value),
            _ => {}
        }
    }

    fn text(&mut self, field_id: i64, value: &str) {
        match field_id {
            entry::PATH => self.path = Some(value.to_owned()),
            entry::FORMAT => self.is_parquet = value.eq_ignore_ascii_case("parquet"),
            entry::REFERENCED => self.referenced = Some(value.to_owned()),
            _ => {}
        }
    }

    fn whole(&mut self, field_id: i64, value: Datum) {
        match STATISTICS.iter().position(|id| *id == field_id) {
            Some(index) => self.statistics[index] = Some(value),
            None => self.partition.push((field_id, value)),
        }
    }
}
