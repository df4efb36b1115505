//! A SQL predicate that selects files: those that may hold a row for which it is true.

mod parse;
mod predicate;

use self::predicate::Predicate;
use crate::{ColumnMetrics, PartitionValue, Schema};

#[derive(Debug)]
pub struct Filter(Predicate);

impl Filter {
    /// An error names the column or the words at fault.
    pub fn parse(text: &str, schema: &Schema) -> Result<Self, String> {
        parse::parse(text, schema).map(Filter)
    }

    /// `metrics` gives what the file's manifest entry records of a column.
    pub fn may_match(&self, partition: &[PartitionValue], metrics: &dyn Fn(i32) -> ColumnMetrics) -> bool {
        self.0.may_match(partition, metrics)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCHEMA: &str = r#"{"type": "struct", "fields": [
        {"id": 1, "name": "id", "type": "long"}, {"id": 2, "name": "at", "type": "timestamp"},
        {"id": 3, "name": "Region", "type": "string"}, {"id": 6, "name": "key", "type": "int"},
        {"id": 4, "name": "s", "type": {"type": "struct", "fields": [{"id": 5, "name": "x", "type": "double"}]}}]}"#;

    /// The file has the ids 10 to 20, is of 1970-01-02 in the region `eu`, and holds the key 34's bucket.
    fn selects(text: &str) -> Result<bool, String> {
        let schema = Schema::parse([SCHEMA], None).unwrap();
        let parts: [(i32, &str, &[u8]); 3] =
            [(2, "day", &[1, 0, 0, 0]), (3, "identity", b"eu"), (6, "bucket[16]", &[3, 0, 0, 0])];
        let partition =
            parts.map(|(id, transform, value)| PartitionValue::new(&schema, id, transform, Some(value)).unwrap());
        let [lower, upper] = [10i64, 20].map(|bound| Some(bound.to_le_bytes().to_vec()));
        let ids = ColumnMetrics { values: Some(11), nulls: Some(0), lower, upper, ..Default::default() };
        let metrics = |id| if id == 1 { ids.clone() } else { ColumnMetrics::default() };
        Ok(Filter::parse(text, &schema)?.may_match(&partition, &metrics))
    }

    #[test]
    fn a_file_is_selected_unless_its_bounds_or_its_partition_rule_it_out() {
        let cases = [
            ("id = 10", "id = 9"),
            ("id <= 10", "id < 10"),
            ("19 < id", "20 < ID"),
            ("id in (1, 15)", "id IN (1, 21)"),
            ("id between -5 and 10", "id not between 10 and 20"),
            ("id is not null", "id is null"),
            ("region = 'eu'", "region <> 'eu'"),
            ("`Region` like 'e%'", "region like 'u%'"),
            ("region not in ('us')", "not (region = \"eu\" or id > 50)"),
            ("at >= date '1970-01-02'", "at >= '1970-01-03'"),
            ("at <= timestamp '1970-01-02 00:00:00'", "at < '1970-01-02 00:00:00'"),
            ("key = 34", "key = 35"),
            ("s.x > 1.5 and true", "s.x > 1.5 and false"),
        ];
        for (selecting, excluding) in cases {
            assert_eq!((selects(selecting), selects(excluding)), (Ok(true), Ok(false)), "{selecting}");
        }
        assert_eq!(selects(&vec!["id=1"; 1_000].join(" or ")), Ok(false));
    }

    #[test]
    fn an_error_names_what_is_at_fault() {
        let cases = [
            ("regoin = 'eu'", "regoin"),
            ("id = 'ten'", "ten"),
            ("year(at) = 1970", "year(at)"),
            ("id = 1; drop table t", ";"),
            ("region like '%u'", "%u"),
            ("id = null", "NULL"),
        ];
        for (text, fault) in cases {
            assert!(selects(text).unwrap_err().contains(fault), "{text}");
        }
    }
}
