//! The counts and bounds that a manifest records of a file, taken from its values.

use std::collections::BTreeMap;
use std::str::FromStr;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef};
use arrow_buffer::NullBuffer;
use arrow_schema::DataType;

use crate::table::partition::prefix;
use crate::table::types::{Field, Kind, Primitive};
use crate::table::value::{Value, from_twos_complement};

/// A new file, or one deletion vector in it.
#[derive(Debug, Clone, Default)]
pub struct Written {
    pub path: String,
    pub size: u64,
    pub rows: u64,
    /// Where each row group starts.
    pub split_offsets: Vec<i64>,
    pub columns: Vec<ColumnMetrics>,
    /// The row groups that were copied, each with the ids of the top-level fields that were encoded all the same.
    pub copied: BTreeMap<usize, Vec<i32>>,
    /// The one data file that its deletes are for.
    pub target: Option<String>,
    /// A vector's offset and length.
    pub vector: Option<(u64, u64)>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ColumnMetrics {
    pub id: i32,
    pub size: Option<i64>,
    /// With the nulls and the NaNs.
    pub values: Option<i64>,
    pub nulls: Option<i64>,
    pub nans: Option<i64>,
    pub lower: Option<Vec<u8>>,
    pub upper: Option<Vec<u8>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    None,
    Counts,
    Truncate(usize),
    Full,
}

impl FromStr for Mode {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let width = || text.strip_prefix("truncate(")?.strip_suffix(')')?.trim().parse().ok();
        match text {
            "none" => Ok(Mode::None),
            "counts" => Ok(Mode::Counts),
            "full" => Ok(Mode::Full),
            _ => width().filter(|width| *width > 0).map(Mode::Truncate).ok_or(()),
        }
    }
}

/// What one leaf has held so far.
#[derive(Default)]
pub(super) struct Tally {
    /// Stays unset inside a list or a map, where readers use no counts or bounds.
    kind: Option<Primitive>,
    values: i64,
    nulls: i64,
    nans: i64,
    range: Option<(Value<'static>, Value<'static>)>,
}

pub(super) fn leaf_count(field: &Field) -> usize {
    field.children().iter().map(leaf_count).sum::<usize>().max(1)
}

/// `tallies` has one for each leaf of `field`. `above` marks the rows in which a struct above it is null.
pub(super) fn count(field: &Field, array: &ArrayRef, above: Option<&NullBuffer>, mut tallies: &mut [Tally]) {
    let nulls = NullBuffer::union(above, array.nulls());
    match &field.kind {
        Kind::Primitive(kind) => tallies[0].add(*kind, array, nulls.as_ref()),
        Kind::Struct(fields) => {
            for (field, column) in fields.iter().zip(array.as_struct().columns()) {
                let own;
                (own, tallies) = tallies.split_at_mut(leaf_count(field));
                count(field, column, nulls.as_ref(), own);
            }
        }
        Kind::List(_) | Kind::Map(_) | Kind::Other(_) => {}
    }
}

impl Tally {
    /// `extremes` holds the least and the greatest value, or nothing.
    pub(super) fn of_footer(kind: Primitive, values: i64, nulls: i64, extremes: &ArrayRef) -> Self {
        let mut tally = Tally { kind: Some(kind), values, nulls, ..Tally::default() };
        tally.add_rows(kind, extremes, 0..extremes.len());
        tally
    }

    pub(super) fn has_nans(&self) -> bool {
        self.nans > 0
    }

    pub(super) fn absorb(&mut self, other: Tally) {
        self.kind = self.kind.or(other.kind);
        (self.values, self.nulls, self.nans) =
            (self.values + other.values, self.nulls + other.nulls, self.nans + other.nans);
        self.widen(other.range, |value| value);
    }

    fn add(&mut self, kind: Primitive, array: &ArrayRef, nulls: Option<&NullBuffer>) {
        self.kind = Some(kind);
        self.values += array.len() as i64;
        self.nulls += nulls.map_or(0, |nulls| nulls.null_count() as i64);
        match nulls.filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => self.add_rows(kind, array, nulls.valid_indices()),
            None => self.add_rows(kind, array, 0..array.len()),
        }
    }

    fn add_rows(&mut self, kind: Primitive, array: &ArrayRef, rows: impl Iterator<Item = usize>) {
        match array.data_type() {
            DataType::Boolean => self.add_ints(array.as_boolean(), rows, |flags, row| flags.value(row)),
            DataType::Int32 => self.add_ints(array.as_primitive::<Int32Type>().values(), rows, |all, row| all[row]),
            DataType::Int64 => self.add_ints(array.as_primitive::<Int64Type>().values(), rows, |all, row| all[row]),
            DataType::Float32 => {
                let numbers = array.as_primitive::<Float32Type>().values();
                self.add_floats(rows.map(|row| numbers[row].into()));
            }
            DataType::Float64 => {
                let numbers = array.as_primitive::<Float64Type>().values();
                self.add_floats(rows.map(|row| numbers[row]));
            }
            DataType::BinaryView => self.add_bytes(array.as_binary_view(), rows, |views, row| views.value(row)),
            _ if matches!(kind, Primitive::Decimal { .. }) => {
                let unscaled = |bytes| from_twos_complement(bytes).unwrap_or_default();
                self.add_ints(array.as_fixed_size_binary(), rows, |all, row| unscaled(all.value(row)));
            }
            _ => self.add_bytes(array.as_fixed_size_binary(), rows, |all, row| all.value(row)),
        }
    }

    fn add_ints<'a, A, T>(&mut self, all: &'a A, rows: impl Iterator<Item = usize>, at: impl Fn(&'a A, usize) -> T)
    where
        T: Ord + Copy + Into<i128>,
    {
        self.widen(extremes(rows.map(|row| at(all, row)), T::lt), |number| Value::Int(number.into()));
    }

    fn add_bytes<'a, A>(
        &mut self,
        all: &'a A,
        rows: impl Iterator<Item = usize>,
        at: impl Fn(&'a A, usize) -> &'a [u8],
    ) {
        // The first bytes mostly decide, which spares a call.
        let is_before = |one: &&[u8], other: &&[u8]| match (one.first_chunk(), other.first_chunk()) {
            (Some(one), Some(other)) if one != other => u64::from_be_bytes(*one) < u64::from_be_bytes(*other),
            _ if one.first() != other.first() => one.first() < other.first(),
            _ => one < other,
        };
        self.widen(extremes(rows.map(|row| at(all, row)), is_before), |bytes| Value::Bytes(bytes.into()));
    }

    fn add_floats(&mut self, numbers: impl Iterator<Item = f64>) {
        let numbers =
            numbers.inspect(|number| self.nans += i64::from(number.is_nan())).filter(|number| !number.is_nan());
        let range = extremes(numbers, |one, other| one.total_cmp(other).is_lt());
        self.widen(range, Value::Float);
    }

    fn widen<'a, T>(&mut self, range: Option<(T, T)>, value: impl Fn(T) -> Value<'a>) {
        let Some((least, most)) = range.map(|(least, most)| (value(least), value(most))) else { return };
        let Some((lower, upper)) = &mut self.range else {
            self.range = Some((least.into_owned(), most.into_owned()));
            return;
        };
        if least.compare(lower).is_lt() {
            *lower = least.into_owned();
        }
        if most.compare(upper).is_gt() {
            *upper = most.into_owned();
        }
    }

    pub(super) fn metrics(&self, id: i32, size: i64, mode: Mode) -> Option<ColumnMetrics> {
        let mut metrics = (mode != Mode::None).then(|| ColumnMetrics { id, size: Some(size), ..Default::default() })?;
        let Some(kind) = self.kind else { return Some(metrics) };
        (metrics.values, metrics.nulls) = (Some(self.values), Some(self.nulls));
        metrics.nans = matches!(kind, Primitive::Float | Primitive::Double).then_some(self.nans);
        if let Some((least, most)) = self.range.as_ref().filter(|_| mode != Mode::Counts) {
            let width = if let Mode::Truncate(width) = mode { width } else { usize::MAX };
            (metrics.lower, metrics.upper) = bounds(kind, least.to_bytes(kind), most.to_bytes(kind), width);
        }
        Some(metrics)
    }
}

fn extremes<T: Copy>(mut values: impl Iterator<Item = T>, is_before: impl Fn(&T, &T) -> bool) -> Option<(T, T)> {
    let first = values.next()?;
    Some(values.fold((first, first), |(least, most), value| {
        (if is_before(&value, &least) { value } else { least }, if is_before(&most, &value) { value } else { most })
    }))
}

/// An upper bound that is cut is rounded up, or left out if it cannot be. Readers fail on a string that is not UTF-8.
fn bounds(kind: Primitive, least: Vec<u8>, most: Vec<u8>, width: usize) -> (Option<Vec<u8>>, Option<Vec<u8>>) {
    // Java orders a UUID as two signed numbers, and would pass over the file.
    if kind == Primitive::Uuid && [0, 8].iter().any(|half| (least[*half] ^ most[*half]) >= 0x80) {
        return (None, None);
    }
    if !matches!(kind, Primitive::String | Primitive::Binary) {
        return (Some(least), Some(most));
    }
    let (lower, start) = (prefix(kind, &least, width).to_vec(), prefix(kind, &most, width));
    let upper = match kind {
        _ if start.len() == most.len() => Some(most),
        Primitive::String => str::from_utf8(start).ok().and_then(next_text),
        _ => start.iter().rposition(|byte| *byte < 0xff).map(|last| [&start[..last], &[start[last] + 1]].concat()),
    };
    let is_readable = |bound: &Vec<u8>| kind == Primitive::Binary || str::from_utf8(bound).is_ok();
    (Some(lower).filter(is_readable), upper.filter(is_readable))
}

fn next_text(start: &str) -> Option<Vec<u8>> {
    let (index, next) =
        start.char_indices().rev().find_map(|(index, last)| Some((index, (last..=char::MAX).nth(1)?)))?;
    Some(format!("{}{next}", &start[..index]).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upper(kind: Primitive, most: &[u8]) -> Option<Vec<u8>> {
        bounds(kind, Vec::new(), most.into(), 2).1
    }

    #[test]
    fn a_cut_upper_bound_is_rounded_up_or_left_out() {
        let cases = [
            ("ab", Some("ab")),
            ("abc", Some("ac")),
            ("a\u{10ffff}c", Some("b")),
            ("a\u{d7ff}c", Some("a\u{e000}")),
            ("\u{10ffff}\u{10ffff}c", None),
        ];
        for (most, expected) in cases {
            assert_eq!(upper(Primitive::String, most.as_bytes()).as_deref(), expected.map(str::as_bytes));
        }
        assert_eq!(upper(Primitive::Binary, &[1, 0xff, 0]), Some(vec![2]));
        assert_eq!(upper(Primitive::Binary, &[0xff, 0xff, 0]), None);
        assert_eq!(upper(Primitive::String, &[0xff]), None);
    }
}
