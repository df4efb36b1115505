//! Checks that rows are in a sort order, from the first output to the last. It compares values, and makes no keys.

use std::cmp::Ordering;

use arrow_buffer::NullBuffer;

use super::scalars::{self, Visitor, leaf_at, nanos_in};
use crate::read::columns::Node;
use crate::read::file::{Batch, ParquetFile};
use crate::table::order::SortField;
use crate::table::value::Value;

/// The default accepts any order.
#[derive(Default)]
pub(crate) struct OrderCheck<'a> {
    /// Each with the value of the latest row, once there is one.
    fields: Vec<(&'a SortField, Option<Option<Value<'static>>>)>,
}

impl<'a> OrderCheck<'a> {
    pub(crate) fn of(fields: &'a [SortField]) -> Self {
        OrderCheck { fields: fields.iter().map(|field| (field, None)).collect() }
    }

    /// Batches must come in order.
    pub(super) fn accepts(&mut self, file: &ParquetFile, batch: &Batch) -> bool {
        // How the row before each compares with it, by the fields so far.
        let mut orders = vec![Ordering::Equal; batch.rows];
        for (field, latest) in &mut self.fields {
            let Some((path, node)) = find(file.nodes(), field.id) else { return false };
            let (Some((array, nulls)), Some(meaning)) = (leaf_at(&batch.columns, &path), node.meaning) else {
                return false;
            };
            scalars::visit(array, meaning, field.kind, Neighbours { field, latest, nulls, orders: &mut orders });
        }
        !orders.contains(&Ordering::Greater)
    }
}

fn find(nodes: &[Node], id: i32) -> Option<(Vec<usize>, &Node)> {
    nodes.iter().enumerate().find_map(|(index, node)| {
        let (below, found) = if node.id == Some(id) { (Vec::new(), node) } else { find(&node.children, id)? };
        Some(([vec![index], below].concat(), found))
    })
}

struct Neighbours<'a> {
    field: &'a SortField,
    latest: &'a mut Option<Option<Value<'static>>>,
    nulls: Option<NullBuffer>,
    orders: &'a mut [Ordering],
}

impl Neighbours<'_> {
    fn check<'v>(self, values: impl Iterator<Item = Value<'v>>) {
        let Neighbours { field, latest, nulls, orders } = self;
        let mut before: Option<Option<Value<'v>>> = latest.take();
        for (row, (value, order)) in values.zip(orders).enumerate() {
            let value = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then_some(value);
            if let Some(before) = before.as_ref().filter(|_| order.is_eq()) {
                *order = compare(field, before.as_ref(), value.as_ref());
            }
            before = Some(value);
        }
        *latest = before.map(|value| value.map(Value::into_owned));
    }
}

fn compare(field: &SortField, one: Option<&Value<'_>>, other: Option<&Value<'_>>) -> Ordering {
    let [one, other] = [one, other].map(|value| field.transform.apply(field.kind, value?));
    let turned = |order: Ordering, is_turned: bool| if is_turned { order.reverse() } else { order };
    match (one, other) {
        (Some(one), Some(other)) if one.is_nan() || other.is_nan() => {
            turned(one.is_nan().cmp(&other.is_nan()), field.is_descending)
        }
        (Some(one), Some(other)) => turned(one.compare(&other), field.is_descending),
        (one, other) => turned(one.is_some().cmp(&other.is_some()), !field.has_nulls_first),
    }
}

impl Visitor for Neighbours<'_> {
    fn ints(self, values: impl Iterator<Item = i128>) {
        let nanos = nanos_in(self.field.kind);
        self.check(values.map(|number| Value::Int(if nanos > 1 { number / nanos } else { number })));
    }

    fn floats(self, values: impl Iterator<Item = f64>) {
        self.check(values.map(Value::Float));
    }

    fn bytes<'a>(self, values: impl Iterator<Item = &'a [u8]>) {
        self.check(values.map(|bytes| Value::Bytes(bytes.into())));
    }
}
