//! `clean-expired-metadata`: the schemas and partition specs that no retained snapshot needs.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt};
use icesweep_lake::Table;
use icesweep_lake::metadata::{Layout, Removal, Schema, Snapshot, Unused};
use icesweep_settings::names;

use crate::reachability::walker::READS_AT_ONCE;
use crate::{Job, Result};

/// What is unused once `removal` has been made. With a `limit`, nothing outside it.
pub(crate) async fn find(job: &Job, table: &Table, removal: &Removal, limit: Option<&Unused>) -> Result<Unused> {
    if !job.settings(table).flag(&names::CLEAN_METADATA)? {
        return Ok(Unused::default());
    }
    let layout = table.layout()?;
    let snapshots = table.metadata.snapshots.iter().rev();
    let retained: Vec<&Snapshot> = snapshots.filter(|one| !removal.snapshot_ids.contains(&one.snapshot_id)).collect();

    let mut spec_ids: BTreeSet<i64> = layout.specs.iter().map(|spec| spec.id).collect();
    spec_ids.retain(|id| *id != layout.default_spec_id && limit.is_none_or(|limit| limit.spec_ids.contains(id)));
    job.report.begin("looking for unused partition specs", 0);
    let reads: Vec<_> = retained.iter().map(|snapshot| table.read_manifest_list(snapshot)).collect();
    let mut lists = futures::stream::iter(reads).buffered(READS_AT_ONCE);
    while !spec_ids.is_empty() {
        let Some(list) = lists.try_next().await? else { break };
        job.report.advance(1);
        for manifest in list.manifests {
            // One that does not say may use any.
            spec_ids.retain(|id| manifest.spec_id.is_some_and(|used| used != *id));
        }
    }

    let mut schema_ids = unused_schemas(&layout, &retained, &spec_ids, table.metadata.format_version > 1);
    schema_ids.retain(|id| limit.is_none_or(|limit| limit.schema_ids.contains(id)));
    Ok(Unused { schema_ids, spec_ids })
}

fn unused_schemas(
    layout: &Layout,
    retained: &[&Snapshot],
    unused_specs: &BTreeSet<i64>,
    allows_deletes: bool,
) -> BTreeSet<i64> {
    let used: Option<BTreeSet<i64>> = retained.iter().map(|snapshot| snapshot.schema_id).collect();
    let Some(used) = used else { return BTreeSet::new() };
    let (used, unused): (Vec<&Schema>, Vec<&Schema>) =
        layout.schemas.iter().partition(|schema| schema.id == layout.current_schema_id || used.contains(&schema.id));

    // A reader looks up a dropped column in the old schemas if a spec or an equality delete still names it.
    let specs = layout.specs.iter().filter(|spec| !unused_specs.contains(&spec.id));
    let sources: BTreeSet<i64> = specs.flat_map(|spec| &spec.fields).filter_map(|field| field.source_id).collect();
    let has_equality_deletes = retained
        .iter()
        .any(|snapshot| snapshot.summary.get("total-equality-deletes").map_or(allows_deletes, |total| total != "0"));
    let mut known: BTreeSet<i64> = used.into_iter().flat_map(Schema::columns).map(|column| column.id).collect();
    let needless = unused.into_iter().rev().filter(|schema| {
        let named = schema.columns().into_iter().filter(|column| has_equality_deletes || sources.contains(&column.id));
        named.filter(|column| known.insert(column.id)).count() == 0
    });
    needless.map(|schema| schema.id).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::properties;

    /// Schemas 0 to 3 have the columns 1, 1 and 2, 1, and 1 and 3. The last is current. Spec 7 is on column 2.
    fn unused(
        schema_ids: &[Option<i64>],
        unused_specs: &[i64],
        equality_deletes: Option<&str>,
        is_v2: bool,
    ) -> Vec<i64> {
        let column = |id: &i64| json!({"id": id, "name": format!("c{id}"), "type": "long"});
        let schemas = [&[1][..], &[1, 2], &[1], &[1, 3]].into_iter().enumerate();
        let schemas: Vec<_> = schemas
            .map(|(id, ids)| json!({"schema-id": id, "fields": ids.iter().map(column).collect::<Vec<_>>()}))
            .collect();
        let specs = json!([{"spec-id": 7, "fields": [{"name": "p", "transform": "identity", "source-id": 2}]}]);
        let layout = json!({"schemas": schemas, "current-schema-id": 3, "partition-specs": specs});
        let summary = properties(equality_deletes.map(|total| ("total-equality-deletes", total)).as_slice());
        let snapshot = |id: &Option<i64>| Snapshot { schema_id: *id, summary: summary.clone(), ..Snapshot::default() };
        let snapshots: Vec<Snapshot> = schema_ids.iter().map(snapshot).collect();
        let (layout, unused_specs) = (serde_json::from_value(layout).unwrap(), unused_specs.iter().copied().collect());
        unused_schemas(&layout, &snapshots.iter().collect::<Vec<_>>(), &unused_specs, is_v2).into_iter().collect()
    }

    #[test]
    fn the_current_schema_stays_and_so_do_those_of_retained_snapshots() {
        assert_eq!(unused(&[], &[7], None, true), [0, 1, 2]);
        assert_eq!(unused(&[Some(0), Some(2)], &[7], Some("0"), true), [1]);
    }

    #[test]
    fn a_snapshot_that_names_no_schema_may_use_any() {
        assert!(unused(&[Some(3), None], &[7], Some("0"), true).is_empty());
    }

    #[test]
    fn a_dropped_column_stays_known_while_a_spec_or_an_equality_delete_may_name_it() {
        assert_eq!(unused(&[Some(3)], &[], Some("0"), true), [0, 2]);
        assert_eq!(unused(&[Some(3)], &[7], Some("4"), true), [0, 2]);
        assert_eq!(unused(&[Some(3)], &[7], None, true), [0, 2]);
        assert_eq!(unused(&[Some(3)], &[7], None, false), [0, 1, 2]);
    }
}
