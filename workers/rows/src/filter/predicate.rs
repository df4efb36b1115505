//! Decides from a file's partition and bounds whether one of its rows may match. In doubt, one may.

use std::cmp::Ordering;

use crate::table::partition::Transform;
use crate::table::types::Primitive;
use crate::table::value::Value;
use crate::{ColumnMetrics, PartitionValue};

/// It has no NOT, which is moved into the tests.
#[derive(Debug)]
pub(super) enum Predicate {
    All(Vec<Predicate>),
    Any(Vec<Predicate>),
    Column(i32, Primitive, Test),
}

#[derive(Debug, Clone)]
pub(super) enum Test {
    IsNull,
    IsNotNull,
    /// The column's value compares so with this one.
    Compares(Ordering, Value<'static>),
}

impl Predicate {
    pub(super) fn may_match(&self, partition: &[PartitionValue], metrics: &dyn Fn(i32) -> ColumnMetrics) -> bool {
        match self {
            Predicate::All(parts) => parts.iter().all(|part| part.may_match(partition, metrics)),
            Predicate::Any(parts) => parts.iter().any(|part| part.may_match(partition, metrics)),
            Predicate::Column(id, kind, test) => {
                partition.iter().filter(|part| part.source_id == *id).all(|part| test.may_hold_in(part))
                    && test.may_hold_within(*kind, &metrics(*id))
            }
        }
    }
}

impl Test {
    fn may_hold_in(&self, part: &PartitionValue) -> bool {
        let (order, literal, own) = match (self, &part.value) {
            (Test::IsNull, own) => return own.is_none(),
            (Test::IsNotNull, own) | (_, own @ None) => return own.is_some(),
            (Test::Compares(order, literal), Some(own)) => (*order, literal, own),
        };
        // The nearest value that passes, where there is one.
        let nearest =
            if let Value::Int(number) = literal { Value::Int(number + order as i128) } else { literal.clone() };
        match part.transform {
            Transform::Identity => own.compare(literal) == order || *own == *literal && order.is_eq(),
            _ if order.is_eq() => part.admits(Some(literal)),
            Transform::Bucket(_) => true,
            transform => {
                transform.apply(part.source, &nearest).is_none_or(|edge| own.compare(&edge) != order.reverse())
            }
        }
    }

    fn may_hold_within(&self, kind: Primitive, metrics: &ColumnMetrics) -> bool {
        let is_all_null = metrics.nulls.is_some() && metrics.nulls == metrics.values;
        let (order, literal) = match self {
            Test::IsNull => return metrics.nulls != Some(0),
            Test::IsNotNull => return !is_all_null,
            Test::Compares(order, literal) => (order, literal),
        };
        let [lower, upper] = [&metrics.lower, &metrics.upper].map(|bound| {
            let bound = Value::from_bytes(kind, bound.as_ref()?).filter(|bound| !bound.is_nan())?;
            Some(if bound == *literal { Ordering::Equal } else { bound.compare(literal) })
        });
        !is_all_null
            && match order {
                Ordering::Less => lower.is_none_or(Ordering::is_lt),
                Ordering::Equal => lower.is_none_or(Ordering::is_le) && upper.is_none_or(Ordering::is_ge),
                Ordering::Greater => upper.is_none_or(Ordering::is_gt),
            }
    }
}
