use std::fmt;
use std::str::FromStr;

use crate::names::{self, Setting};
use crate::{nearest, quote};

/// What a process does to its table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Action {
    CleanOrphanFiles,
    ExpireSnapshots,
    /// Copies an earlier process's files back from the trash.
    Restore,
    /// Empties the trash whose retention has lapsed.
    PurgeTrash,
}

#[derive(Debug, thiserror::Error)]
#[error("unknown action {}; {hint}", quote(.typed))]
pub struct UnknownAction {
    typed: String,
    hint: String,
}

impl Action {
    /// The actions that can be asked for by name and put on a schedule.
    pub const CLEANUPS: [Action; 2] = [Action::CleanOrphanFiles, Action::ExpireSnapshots];
    const ALL: [Action; 4] = [Action::CleanOrphanFiles, Action::ExpireSnapshots, Action::Restore, Action::PurgeTrash];

    pub fn name(self) -> &'static str {
        match self {
            Action::CleanOrphanFiles => "clean-orphan-files",
            Action::ExpireSnapshots => "expire-snapshots",
            Action::Restore => "restore",
            Action::PurgeTrash => "purge-trash",
        }
    }

    /// The spelling in `table_process.process_type`.
    pub fn process_type(self) -> String {
        self.name().to_ascii_uppercase()
    }

    /// The settings that turn this action's schedule on and space its runs.
    pub(crate) fn schedule_settings(self) -> Option<(&'static Setting, &'static Setting)> {
        match self {
            Action::CleanOrphanFiles => Some((&names::ORPHANS_ENABLED, &names::ORPHANS_INTERVAL)),
            Action::ExpireSnapshots => Some((&names::EXPIRY_ENABLED, &names::EXPIRY_INTERVAL)),
            Action::Restore | Action::PurgeTrash => None,
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl FromStr for Action {
    type Err = UnknownAction;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        let name = typed.trim().to_ascii_lowercase().replace('_', "-");
        Action::ALL.into_iter().find(|action| action.name() == name).ok_or_else(|| {
            let known = Action::CLEANUPS.map(Action::name);
            let hint = match nearest(&name, known) {
                Some(near) => format!("did you mean {near}?"),
                None => format!("the actions are {}", known.join(", ")),
            };
            UnknownAction { typed: typed.to_owned(), hint }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_spaces_and_underscores_do_not_matter() {
        for spelling in ["expire-snapshots", "EXPIRE-SNAPSHOTS", " expire_snapshots "] {
            assert_eq!(spelling.parse::<Action>().unwrap(), Action::ExpireSnapshots);
        }
    }

    #[test]
    fn a_slip_gets_the_nearest_name() {
        let error = "expire-snapshot".parse::<Action>().unwrap_err();
        assert_eq!(error.to_string(), "unknown action \"expire-snapshot\"; did you mean expire-snapshots?");
    }
}
