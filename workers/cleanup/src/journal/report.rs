//! What a job tells its coordinator, besides the journal: its progress and its summary.

use std::sync::{Mutex, MutexGuard, PoisonError};

use icesweep_settings::Properties;
use icesweep_settings::duration::millis;

const STAGES_KEPT: usize = 200;

/// What a job has to say: its progress while it runs, and its summary however it ends.
#[derive(Debug, Default)]
pub struct Report {
    stage: Mutex<(Phase, Stage)>,
    earlier_stages: Mutex<Vec<(Phase, Stage)>>,
    summary: Mutex<Properties>,
    idle: Mutex<Option<Idle>>,
    awaits_tasks: Mutex<bool>,
}

/// Says that an action has nothing to do before `until_ms`, unless the table or its settings change. The scheduler
/// skips the table until then.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Idle {
    pub settings_fingerprint: String,
    /// Empty if commits make no difference.
    pub head: String,
    pub until_ms: i64,
}

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Stage {
    pub name: &'static str,
    pub done: u64,
    /// 0 if it is not known.
    pub total: u64,
    /// Rises with all progress, across stages.
    pub ticks: u64,
    pub start_ms: i64,
}

/// The kind of work that a stage does. A trace has one span for each stretch of one phase.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Changes nothing.
    #[default]
    Plan,
    Commit,
    Delete,
    Restore,
    /// Writes files that the table does not name yet.
    Rewrite,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Phase::Plan => "plan",
            Phase::Commit => "commit",
            Phase::Delete => "delete",
            Phase::Restore => "restore",
            Phase::Rewrite => "rewrite",
        }
    }
}

impl Stage {
    #[deprecated(note = "knows only the stages of the first release; use `Report::phased_stages`")]
    pub fn phase(&self) -> &'static str {
        match self.name {
            "committing" | "writing manifests" => "commit",
            "deleting files" | "emptying the trash" => "delete",
            "restoring files" => "restore",
            _ => "plan",
        }
    }
}

impl Report {
    pub fn stage(&self) -> Stage {
        locked(&self.stage).1.clone()
    }

    /// In order, ending with the present one.
    pub fn stages(&self) -> Vec<Stage> {
        self.phased_stages().into_iter().map(|(_, stage)| stage).collect()
    }

    /// The same, each with its phase.
    pub fn phased_stages(&self) -> Vec<(Phase, Stage)> {
        let present = Some(locked(&self.stage).clone()).filter(|(_, stage)| !stage.name.is_empty());
        locked(&self.earlier_stages).iter().cloned().chain(present).collect()
    }

    pub fn summary(&self) -> Properties {
        locked(&self.summary).clone()
    }

    pub fn idle(&self) -> Option<Idle> {
        locked(&self.idle).clone()
    }

    #[deprecated(note = "renamed to `idle`")]
    pub fn rest(&self) -> Option<Idle> {
        self.idle()
    }

    /// True if the process goes on after this attempt, with its tasks.
    pub fn awaits_tasks(&self) -> bool {
        *locked(&self.awaits_tasks)
    }

    pub(crate) fn await_tasks(&self) {
        *locked(&self.awaits_tasks) = true;
    }

    pub(crate) fn set_idle(&self, idle: Idle) {
        *locked(&self.idle) = Some(idle);
    }

    /// Begins a stage that only reads.
    pub fn begin(&self, name: &'static str, total: usize) {
        self.begin_in(Phase::Plan, name, total);
    }

    pub(crate) fn begin_in(&self, phase: Phase, name: &'static str, total: usize) {
        let mut stage = locked(&self.stage);
        let start_ms = std::time::UNIX_EPOCH.elapsed().map_or(0, millis);
        let next = Stage { name, done: 0, total: total as u64, ticks: stage.1.ticks + 1, start_ms };
        let ended = std::mem::replace(&mut *stage, (phase, next));
        let mut earlier = locked(&self.earlier_stages);
        if !ended.1.name.is_empty() && earlier.len() < STAGES_KEPT {
            earlier.push(ended);
        }
    }

    pub fn advance(&self, items: usize) {
        let stage = &mut locked(&self.stage).1;
        stage.done += items as u64;
        stage.ticks += 1;
    }

    pub fn note(&self, key: &str, value: impl ToString) {
        locked(&self.summary).insert(key.to_owned(), value.to_string());
    }

    /// Notes the first few of `items`, if there are any.
    pub(crate) fn note_list<T: ToString>(&self, key: &str, items: impl IntoIterator<Item = T>) {
        if let Some(list) = abridged(items) {
            self.note(key, list);
        }
    }

    pub(crate) fn skip(&self, reason: impl ToString) {
        self.note("skipped", reason);
    }
}

/// The first few of `items`, if there are any.
pub(crate) fn abridged<T: ToString>(items: impl IntoIterator<Item = T>) -> Option<String> {
    const SHOWN: usize = 10;
    let mut items = items.into_iter();
    let mut shown: Vec<String> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    shown.extend(Some(items.count()).filter(|more| *more > 0).map(|more| format!("and {more} more")));
    (!shown.is_empty()).then(|| shown.join("; "))
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
