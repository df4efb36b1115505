//! What a rewrite says that it would do, or has done.

use std::collections::{BTreeMap, BTreeSet};

use bytesize::ByteSize;
use icesweep_lake::Table;
use icesweep_settings::names;
use serde::{Deserialize, Serialize};

use super::group::Group;
use super::origin::Cause;
use crate::journal::files::Tally;
use crate::journal::keep_reason::KeepReason;
use crate::journal::plan::Plan;
use crate::journal::{Entry, Kind};
use crate::{Job, Mode};

/// Adds up over all of a process's tasks, commits and rounds.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Ledger {
    /// When the process first planned.
    pub(super) time_ms: i64,
    /// How often groups have been planned again.
    pub(super) round: u32,
    /// The files whose groups writers have changed in this round: each one's path and size, and why it was taken.
    pub(super) overtaken: Vec<(String, u64, Cause)>,
    pub(super) not_rewritten: Vec<String>,
    pub(super) failed_files: Vec<String>,
    kept: BTreeMap<KeepReason, Tally>,
    partitions: BTreeMap<String, Sides>,
    /// By their keys in the summary.
    counts: BTreeMap<String, u64>,
    folded: u64,
}

/// Old files, and new ones.
#[derive(Default, Deserialize, Serialize)]
struct Sides([Tally; 2]);

impl Sides {
    fn text(&self) -> String {
        let [old, new] = self.0.map(|Tally { files, bytes }| {
            format!("{files} {} ({})", if files == 1 { "file" } else { "files" }, ByteSize(bytes))
        });
        format!("{old} into {new}")
    }
}

impl Ledger {
    /// Has what the plan keeps, and none of its files.
    pub(crate) fn of(job: &Job, plan: &Plan) -> Self {
        Ledger { time_ms: job.now_ms, kept: plan.kept.clone(), ..Ledger::default() }
    }

    pub(super) fn keep(&mut self, reason: KeepReason, sizes: impl IntoIterator<Item = u64>) {
        sizes.into_iter().for_each(|size| self.kept.entry(reason).or_default().add(size));
    }

    pub(super) fn note_overtaken(&mut self, group: &Group) {
        self.overtaken
            .extend(group.inputs().iter().map(|file| (file.path.clone(), file.entry.size, group.origin.cause)));
    }

    pub(super) fn count(&mut self, key: &str, more: u64) {
        if more > 0 {
            *self.counts.entry(key.to_owned()).or_default() += more;
        }
    }

    pub(crate) fn add(&mut self, entries: impl IntoIterator<Item = Entry>) {
        for Entry { kind, size, rows, .. } in entries {
            if kind == Kind::FoldedData {
                self.folded += 1;
                continue;
            }
            let sides = self.partitions.entry(rows.map(|rows| rows.partition).unwrap_or_default()).or_default();
            sides.0[usize::from(kind.is_new())].add(size);
        }
    }

    /// Takes in what a task, or a later plan, has noted.
    pub(super) fn absorb(&mut self, task: Ledger) {
        task.kept.into_iter().for_each(|(reason, tally)| self.kept.entry(reason).or_default().absorb(tally));
        task.counts.into_iter().for_each(|(key, count)| self.count(&key, count));
        self.not_rewritten.extend(task.not_rewritten);
        self.failed_files.extend(task.failed_files);
    }

    pub(super) fn has_commits(&self) -> bool {
        !self.partitions.is_empty()
    }

    pub(crate) fn describe(&self, job: &Job) {
        self.describe_as(job, "rewrote");
    }

    fn describe_as(&self, job: &Job, verb: &str) {
        Plan { kept: self.kept.clone(), ..Plan::default() }.describe_kept(&job.report);
        self.counts.iter().for_each(|(key, count)| job.report.note(key, count));
        job.report.note_list("not-rewritten", &self.not_rewritten);
        job.report.note_list("failed-files", &self.failed_files);
        let named = self.partitions.iter().filter(|(label, _)| !label.is_empty());
        job.report.note_list("partitions", named.map(|(label, sides)| format!("{label}: {}", sides.text())));
        let done =
            if self.has_commits() { format!("{verb} {}", self.all().text()) } else { "nothing to rewrite".to_owned() };
        let files = if self.folded == 1 { "file" } else { "files" };
        let folded = format!(", delete files included, to fold the equality deletes of {} data {files}", self.folded);
        let folded = Some(folded).filter(|_| self.folded > 0);
        let kept = self.kept.iter().map(|(reason, tally)| format!("; kept {} ({})", tally.files, reason.name()));
        job.report.note("result", [done].into_iter().chain(folded).chain(kept).collect::<String>());
    }

    fn all(&self) -> Sides {
        let mut all = Sides::default();
        self.partitions.values().for_each(|own| all.0.iter_mut().zip(own.0).for_each(|(sum, more)| sum.absorb(more)));
        all
    }
}

/// The plan's files are the old ones, and an estimate of the new.
pub(crate) fn describe_plan(job: &Job, plan: &Plan) {
    let mut ledger = Ledger::of(job, plan);
    ledger.add(plan.files.iter());
    match job.mode == Mode::DryRun || !ledger.has_commits() {
        true => ledger.describe_as(job, "would rewrite"),
        false => plan.describe_kept(&job.report),
    }
    let [old, new] = ledger.all().0;
    // Not `bytes-planned`, which says how much would be freed.
    let counts = [
        ("files-planned", old.files),
        ("bytes-to-rewrite", old.bytes),
        ("files-to-write", new.files),
        ("bytes-to-write", new.bytes),
    ];
    counts.into_iter().for_each(|(key, count)| job.report.note(key, count));
}

pub(crate) fn note_ignored_settings(job: &Job, table: &Table) {
    let policies = job.policies.iter().map(|(_, settings)| settings);
    let levels = [&job.overrides, &table.metadata.properties, &job.catalog_properties].into_iter().chain(policies);
    let given = levels.flat_map(|level| level.keys()).map(|name| name.strip_prefix("table.").unwrap_or(name));
    let ignored: BTreeSet<_> = given.filter(|name| names::is_amoro_machinery(name)).collect();
    job.report.note_list("ignored-settings", ignored);
}
