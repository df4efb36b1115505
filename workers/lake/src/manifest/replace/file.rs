//! A manifest's live entries, with all that it takes to write them into another.

use std::sync::Arc;

use super::decode::{self, Field, Input, Outcome, Raw};
use super::encode::{PASSED_ON, put_bytes, put_list, put_long, put_optional};
use super::listed::ListedManifest;
use super::partition::PartitionType;
use crate::locator::Locator;
use crate::manifest::avro::Problem;
use crate::manifest::entries::DELETED_PATH;
use crate::manifest::fields::entry;
use crate::manifest::skip::Shape;
use crate::manifest::{ADDED, Bounds, Content, FileEntry, NO_PATH, Partition, content_of, inherited_sequence, is_live};
use crate::{Place, Result, Table, blocking};

/// Format v1 requires it, and nothing reads it.
const BLOCK_SIZE: i64 = 64 << 20;
pub(super) const MAPS: usize = 6;

#[derive(Debug, Clone)]
pub struct LiveFile {
    /// Its partition has no values if the spec's types are not known.
    pub entry: FileEntry,
    /// As the manifest spells it.
    pub path: String,
    pub format: String,
    /// For a deletion vector, of the whole Puffin file.
    pub file_size: u64,
    /// Its own, or the one that it inherits.
    pub first_row_id: Option<i64>,
    pub(super) snapshot_id: Option<i64>,
    pub(super) file_sequence: Option<i64>,
    /// The Avro of each field of [`PASSED_ON`], without the mark that says whether it is null.
    pub(super) passed_on: Box<[Option<Vec<u8>>; PASSED_ON.len()]>,
}

/// A file's place, a vector's offset, and the data sequence number.
pub type FileId = (Place, Option<i64>, i64);

/// What an entry records of one column.
#[derive(Debug, Clone, Default)]
pub struct Statistics {
    /// Its size, and its values, nulls and NaNs.
    pub counts: [Option<i64>; 4],
    /// The lower and the upper.
    pub bounds: [Option<Vec<u8>>; 2],
}

impl Table {
    pub async fn read_live_files(
        &self,
        listed: &ListedManifest,
        types: Option<&Arc<PartitionType>>,
    ) -> Result<Vec<LiveFile>> {
        let contents = self.storage.read(&listed.manifest.place).await?;
        let (listed, types, locator) = (listed.clone(), types.cloned(), self.locator.clone());
        blocking(move || read_all(&contents, &listed, types.as_deref(), &locator)).await
    }
}

pub(super) fn slot(id: i64) -> usize {
    PASSED_ON.iter().position(|known| *known == id).unwrap_or(0)
}

pub(super) fn list_of(count: usize, items: &[u8]) -> Vec<u8> {
    let mut list = Vec::with_capacity(items.len() + 4);
    put_list(&mut list, (count, items));
    list
}

impl LiveFile {
    pub fn id(&self) -> FileId {
        (self.entry.place.clone(), self.entry.offset, self.entry.sequence)
    }

    pub fn is_vector(&self) -> bool {
        self.entry.offset.is_some()
    }

    pub fn is_parquet(&self) -> bool {
        self.entry.is_parquet
    }

    pub fn equality_ids(&self) -> Vec<i32> {
        let mut input = Input(self.passed_on[slot(entry::EQUALITY_IDS)].as_deref().unwrap_or_default());
        (0..input.long().unwrap_or(0)).filter_map(|_| input.long().ok()?.try_into().ok()).collect()
    }

    pub fn sort_order_id(&self) -> Option<i64> {
        Input(self.passed_on[slot(entry::SORT_ORDER_ID)].as_deref()?).long().ok()
    }

    pub fn statistics(&self, column_id: i32) -> Statistics {
        let find = |index: usize, shape: Shape| {
            let mut input = Input(self.passed_on[index].as_ref()?);
            let mut pairs = (0..input.long().ok()?).map_while(|_| input.long().ok().zip(input.raw(&shape).ok()));
            pairs.find(|(id, _)| *id == i64::from(column_id)).map(|(_, value)| value)
        };
        Statistics {
            counts: [0, 1, 2, 3]
                .map(|index| if let Raw::Number(count) = find(index, Shape::Number)? { Some(count) } else { None }),
            bounds: [4, 5].map(|index| {
                if let Raw::Bytes(bound) = find(index, Shape::Sized)? { Some(bound.into()) } else { None }
            }),
        }
    }

    /// Frees most of its memory. It must not be written after this.
    pub fn forget_statistics(&mut self) {
        self.passed_on[..MAPS].fill(None);
    }

    /// `snapshot_id` is that of the commit, which an entry has unless it is only carried over.
    pub(super) fn write(&self, status: i64, snapshot_id: Option<i64>, version: u32, types: &PartitionType) -> Vec<u8> {
        let (mut out, entry) = (Vec::new(), &self.entry);
        put_long(&mut out, status);
        put_optional(&mut out, snapshot_id.or(self.snapshot_id), put_long);
        if version >= 2 {
            put_optional(&mut out, Some(entry.sequence), put_long);
            put_optional(&mut out, self.file_sequence.filter(|_| status != ADDED), put_long);
            put_long(&mut out, entry.content as i64);
        }
        [&self.path, &self.format].iter().for_each(|text| put_bytes(&mut out, text.as_bytes()));
        types.write(&entry.partition, &mut out);
        let numbers = [entry.rows, self.file_size as i64].into_iter().chain((version == 1).then_some(BLOCK_SIZE));
        numbers.for_each(|number| put_long(&mut out, number));
        for (_, avro) in
            PASSED_ON.iter().zip(&*self.passed_on).filter(|(id, _)| version >= 2 || **id != entry::EQUALITY_IDS)
        {
            put_optional(&mut out, avro.as_deref(), Vec::extend_from_slice);
        }
        if version >= 3 {
            put_optional(&mut out, self.first_row_id, put_long);
        }
        if version >= 2 {
            put_optional(&mut out, entry.referenced.as_deref().map(str::as_bytes), put_bytes);
        }
        if version >= 3 {
            put_optional(&mut out, entry.offset, put_long);
            put_optional(&mut out, entry.offset.map(|_| entry.size as i64), put_long);
        }
        out
    }
}

/// An entry's fields, as they are stored.
#[derive(Default)]
struct Stored<'a> {
    status: Option<i64>,
    snapshot_id: Option<i64>,
    sequence: Option<i64>,
    file_sequence: Option<i64>,
    content: Option<i64>,
    path: Option<String>,
    format: Option<String>,
    partition: Vec<(i64, Raw<'a>)>,
    rows: Option<i64>,
    size: Option<i64>,
    first_row_id: Option<i64>,
    referenced: Option<String>,
    offset: Option<i64>,
    vector_size: Option<i64>,
    passed_on: [Option<Vec<u8>>; PASSED_ON.len()],
}

impl<'a> Stored<'a> {
    fn read(&mut self, input: &mut Input<'a>, fields: &[Field]) -> Outcome<()> {
        for Field { id, shape, fields } in fields {
            match *id {
                entry::STATUS => self.status = input.number(shape)?,
                entry::SNAPSHOT_ID => self.snapshot_id = input.number(shape)?,
                entry::SEQUENCE => self.sequence = input.number(shape)?,
                entry::FILE_SEQUENCE => self.file_sequence = input.number(shape)?,
                entry::CONTENT => self.content = input.number(shape)?,
                entry::PATH => self.path = input.text(shape)?,
                entry::FORMAT => self.format = input.text(shape)?,
                entry::ROWS => self.rows = input.number(shape)?,
                entry::SIZE => self.size = input.number(shape)?,
                entry::FIRST_ROW_ID => self.first_row_id = input.number(shape)?,
                entry::REFERENCED => self.referenced = input.text(shape)?,
                entry::VECTOR_OFFSET => self.offset = input.number(shape)?,
                entry::VECTOR_SIZE => self.vector_size = input.number(shape)?,
                entry::FILE | entry::PARTITION => match input.present(shape)? {
                    None => {}
                    Some(Shape::Record(_)) if *id == entry::FILE => self.read(input, fields)?,
                    Some(Shape::Record(_)) => {
                        let values = fields.iter().map(|field| input.raw(&field.shape).map(|value| (field.id, value)));
                        self.partition = values.collect::<Outcome<_>>()?;
                    }
                    Some(_) => return Err("a file or its partition is no record"),
                },
                _ if PASSED_ON.contains(id) => self.passed_on[slot(*id)] = pass_on(input, *id, shape)?,
                _ => input.skip(shape)?,
            }
        }
        Ok(())
    }
}

/// Writers differ in which parts they make optional, so even what is only passed on is encoded anew.
fn pass_on(input: &mut Input<'_>, id: i64, shape: &Shape) -> Outcome<Option<Vec<u8>>> {
    let (mut count, mut out) = (0, Vec::new());
    let mut copy = |input: &mut Input<'_>, shape: &Shape, is_bytes: bool| match is_bytes {
        true => input.bytes(shape).map(|bytes| bytes.map(|bytes| put_bytes(&mut out, bytes))),
        false => input.number(shape).map(|number| number.map(|number| put_long(&mut out, number))),
    };
    let parts: &[bool] = match id {
        entry::KEY_METADATA | entry::SORT_ORDER_ID => {
            return Ok(copy(input, shape, id == entry::KEY_METADATA)?.map(|()| out));
        }
        entry::LOWER_BOUNDS | entry::UPPER_BOUNDS => &[false, true],
        entry::SPLIT_OFFSETS | entry::EQUALITY_IDS => &[false],
        _ => &[false, false],
    };
    let is_there = input.items(shape, |input, shapes| {
        count += 1;
        const UNLIKE: &str = "a file's statistics are not as the spec has them";
        let mut pairs = shapes.iter().zip(parts);
        (shapes.len() == parts.len()).then_some(()).ok_or(UNLIKE)?;
        pairs.try_for_each(|(shape, is_bytes)| copy(input, shape, *is_bytes)?.ok_or(UNLIKE))
    })?;
    Ok(is_there.then(|| list_of(count, &out)))
}

pub(super) fn read_all(
    contents: &[u8],
    ListedManifest { manifest, row }: &ListedManifest,
    types: Option<&PartitionType>,
    locator: &Locator,
) -> Result<Vec<LiveFile>> {
    let (mut files, mut deleted, mut next_row_id, mut locate) = (Vec::new(), 0, row.first_row_id, locator.for_many());
    let each = |input: &mut Input<'_>, fields: &[Field]| {
        let mut stored = Stored::default();
        stored.read(input, fields)?;
        if !is_live(stored.status)? {
            deleted += 1;
            return Ok(());
        }
        let (path, content) = (stored.path.ok_or(NO_PATH)?, content_of(stored.content.unwrap_or(0))?);
        let (rows, size) = stored.rows.zip(stored.size).ok_or("an entry has no count of rows, or no size")?;
        if let Some(next) = next_row_id.filter(|_| content == Content::Data && stored.first_row_id.is_none()) {
            (stored.first_row_id, next_row_id) = (Some(next), Some(next.saturating_add(rows)));
        }
        let unknown = Partition { spec_id: row.spec_id, values: Vec::new() };
        let partition = types.map_or(Some(unknown), |types| types.read(stored.partition));
        let (format, inherited) =
            (stored.format.ok_or("an entry has no format")?, inherited_sequence(stored.status, row.sequence));
        let entry = FileEntry {
            place: locate(&path)?,
            size: stored.vector_size.filter(|_| stored.offset.is_some()).unwrap_or(size).try_into().unwrap_or(0),
            content,
            rows,
            sequence: stored.sequence.or(inherited).ok_or("an existing entry has no sequence number")?,
            partition: partition.ok_or("a partition value is not of the type that its spec gives it")?,
            bounds: Bounds::default(),
            referenced: stored.referenced,
            offset: stored.offset,
            is_parquet: format.eq_ignore_ascii_case("parquet"),
            position: files.len() + deleted,
        };
        let mut file = LiveFile {
            entry,
            path,
            format,
            file_size: size.try_into().map_err(|_| "a size is negative")?,
            first_row_id: stored.first_row_id,
            snapshot_id: Some(stored.snapshot_id.or(row.snapshot_id).ok_or("an entry has no snapshot id")?),
            file_sequence: stored.file_sequence.or(inherited),
            passed_on: Box::new(stored.passed_on),
        };
        if content == Content::PositionDeletes {
            [file.entry.bounds.lower, file.entry.bounds.upper] = file.statistics(DELETED_PATH as i32).bounds;
        }
        files.push(file);
        Ok::<_, Problem>(())
    };
    decode::records(contents, entry::STATUS, each)
        .and_then(|()| Ok(manifest.check(files.len() as i64, deleted as i64, contents.len() as i64)?))
        .map_err(|problem| problem.of(&manifest.place))?;
    Ok(files)
}
