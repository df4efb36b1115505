use std::fmt;
use std::str::FromStr;

use crate::names::{self, Setting};
use crate::{nearest, quote};

/// What a process does to its table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Action {
    CleanOrphanFiles,
    ExpireSnapshots,
    CleanDanglingDeleteFiles,
    ExpireData,
    AutoCreateTags,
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
    /// The actions that can be asked for by name and put on a schedule. In this order, a tag is made before anything
    /// expires, and each action leaves its garbage to a later one.
    pub const CLEANUPS: [Action; 5] = [
        Action::AutoCreateTags,
        Action::ExpireData,
        Action::CleanDanglingDeleteFiles,
        Action::ExpireSnapshots,
        Action::CleanOrphanFiles,
    ];

    pub const ALL: [Action; 7] = {
        let [a, b, c, d, e] = Action::CLEANUPS;
        [a, b, c, d, e, Action::Restore, Action::PurgeTrash]
    };

    pub fn name(self) -> &'static str {
        match self {
            Action::CleanOrphanFiles => "clean-orphan-files",
            Action::ExpireSnapshots => "expire-snapshots",
            Action::CleanDanglingDeleteFiles => "clean-dangling-delete-files",
            Action::ExpireData => "expire-data",
            Action::AutoCreateTags => "auto-create-tags",
            Action::Restore => "restore",
            Action::PurgeTrash => "purge-trash",
        }
    }

    /// The spelling in `table_process.process_type`.
    pub fn process_type(self) -> String {
        self.name().to_ascii_uppercase()
    }

    /// True if `gc.enabled=false` stops it.
    pub fn collects_garbage(self) -> bool {
        !matches!(self, Action::AutoCreateTags | Action::Restore)
    }

    /// The settings that turn this action's schedule on, and give its interval, cron expression and window.
    pub(crate) fn schedule_settings(self) -> Option<[&'static Setting; 4]> {
        use names::*;
        Some(match self {
            Action::CleanOrphanFiles => [&ORPHANS_ENABLED, &ORPHANS_INTERVAL, &ORPHANS_CRON, &ORPHANS_WINDOW],
            Action::ExpireSnapshots => [&EXPIRY_ENABLED, &EXPIRY_INTERVAL, &EXPIRY_CRON, &EXPIRY_WINDOW],
            Action::CleanDanglingDeleteFiles => {
                [&DANGLING_ENABLED, &DANGLING_INTERVAL, &DANGLING_CRON, &DANGLING_WINDOW]
            }
            Action::ExpireData => [&DATA_ENABLED, &DATA_INTERVAL, &DATA_CRON, &DATA_WINDOW],
            Action::AutoCreateTags => [&TAGS_ENABLED, &TAGS_INTERVAL, &TAGS_CRON, &TAGS_WINDOW],
            Action::Restore | Action::PurgeTrash => return None,
        })
    }

    /// True for a setting that shows this action to be wanted, rather than saying when or in which zone it would run.
    pub(crate) fn is_implied_by(self, setting: &Setting) -> bool {
        let starts: &[&str] = match self {
            Action::CleanOrphanFiles => &["clean-orphan-file."],
            Action::ExpireSnapshots => {
                &["table-expire.", "snapshot.keep.", "history.expire.", "clean-expired-metadata"]
            }
            Action::ExpireData => &[names::DATA_ENABLED.name, names::DATA_FIELD.name, names::DATA_RETENTION.name],
            Action::AutoCreateTags => &["tag.auto-create."],
            Action::CleanDanglingDeleteFiles => &[names::DANGLING_ENABLED.name],
            Action::Restore | Action::PurgeTrash => &[],
        };
        setting.name != names::TAG_ZONE.name && starts.iter().any(|start| setting.name.starts_with(start))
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
