//! What a rewrite says that it would do, or has done.

use std::collections::{BTreeMap, BTreeSet};

use bytesize::ByteSize;
use icesweep_lake::Table;
use icesweep_settings::names;

use crate::journal::Entry;
use crate::journal::files::Tally;
use crate::journal::plan::Plan;
use crate::{Job, Mode};

/// Old files, and new ones.
#[derive(Default)]
struct Sides([Tally; 2]);

impl Sides {
    fn add(&mut self, entry: &Entry) {
        self.0[usize::from(entry.kind.is_new())].add(entry.size);
    }

    fn text(&self) -> String {
        let [old, new] = self.0.map(|Tally { files, bytes }| {
            format!("{files} {} ({})", if files == 1 { "file" } else { "files" }, ByteSize(bytes))
        });
        format!("{old} into {new}")
    }
}

/// The plan's files are the old ones, and an estimate of the new.
pub(crate) fn describe_plan(job: &Job, plan: &Plan) {
    let [old, new] = describe(job, plan, plan.files.iter(), "would rewrite", job.mode == Mode::DryRun).0;
    // Not `bytes-planned`, which says how much would be freed.
    let counts = [
        ("files-planned", old.files),
        ("bytes-to-rewrite", old.bytes),
        ("files-to-write", new.files),
        ("bytes-to-write", new.bytes),
    ];
    counts.into_iter().for_each(|(key, count)| job.report.note(key, count));
}

pub(crate) fn describe_commit(job: &Job, plan: &Plan, entries: Vec<Entry>) {
    describe(job, plan, entries.into_iter(), "rewrote", true);
}

fn describe(job: &Job, plan: &Plan, entries: impl Iterator<Item = Entry>, verb: &str, is_final: bool) -> Sides {
    let (mut all, mut partitions) = (Sides::default(), BTreeMap::<String, Sides>::new());
    for entry in entries {
        all.add(&entry);
        partitions
            .entry(entry.rows.as_ref().map(|rows| rows.partition.clone()).unwrap_or_default())
            .or_default()
            .add(&entry);
    }
    plan.describe_kept(&job.report);
    if is_final || partitions.is_empty() {
        let named = partitions.iter().filter(|(label, _)| !label.is_empty());
        job.report.note_list("partitions", named.map(|(label, sides)| format!("{label}: {}", sides.text())));
        let done =
            if partitions.is_empty() { "nothing to rewrite".to_owned() } else { format!("{verb} {}", all.text()) };
        let kept = plan.kept.iter().map(|(reason, tally)| format!("; kept {} ({})", tally.files, reason.name()));
        job.report.note("result", done + &kept.collect::<String>());
    }
    all
}

pub(crate) fn note_ignored_settings(job: &Job, table: &Table) {
    let policies = job.policies.iter().map(|(_, settings)| settings);
    let levels = [&job.overrides, &table.metadata.properties, &job.catalog_properties].into_iter().chain(policies);
    let given = levels.flat_map(|level| level.keys()).map(|name| name.strip_prefix("table.").unwrap_or(name));
    let ignored: BTreeSet<_> = given.filter(|name| names::is_amoro_machinery(name)).collect();
    job.report.note_list("ignored-settings", ignored);
}
