use std::sync::{Mutex, MutexGuard, PoisonError};

use icesweep_settings::Properties;
use icesweep_settings::duration::millis;

const STAGES_KEPT: usize = 200;

/// What a job has to say: its progress while it runs, and its summary however it ends.
#[derive(Debug, Default)]
pub struct Report {
    stage: Mutex<Stage>,
    earlier_stages: Mutex<Vec<Stage>>,
    summary: Mutex<Properties>,
    rest: Mutex<Option<Rest>>,
}

/// A job's word that its action has nothing to do before `until_ms`, unless the table or its settings change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rest {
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

impl Stage {
    /// `plan` until a stage changes something: then `commit`, `delete` or `restore`.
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
        locked(&self.stage).clone()
    }

    /// In order, ending with the present one.
    pub fn stages(&self) -> Vec<Stage> {
        let present = Some(self.stage()).filter(|stage| !stage.name.is_empty());
        locked(&self.earlier_stages).iter().cloned().chain(present).collect()
    }

    pub fn summary(&self) -> Properties {
        locked(&self.summary).clone()
    }

    pub fn rest(&self) -> Option<Rest> {
        locked(&self.rest).clone()
    }

    pub(crate) fn set_rest(&self, rest: Rest) {
        *locked(&self.rest) = Some(rest);
    }

    pub fn begin(&self, name: &'static str, total: usize) {
        let mut stage = locked(&self.stage);
        let start_ms = std::time::UNIX_EPOCH.elapsed().map_or(0, millis);
        let next = Stage { name, done: 0, total: total as u64, ticks: stage.ticks + 1, start_ms };
        let ended = std::mem::replace(&mut *stage, next);
        let mut earlier = locked(&self.earlier_stages);
        if !ended.name.is_empty() && earlier.len() < STAGES_KEPT {
            earlier.push(ended);
        }
    }

    pub fn advance(&self, items: usize) {
        let mut stage = locked(&self.stage);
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
    shown.extend(Some(items.count()).filter(|rest| *rest > 0).map(|rest| format!("and {rest} more")));
    (!shown.is_empty()).then(|| shown.join("; "))
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
