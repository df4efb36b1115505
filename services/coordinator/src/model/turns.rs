//! Whose turn it is.
//!
//! A queue holds the tables of one catalog that are in one state, so a claim never has to read past another catalog's
//! backlog. Its name is the digit of its [`QueueKind`] and then the catalog, such as `1lake`.

use std::collections::BTreeMap;

/// In order of precedence.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum QueueKind {
    Asked,
    Scheduled,
    Running,
    Idle,
}

impl QueueKind {
    pub(crate) fn queue(self, catalog: &str) -> String {
        format!("{}{catalog}", self as u8)
    }
}

pub(crate) fn catalog_of(queue: &str) -> &str {
    queue.get(1..).unwrap_or_default()
}

/// For each kind of queue, the one whose turn came last.
pub(crate) type LastServed = BTreeMap<Option<u8>, String>;

/// A table that waits, and its queue.
pub(crate) type Candidate = (i64, String);

/// Orders the candidates: asked-for work first, then one table of each catalog in every round. A round starts after
/// the catalog that was served last.
pub(crate) fn by_turns(candidates: Vec<Candidate>, last_served: &LastServed) -> Vec<Candidate> {
    let mut rounds: BTreeMap<String, usize> = BTreeMap::new();
    let mut turns: Vec<_> = (candidates.into_iter())
        .map(|(table_id, queue)| {
            let round = rounds.entry(queue.clone()).and_modify(|round| *round += 1).or_default();
            let kind = queue.bytes().next();
            (kind, *round, Some(&queue) <= last_served.get(&kind), queue, table_id)
        })
        .collect();
    turns.sort_unstable();
    turns.into_iter().map(|(.., queue, table_id)| (table_id, queue)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a waiting table. `0a` is asked-for work in catalog `a`, and `1a` is scheduled work there.
    fn order(waiting: &str, served_last: &str) -> Vec<i64> {
        let last_served = served_last.split_whitespace().map(|name| (name.bytes().next(), name.to_owned())).collect();
        let candidates = (1..).zip(waiting.split_whitespace().map(str::to_owned)).collect();
        by_turns(candidates, &last_served).into_iter().map(|(table_id, _)| table_id).collect()
    }

    #[test]
    fn catalogs_take_turns_and_asked_for_work_goes_first() {
        let cases: [(&str, &str, &str, &[i64]); 8] = [
            ("nothing waits", "", "1a", &[]),
            ("one queue keeps its order", "1a 1a 1a", "", &[1, 2, 3]),
            ("a backlog does not hold up another catalog", "1a 1a 1a 1b", "", &[1, 4, 2, 3]),
            ("asked-for work goes before any scheduled", "1a 0b 0b", "0b", &[2, 3, 1]),
            ("each round starts after the last one served", "1a 1a 1b 1b 1c", "1a", &[3, 5, 1, 4, 2]),
            ("the turn wraps around", "1a 1b 1c", "1c", &[1, 2, 3]),
            ("the last one served need not be waiting", "1a 1c", "1b", &[2, 1]),
            ("each kind has its own turn", "0a 0b 1a 1b", "0a 1b", &[2, 1, 3, 4]),
        ];
        for (case, waiting, served_last, expected) in cases {
            assert_eq!(order(waiting, served_last), expected, "{case}");
        }
    }

    #[test]
    fn the_stored_name_of_a_queue_is_its_kind_and_then_its_catalog() {
        let kinds = [QueueKind::Asked, QueueKind::Scheduled, QueueKind::Running, QueueKind::Idle];
        assert_eq!(kinds.map(|kind| kind.queue("lake")), ["0lake", "1lake", "2lake", "3lake"]);
        assert_eq!(["1lake", "3", ""].map(catalog_of), ["lake", "", ""]);
    }
}
