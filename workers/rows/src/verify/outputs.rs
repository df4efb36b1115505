//! Reads outputs back from storage, and checks what their manifest entries will say against their rows.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef};
use arrow_buffer::NullBuffer;
use parquet::file::metadata::RowGroupMetaData;

use super::cells::{Digest, Reader, rows_of};
use super::copies::fingerprint;
use super::order::OrderCheck;
use super::scalars::{self, Visitor, in_nanos, leaf_at, nanos_in};
use crate::read::chunks::{extremes, id_of};
use crate::read::columns::Node;
use crate::read::file::{Batch, ParquetFile};
use crate::read::scan::{pipe, scan};
use crate::table::types::{Field, Kind, Primitive};
use crate::table::value::Value;
use crate::{ColumnMetrics, Error, File, PartitionValue, Result, Store, Written};

#[derive(Default)]
pub(crate) struct Found {
    digest: Digest,
    /// A column with a value that belongs in another partition.
    misplaced: Option<String>,
}

impl Found {
    pub(crate) fn compare(self, expected: Digest) -> Result<()> {
        if self.digest != expected {
            let (found, expected) = (self.digest.rows, expected.rows);
            return Err(Error::Mismatch(format!(
                "the {found} rows that were written are not the {expected} that were read"
            )));
        }
        self.misplaced.map_or(Ok(()), |column| Err(Error::Misplaced(column)))
    }
}

pub(crate) fn read_back(
    store: &Arc<dyn Store>,
    fields: &[Field],
    partition: &[PartitionValue],
    outputs: &[Written],
    order: &mut OrderCheck<'_>,
) -> Result<Found> {
    let file = |output: &Written| File { path: output.path.clone(), size: output.size, ..File::default() };
    let files: Vec<File> = outputs.iter().map(file).collect();
    let mut found = Found::default();
    for (output, file) in outputs.iter().zip(scan(store, files.iter().collect())) {
        file.and_then(|file| check(&file, output, fields, partition, order, &mut found)).map_err(as_mismatch)?;
    }
    Ok(found)
}

/// An output that cannot be read is no fault of the table's.
pub(crate) fn as_mismatch(error: Error) -> Error {
    match error {
        Error::Corrupt { .. } | Error::Inexact { .. } => Error::Mismatch(format!("the new file {error}")),
        other => other,
    }
}

fn check(
    file: &ParquetFile,
    output: &Written,
    fields: &[Field],
    partition: &[PartitionValue],
    order: &mut OrderCheck<'_>,
    found: &mut Found,
) -> Result<()> {
    let wrong = |what: &str| Err(Error::Mismatch(format!("the new file {} has {what}", output.path)));
    if (file.size, file.rows()) != (output.size, output.rows) {
        return wrong("another size or count of rows than was recorded");
    }
    let mut leaves = Vec::new();
    if !find_leaves(fields, file.nodes(), Some(&[]), &mut leaves) {
        return wrong("other columns than the table");
    }
    let mut watches: Vec<Watch<'_>> = leaves.into_iter().map(|leaf| Watch::new(leaf, output, partition)).collect();
    let mut encoded = (0..file.row_groups().len()).filter(|index| !output.copied.contains_key(index));
    let decode = |send: &dyn Fn(_) -> Result<()>| encoded.try_for_each(|index| file.read_row_group(index, None, send));
    pipe(decode, |batch| {
        let (columns, is_in_order) = rayon::join(
            || Reader::plain(file).columns(fields, &batch).map(|columns| rows_of(&columns)),
            || {
                watches.iter_mut().for_each(|watch| watch.see(&batch.columns));
                order.accepts(file, &batch)
            },
        );
        columns?.into_iter().for_each(|row| found.digest.add(row));
        if is_in_order { Ok(()) } else { wrong("a row that is out of order") }
    })?;
    for (&index, encoded) in &output.copied {
        let Some(group) = file.row_groups().get(index) else { return wrong("too few row groups") };
        let cells =
            |fields: &[Field], batch: &Batch| Reader::plain(file).columns(fields, batch).map(|all| rows_of(&all));
        found
            .digest
            .add_many(group.num_rows() as u64, fingerprint(Reader::plain(file), (index, encoded), fields, cells)?);
        let mut unproven: Vec<_> =
            watches.iter_mut().filter_map(|watch| (!watch.see_footer(group)).then_some(watch)).collect();
        let mut wanted: Vec<usize> = unproven.iter().map(|watch| watch.leaf.path[0]).collect();
        wanted.dedup();
        file.read_row_group(index, Some(&wanted), |batch| {
            unproven.iter_mut().for_each(|watch| watch.see(&batch.columns));
            Ok(())
        })?;
    }
    for watch in watches {
        let name = &watch.leaf.field.name;
        if let Some(what) = watch.fault() {
            return wrong(&format!("a wrong {what} for column {name:?}"));
        }
        found.misplaced = found.misplaced.take().or(watch.is_misplaced.then(|| format!("{name:?}")));
    }
    Ok(())
}

/// A primitive field outside every list and map.
struct Leaf<'a> {
    field: &'a Field,
    kind: Primitive,
    node: &'a Node,
    /// Its position at each depth.
    path: Vec<usize>,
}

/// False unless the file has just these fields. `above` is `None` inside a list or a map.
fn find_leaves<'a>(
    fields: &'a [Field],
    nodes: &'a [Node],
    above: Option<&[usize]>,
    leaves: &mut Vec<Leaf<'a>>,
) -> bool {
    let mut pairs = fields.iter().zip(nodes).enumerate();
    fields.len() == nodes.len()
        && pairs.all(|(index, (field, node))| {
            let path = above.map(|above| [above, &[index]].concat());
            if let (Kind::Primitive(kind), Some(path)) = (&field.kind, &path) {
                leaves.push(Leaf { field, kind: *kind, node, path: path.clone() });
            }
            let path = path.filter(|_| matches!(field.kind, Kind::Struct(_)));
            node.id == Some(field.id) && find_leaves(field.children(), &node.children, path.as_deref(), leaves)
        })
}

struct Watch<'a> {
    leaf: Leaf<'a>,
    claimed: Option<&'a ColumnMetrics>,
    lower: Option<Value<'a>>,
    upper: Option<Value<'a>>,
    partition: Vec<&'a PartitionValue>,
    /// Values, nulls and NaNs.
    counts: [i64; 3],
    is_out_of_bounds: bool,
    is_misplaced: bool,
}

impl<'a> Watch<'a> {
    fn new(leaf: Leaf<'a>, output: &'a Written, partition: &'a [PartitionValue]) -> Self {
        let claimed = output.columns.iter().find(|column| column.id == leaf.field.id);
        let bounds = claimed.map_or([&None; 2], |claimed| [&claimed.lower, &claimed.upper]);
        let [lower, upper] =
            bounds.map(|bytes| Some(in_nanos(Value::from_bytes(leaf.kind, bytes.as_ref()?)?, leaf.kind)));
        let is_unusable = |(bytes, value): (&Option<Vec<u8>>, &Option<Value<'_>>)| {
            bytes.is_some() && value.as_ref().is_none_or(Value::is_nan)
        };
        let is_out_of_bounds = bounds.into_iter().zip([&lower, &upper]).any(is_unusable);
        let partition = partition.iter().filter(|part| part.source_id == leaf.field.id).collect();
        Watch { leaf, claimed, lower, upper, partition, counts: [0; 3], is_out_of_bounds, is_misplaced: false }
    }

    fn see(&mut self, columns: &[Option<ArrayRef>]) {
        let Leaf { kind, node, path, .. } = &self.leaf;
        let (Some((array, nulls)), Some(meaning)) = (leaf_at(columns, path), node.meaning) else { return };
        let null_count = nulls.as_ref().map_or(0, NullBuffer::null_count);
        self.is_misplaced |= null_count > 0 && !self.partition.iter().all(|part| part.admits(None));
        self.counts[0] += array.len() as i64;
        self.counts[1] += null_count as i64;
        scalars::visit(array, meaning, *kind, Values { nulls: nulls.filter(|_| null_count > 0), watch: self });
    }

    /// False unless the footer shows that the row group is within the bounds. Its values must then be seen.
    fn see_footer(&mut self, group: &RowGroupMetaData) -> bool {
        let chunk = group.columns().iter().find(|chunk| id_of(chunk) == Some(self.leaf.field.id));
        let known = chunk.and_then(extremes).zip(self.leaf.node.meaning);
        let Some(((nulls, range), meaning)) = known.filter(|_| self.partition.is_empty()) else {
            return self.claimed.is_none() && self.partition.is_empty();
        };
        let was_out_of_bounds = std::mem::take(&mut self.is_out_of_bounds);
        scalars::visit(&range, meaning, self.leaf.kind, Values { nulls: None, watch: self });
        let is_proven = !std::mem::replace(&mut self.is_out_of_bounds, was_out_of_bounds);
        if is_proven {
            self.counts[0] += group.num_rows();
            self.counts[1] += nulls;
        }
        is_proven
    }

    fn fault(&self) -> Option<&'static str> {
        let ColumnMetrics { values, nulls, nans, .. } = self.claimed?;
        let mut counts = [values, nulls, nans].into_iter().zip(self.counts);
        let is_miscounted = counts.any(|(claimed, found)| claimed.is_some_and(|claimed| claimed != found));
        self.is_out_of_bounds.then_some("bound").or(is_miscounted.then_some("count"))
    }
}

/// One batch of a watched leaf.
struct Values<'a, 'b> {
    watch: &'a mut Watch<'b>,
    nulls: Option<NullBuffer>,
}

impl Values<'_, '_> {
    fn check<'v, T: Copy>(
        self,
        values: impl Iterator<Item = T>,
        compare: impl Fn(&T, &T) -> Ordering,
        value: impl Fn(T) -> Value<'v>,
    ) {
        let (Values { watch, nulls }, mut range, mut nans) = (self, None, 0);
        let (nanos, has_partition) = (nanos_in(watch.leaf.kind), !watch.partition.is_empty());
        for (_, own) in values.enumerate().filter(|(row, _)| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row))) {
            match &mut range {
                _ if value(own).is_nan() => nans += 1,
                None => range = Some((own, own)),
                Some((_, most)) if compare(&own, most).is_gt() => *most = own,
                Some((least, _)) if compare(&own, least).is_lt() => *least = own,
                Some(_) => {}
            }
            if has_partition {
                let own = match value(own) {
                    Value::Int(time) if nanos > 1 => Value::Int(time / nanos),
                    other => other,
                };
                watch.is_misplaced |= !watch.partition.iter().all(|part| part.admits(Some(&own)));
            }
        }
        watch.counts[2] += nans;
        watch.is_out_of_bounds |= range.is_some_and(|(least, most)| {
            watch.lower.as_ref().is_some_and(|lower| value(least).compare(lower).is_lt())
                || watch.upper.as_ref().is_some_and(|upper| value(most).compare(upper).is_gt())
        });
    }
}

impl Visitor for Values<'_, '_> {
    fn ints(self, values: impl Iterator<Item = i128>) {
        self.check(values, i128::cmp, Value::Int);
    }

    fn floats(self, values: impl Iterator<Item = f64>) {
        self.check(values, f64::total_cmp, Value::Float);
    }

    fn bytes<'a>(self, values: impl Iterator<Item = &'a [u8]>) {
        self.check(values, Ord::cmp, |bytes| Value::Bytes(bytes.into()));
    }
}
