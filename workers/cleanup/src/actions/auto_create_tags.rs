//! `auto-create-tags`: names the first snapshot of each hour, day or month after the period that has just ended.

use std::sync::Arc;

use chrono::{Datelike, Months, NaiveDateTime, NaiveTime, TimeDelta, Timelike};
use icesweep_lake::Table;
use icesweep_lake::metadata::{Change, RefKind, SnapshotRef};
use icesweep_settings::zone::{moments, wall_clock};
use icesweep_settings::{Settings, TimePattern, names};

use super::maintenance::{Context, Maintenance};
use crate::execute::{Committer, Proposal, SavedPlan, old_versions};
use crate::journal::plan::Plan;
use crate::{Error, Job, Mode, Result};

pub(super) struct AutoCreateTags {
    trigger: Trigger,
    snapshot_id: i64,
    saved: Option<Arc<SavedPlan>>,
}

impl Maintenance for AutoCreateTags {
    fn may_have_work(job: &Job, table: &Table) -> Result<bool> {
        Ok(choose(job, table, None)?.is_some())
    }

    async fn plan(job: &Job, Context { guarded, saved }: &Context) -> Result<Option<Self>> {
        let Some((trigger, snapshot_id)) = choose(job, &guarded.table, saved.as_deref())? else { return Ok(None) };
        if let Some(reason) = guarded.reason_not_to_commit() {
            job.report.skip(reason);
            return Ok(None);
        }
        if job.mode == Mode::DryRun {
            job.report.note("tag-planned", &trigger.name);
            job.report.note("snapshot-id", snapshot_id);
        }
        Ok(Some(AutoCreateTags { trigger, snapshot_id, saved: saved.clone() }))
    }

    fn into_plan(self) -> Plan {
        Plan { tag: Some((self.trigger.name, self.snapshot_id)), ..Plan::default() }
    }

    async fn apply(mut self, job: &Job, Context { guarded, .. }: &Context) -> Result<()> {
        let committer = Committer::open(job, guarded.table.clone()).await?;
        let Some(base) = committer.commit(&mut self).await? else { return Ok(()) };
        job.report.note("tag-created", self.trigger.name);
        job.report.note("snapshot-id", self.snapshot_id);
        job.idle_at(&base, String::new(), self.trigger.next_ms);
        old_versions::delete(job, guarded, &base).await
    }
}

impl Proposal for AutoCreateTags {
    async fn draft(&mut self, job: &Job, base: &Table) -> Result<Change> {
        let (snapshot_id, max_ref_age_ms) = (self.snapshot_id, max_age_ms(&job.settings(base))?);
        let tag = SnapshotRef { snapshot_id, kind: RefKind::Tag, max_ref_age_ms, ..SnapshotRef::default() };
        Ok(Change { tag: Some((self.trigger.name.clone(), tag)), ..Change::default() })
    }

    async fn rebase(&mut self, job: &Job, head: &Table) -> Result<bool> {
        let Some(chosen) = choose(job, head, self.saved.as_deref())? else { return Ok(false) };
        (self.trigger, self.snapshot_id) = chosen;
        Ok(true)
    }
}

/// The trigger and the snapshot to tag. If there is none, the report says why.
fn choose(job: &Job, table: &Table, saved: Option<&SavedPlan>) -> Result<Option<(Trigger, i64)>> {
    let settings = job.settings(table);
    let trigger = Trigger::latest(&settings, job.now_ms)?;
    let max_delay_ms = Some(settings.signed_millis(&names::TAG_MAX_DELAY)?).filter(|delay| *delay > 0);
    let first = table.metadata.main_ancestry().into_iter().rfind(|snapshot| snapshot.timestamp_ms >= trigger.at_ms);
    let max_age_ms = max_age_ms(&settings)?;
    let name = &trigger.name;
    let reason = match first {
        _ if table.metadata.refs.contains_key(name) => format!("{name} exists"),
        None => {
            job.report.skip(format!("nothing has been committed since {name} fell due"));
            job.idle_until(table, i64::MAX);
            return Ok(None);
        }
        Some(first) if max_delay_ms.is_some_and(|most| first.timestamp_ms.saturating_sub(trigger.at_ms) > most) => {
            format!("the first commit since {name} fell due came after {}", names::TAG_MAX_DELAY.name)
        }
        // Expiry would remove it, and the next run make it again.
        Some(first) if max_age_ms.is_some_and(|most| job.now_ms.saturating_sub(first.timestamp_ms) > most) => {
            format!("{name} would already be older than {}", names::TAG_MAX_AGE.name)
        }
        Some(first) if saved.is_some_and(|saved| saved.tag != Some((name.clone(), first.snapshot_id))) => {
            format!("{name} is not the tag that was planned")
        }
        Some(first) => return Ok(Some((trigger, first.snapshot_id))),
    };
    job.report.skip(reason);
    job.idle_at(table, String::new(), trigger.next_ms);
    Ok(None)
}

fn max_age_ms(settings: &Settings) -> Result<Option<i64>> {
    Ok(Some(settings.signed_millis(&names::TAG_MAX_AGE)?).filter(|age| *age > 0))
}

struct Trigger {
    at_ms: i64,
    next_ms: i64,
    name: String,
}

impl Trigger {
    fn latest(settings: &Settings, now_ms: i64) -> Result<Self> {
        let (period, zone) = (settings.choice(&names::TAG_PERIOD)?, settings.zone(&names::TAG_ZONE)?);
        let offset_ms = settings.signed_millis(&names::TAG_OFFSET)?;
        let format = match settings.optional(&names::TAG_FORMAT, Settings::time_pattern)? {
            Some(format) => format,
            None => TimePattern::parse(match period {
                "hourly" => "'tag-'yyyyMMddHH",
                "daily" => "'tag-'yyyyMMdd",
                _ => "'tag-'yyyyMM",
            })
            .map_err(Error::Refused)?,
        };
        let trigger = || {
            let offset = TimeDelta::try_milliseconds(offset_ms)?;
            let [previous, start, next] = period_starts(period, wall_clock(zone, now_ms)?.checked_sub_signed(offset)?)?;
            let moment = |start: NaiveDateTime| Some(moments(zone, start.checked_add_signed(offset)?)?.0);
            Some(Trigger { at_ms: moment(start)?, next_ms: moment(next)?, name: format.format(previous) })
        };
        trigger().ok_or_else(|| Error::Refused(format!("{} is too large", names::TAG_OFFSET.name)))
    }
}

/// Of the period before the one that holds `time`, of that one, and of the next.
fn period_starts(period: &str, time: NaiveDateTime) -> Option<[NaiveDateTime; 3]> {
    let midnight = time.date().and_time(NaiveTime::MIN);
    let (start, length) = match period {
        "hourly" => (midnight.with_hour(time.hour())?, TimeDelta::hours(1)),
        "daily" => (midnight, TimeDelta::days(1)),
        _ => {
            let (start, month) = (midnight.with_day(1)?, Months::new(1));
            return Some([start.checked_sub_months(month)?, start, start.checked_add_months(month)?]);
        }
    };
    Some([start.checked_sub_signed(length)?, start, start.checked_add_signed(length)?])
}
