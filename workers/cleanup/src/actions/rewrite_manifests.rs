//! `rewrite-manifests`: merges small manifests, and clusters their entries by partition.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use icesweep_lake::manifest::Totals;
use icesweep_lake::manifest::replace::{ListedManifest, Merged, PartitionType, PartitionTypes};
use icesweep_lake::{Place, Table};
use icesweep_settings::names;

use super::maintenance::{Context, Maintenance};
use super::rewrite::commit::replace::{self, Edit, Rewrite, manifest_target};
use super::rewrite::group::Estimate;
use super::rewrite::ledger::{self, Ledger};
use crate::execute::SavedPlan;
use crate::execute::outputs::{self, Outputs};
use crate::journal::keep_reason::KeepReason;
use crate::journal::plan::Plan;
use crate::journal::{Entry, Kind};
use crate::{Job, Result};

/// Whether manifests hold deletes, and their spec. Only those that agree in both can be merged.
type Family = (bool, i64);

pub(super) struct RewriteManifests {
    started: Instant,
    saved: Option<Arc<SavedPlan>>,
    manifests: Vec<ListedManifest>,
    types: PartitionTypes,
    chosen: BTreeMap<Family, Vec<ListedManifest>>,
    plan: Plan,
}

impl RewriteManifests {
    /// An earlier choice stands while all its manifests are listed, so that appends cost no work.
    async fn choose(&mut self, job: &Job, table: &Table) -> Result<()> {
        let earlier = std::mem::take(&mut self.chosen);
        let Some(snapshot) = table.metadata.main_ancestry().first().copied() else { return Ok(()) };
        let (list, manifests) = table.read_listed_manifests(snapshot).await?;
        if job.settings(table).flag(&names::CHECK_TOTALS)? && list.has_counts() {
            list.check_totals(table, snapshot, |_| None)?;
        }
        (self.manifests, self.types) = (manifests, table.partition_types(&table.definitions()?)?);
        self.plan = Plan::default();
        let mut families: BTreeMap<Family, Vec<&ListedManifest>> = BTreeMap::new();
        for listed in &self.manifests {
            if self.saved.as_ref().is_none_or(|saved| saved.covers(&old_entry(listed))) {
                families.entry((listed.holds_deletes(), listed.spec_id())).or_default().push(listed);
            }
        }
        let target_bytes = manifest_target(table)?;
        for (family, all) in families {
            let Some(types) = self.types.get(&family.1) else {
                all.iter().for_each(|listed| self.plan.keep(KeepReason::UnknownSpec, listed.size()));
                continue;
            };
            let now: HashMap<&Place, &ListedManifest> =
                all.iter().map(|listed| (&listed.manifest.place, *listed)).collect();
            let again =
                |old: &Vec<ListedManifest>| old.iter().map(|old| now.get(&old.manifest.place).copied()).collect();
            let chosen =
                earlier.get(&family).and_then(again).unwrap_or_else(|| worth_merging(all, types, target_bytes));
            if !chosen.is_empty() {
                self.chosen.insert(family, chosen.into_iter().cloned().collect());
            }
        }
        Ok(())
    }

    fn describe_plan(&mut self, job: &Job, table: &Table) -> Result<()> {
        self.plan.files = self.chosen.values().flatten().map(old_entry).collect();
        if let Some(saved) = &self.saved {
            saved.describe_shortfall(job, &self.plan);
        }
        for manifests in self.chosen.values() {
            let bytes = manifests.iter().fold(0, |sum: u64, listed| sum.saturating_add(listed.size()));
            let entries = manifests.iter().map(|listed| listed.manifest.live_count() as u64).sum();
            let Estimate { files, .. } = Estimate::cut_at(manifest_target(table)?, bytes, entries);
            let place = table.metadata_folders().first().unwrap_or(&table.location).join("new.avro");
            (0..files).for_each(|_| {
                self.plan.files.push(new_entry(&(place.clone(), bytes / files, (entries / files) as i64)))
            });
        }
        ledger::describe_plan(job, &self.plan);
        Ok(())
    }
}

fn worth_merging<'a>(
    all: Vec<&'a ListedManifest>,
    types: &PartitionType,
    target_bytes: u64,
) -> Vec<&'a ListedManifest> {
    let least_large = target_bytes / 4 * 3;
    let (small, large): (Vec<&ListedManifest>, Vec<_>) =
        all.iter().partition(|listed| listed.size() < least_large || listed.looks_empty());
    let mut ranges: Vec<_> = large.iter().filter_map(|listed| listed.partition_range(types)).collect();
    ranges.sort();
    let do_overlap = ranges.windows(2).any(|pair| pair[1][0] < pair[0][1]);
    // What they became would overlap the large ones, and the next run would have work again.
    let would_overlap =
        small.len() > 1 && small.iter().fold(0, |sum: u64, listed| sum.saturating_add(listed.size())) >= least_large;
    if !types.spec.is_unpartitioned() && (do_overlap || would_overlap) {
        return all;
    }
    if small.len() > 1 || small.iter().any(|listed| listed.looks_empty()) { small } else { Vec::new() }
}

fn old_entry(listed: &ListedManifest) -> Entry {
    let entry = Entry::new(listed.manifest.place.clone(), listed.size(), Kind::RewrittenManifest);
    entry.with_rows(String::new(), listed.manifest.live_count() as i64, 0)
}

fn new_entry((place, size, files): &(Place, u64, i64)) -> Entry {
    Entry::new(place.clone(), *size, Kind::NewManifest).with_rows(String::new(), *files, 0)
}

impl Maintenance for RewriteManifests {
    async fn plan(job: &Job, Context { guarded, saved }: &Context) -> Result<Option<Self>> {
        let (manifests, types, chosen, plan) = Default::default();
        let mut planned =
            RewriteManifests { started: Instant::now(), saved: saved.clone(), manifests, types, chosen, plan };
        planned.choose(job, &guarded.table).await?;
        if planned.chosen.is_empty() {
            job.idle_until(&guarded.table, i64::MAX);
        } else if let Some(reason) = guarded.reason_not_to_commit() {
            job.report.skip(reason);
            planned.chosen.clear();
        }
        planned.describe_plan(job, &guarded.table)?;
        Ok(Some(planned))
    }

    fn into_plan(self) -> Plan {
        self.plan
    }

    async fn apply(mut self, job: &Job, Context { guarded, .. }: &Context) -> Result<()> {
        outputs::recover(job, guarded).await?;
        if self.chosen.is_empty() {
            return Ok(());
        }
        let (outputs, started) = (Outputs::new(job, guarded.table.clone()), self.started);
        let outcome = replace::commit(job, (guarded, guarded.table.clone()), &outputs, &mut self, started).await;
        let described = outcome.map(|entries| {
            let mut ledger = Ledger::of(job, &self.plan);
            ledger.add(entries);
            ledger.describe(job);
        });
        described.and(outputs.close(job, guarded).await)
    }
}

impl Rewrite for RewriteManifests {
    async fn rebase(&mut self, job: &Job, head: &Table) -> Result<bool> {
        self.choose(job, head).await.map(|()| !self.chosen.is_empty())
    }

    fn manifests(&self) -> &[ListedManifest] {
        &self.manifests
    }

    fn totals(&self) -> Option<Totals> {
        None
    }

    fn edits(&self) -> Vec<Edit> {
        let edit = |((holds_deletes, spec_id), manifests): (&Family, &Vec<ListedManifest>)| {
            let (types, manifests) = (self.types.get(spec_id)?.clone(), manifests.clone());
            Some(Edit { types, holds_deletes: *holds_deletes, manifests, removed: Vec::new(), added: Vec::new() })
        };
        self.chosen.iter().filter_map(edit).collect()
    }

    fn entries(&self, merged: &[Merged]) -> Vec<Entry> {
        let old = merged.iter().flat_map(|merged| &merged.merge.manifests).map(old_entry);
        old.chain(merged.iter().flat_map(|merged| &merged.written).map(new_entry)).collect()
    }
}
