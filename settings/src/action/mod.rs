//! What each action is. The facts are in `table.rs`.

mod row;
pub(crate) mod table;

use std::fmt;
use std::str::FromStr;

use self::row::Row;
pub use self::table::Action;
use self::table::{ROWS, VARIANTS};
use crate::setting::Setting;
use crate::{nearest, quote};

#[derive(Debug, thiserror::Error)]
#[error("unknown action {}; {hint}", quote(.typed))]
pub struct UnknownAction {
    typed: String,
    hint: String,
}

/// Lower for an action that runs earlier. Those that have no `run_order` come last.
const fn rank(action: Action) -> u32 {
    match action.row().facts.run_order {
        Some(order) => order,
        None => u32::MAX,
    }
}

const CLEANUP_COUNT: usize = {
    let mut count = 0;
    while count < Action::ALL.len() && rank(Action::ALL[count]) < u32::MAX {
        count += 1;
    }
    count
};

impl Action {
    /// The actions that can be asked for by name and put on a schedule, in the order in which to run them.
    pub const CLEANUPS: [Action; CLEANUP_COUNT] = {
        let mut cleanups = [VARIANTS[0]; CLEANUP_COUNT];
        cleanups.copy_from_slice(Action::ALL.split_at(CLEANUP_COUNT).0);
        cleanups
    };

    /// The cleanups, and then the others.
    pub const ALL: [Action; VARIANTS.len()] = {
        // An insertion sort, since no library's can run in a constant.
        let (mut all, mut sorted) = ([VARIANTS[0]; VARIANTS.len()], 0);
        while sorted < all.len() {
            let mut slot = sorted;
            while slot > 0 && rank(all[slot - 1]) > rank(VARIANTS[sorted]) {
                (all[slot], slot) = (all[slot - 1], slot - 1);
            }
            (all[slot], sorted) = (VARIANTS[sorted], sorted + 1);
        }
        all
    };

    pub(crate) const fn row(self) -> &'static Row {
        &ROWS[self as usize]
    }

    pub fn name(self) -> &'static str {
        self.row().name
    }

    /// The spelling in `table_process.process_type`.
    pub fn process_type(self) -> String {
        self.name().to_ascii_uppercase()
    }

    /// True if `gc.enabled=false` stops it.
    pub fn collects_garbage(self) -> bool {
        self.row().facts.collects_garbage
    }

    /// True if it deletes table files from storage, or moves them to the trash.
    pub fn deletes_files(self) -> bool {
        self.row().facts.deletes_files
    }

    /// True if it writes new files in the place of old ones.
    pub fn is_rewrite(self) -> bool {
        matches!(self, Action::RewriteDataFiles | Action::RewritePositionDeleteFiles | Action::RewriteManifests)
    }

    /// The keys of its summary that show as 0 from the start.
    pub fn totals(self) -> &'static [&'static str] {
        self.row().facts.totals
    }

    /// What it does, as the end of a sentence that begins "On TABLE, this".
    pub fn effect(self) -> &'static str {
        self.row().facts.effect
    }

    /// The names of the settings that decide how much it does.
    pub fn deciding_settings(self) -> &'static [&'static str] {
        self.row().facts.shown
    }

    /// The settings that turn this action's schedule on, and give its interval, cron expression and window.
    pub(crate) fn schedule_settings(self) -> Option<[&'static Setting; 4]> {
        self.row().schedule
    }

    /// True for a setting that shows this action to be wanted, rather than saying when or in which zone it would run.
    pub(crate) fn is_implied_by(self, setting: &Setting) -> bool {
        self.row().facts.implied_by.iter().any(|start| setting.name.starts_with(start))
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
    fn a_tag_is_made_first_and_each_action_leaves_its_garbage_to_a_later_one() {
        use Action::*;
        let order = [AutoCreateTags, ExpireData, CleanDanglingDeleteFiles, ExpireSnapshots, CleanOrphanFiles];
        assert!(Action::CLEANUPS.into_iter().filter(|action| order.contains(action)).eq(order));
        assert_eq!(Action::ALL[Action::CLEANUPS.len()..], [Restore, PurgeTrash]);
    }

    #[test]
    fn rows_name_only_real_settings() {
        for facts in ROWS.iter().map(|row| &row.facts) {
            assert!(facts.shown.iter().all(|name| crate::names::find(name).is_some()), "{:?}", facts.shown);
            for start in facts.implied_by {
                assert!(crate::names::ALL.iter().any(|setting| setting.name.starts_with(start)), "{start}");
            }
        }
    }

    #[test]
    fn a_slip_gets_the_nearest_name() {
        let error = "expire-snapshot".parse::<Action>().unwrap_err();
        assert_eq!(error.to_string(), "unknown action \"expire-snapshot\"; did you mean expire-snapshots?");
    }
}
