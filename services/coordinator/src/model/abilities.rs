//! What a worker can be given.

use icesweep_settings::Action;

const OF_FIRST_RELEASE: [Action; 7] = [
    Action::CleanOrphanFiles,
    Action::ExpireSnapshots,
    Action::CleanDanglingDeleteFiles,
    Action::ExpireData,
    Action::AutoCreateTags,
    Action::Restore,
    Action::PurgeTrash,
];

#[derive(Debug, Clone)]
pub(crate) struct Abilities(Vec<Action>);

impl Abilities {
    /// A newer worker may name actions that are not known here.
    pub(crate) fn of(names: &[String]) -> Self {
        let named = names.iter().filter_map(|name| name.parse().ok());
        Abilities(if names.is_empty() { OF_FIRST_RELEASE.into() } else { named.collect() })
    }

    pub(crate) fn knows(&self, action: Action) -> bool {
        self.0.contains(&action)
    }

    /// A worker that does not can neither read a rewrite's journal nor spare its files.
    pub(crate) fn knows_rewrites(&self) -> bool {
        Action::ALL.into_iter().all(|action| !action.is_rewrite() || self.knows(action))
    }
}
