//! Which of a partition's files to rewrite, by Amoro's rules, and in which groups.

use crate::actions::rewrite::origin::{self, Cause, Origin};

/// So that a group fits in a task.
const MOST_FILES_IN_GROUP: usize = 50_000;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Candidate {
    pub size: u64,
    pub rows: u64,
    /// With its share of the keys that equality deletes name in its partition.
    pub deleted_rows: u64,
    pub has_deletes: bool,
    pub has_equality_deletes: bool,
    /// The run sorts, and the file is not known to be in that order.
    pub is_unsorted: bool,
    pub origin: Option<Origin>,
}

#[derive(Debug, Clone)]
pub(super) struct Rules {
    pub target_bytes: u64,
    pub group_bytes: u64,
    pub fragment_bytes: u64,
    pub small_bytes: u64,
    pub minor_count: u64,
    /// An interval below zero never passes.
    pub minor_interval_ms: i64,
    pub major_ratio: f64,
    pub full_interval_ms: i64,
    pub full_takes_all: bool,
    pub takes_all: bool,
    /// Also large files, and those that were given another order. Only if a sort is asked for by name: few writers record
    /// that their files are in the table's order.
    pub sorts_all: bool,
    pub folds: bool,
    /// A run that is asked for waits for no count or interval.
    pub is_scheduled: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// The positions of the files. There are none if only a fold is due.
    Take(Cause, Vec<usize>),
    WaitUntil(i64),
}

impl Rules {
    pub(super) fn judge(&self, files: &[Candidate], equality_files: usize, now_ms: i64) -> Verdict {
        let take = |cause, wanted: &dyn Fn(&Candidate) -> bool| {
            Verdict::Take(cause, (0..files.len()).filter(|index| wanted(&files[*index])).collect())
        };
        let is_fragment = |file: &Candidate| file.size <= self.fragment_bytes;
        let is_small = |file: &Candidate| is_fragment(file) || file.size <= self.small_bytes;
        let is_worn = |file: &Candidate| {
            file.has_deletes
                && (self.major_ratio == 0.0 || file.deleted_rows as f64 > self.major_ratio * file.rows as f64)
        };
        let has_no_order = |file: &Candidate| file.origin.is_none_or(|origin| origin.order.is_none());
        let needs_sort =
            |file: &Candidate| file.is_unsorted && (self.sorts_all || (is_small(file) && has_no_order(file)));
        let is_major = |file: &Candidate| is_small(file) || is_worn(file) || needs_sort(file);
        let is_foreign = |file: &Candidate| origin::is_foreign(file.origin, self.target_bytes);
        let those = |wanted: &dyn Fn(&Candidate) -> bool| files.iter().filter(|file| wanted(file)).collect::<Vec<_>>();
        let has_work =
            |files: &[&Candidate]| files.iter().any(|file| file.has_deletes) || self.are_worth_merging(files);
        let (fragments, small) = (those(&is_fragment), those(&is_small));

        if self.takes_all && (!self.is_scheduled || files.iter().any(is_foreign)) {
            return take(Cause::Full, &|file| {
                !self.is_scheduled || is_foreign(file) || is_small(file) || file.has_deletes
            });
        }
        if !self.is_scheduled {
            let is_due = has_work(&small) || files.iter().any(|file| is_worn(file) || needs_sort(file));
            return if is_due { take(Cause::Major, &is_major) } else { Verdict::WaitUntil(i64::MAX) };
        }

        let due = |cause: Cause, interval_ms: i64| {
            let times = files.iter().filter_map(|file| file.origin).filter(|origin| origin.cause >= cause);
            let latest = times.map(|origin| origin.time_ms).max();
            if interval_ms < 0 { i64::MAX } else { latest.map_or(i64::MIN, |time| time.saturating_add(interval_ms)) }
        };
        let needs_full = has_work(&small) || files.iter().any(|file| file.has_deletes);
        let full_ms = if needs_full { due(Cause::Full, self.full_interval_ms) } else { i64::MAX };
        if full_ms <= now_ms {
            return take(Cause::Full, &|file| self.full_takes_all || is_major(file) || file.has_deletes);
        }
        let undersized = those(&|file| is_small(file) && !is_fragment(file));
        let fill_a_file =
            undersized.iter().fold(0, |sum: u64, file| sum.saturating_add(file.size)) >= self.target_bytes;
        if (fill_a_file && self.are_worth_merging(&undersized))
            || files.iter().any(|file| (!is_fragment(file) && is_worn(file)) || (!is_small(file) && needs_sort(file)))
        {
            return take(Cause::Major, &is_major);
        }
        let can_fold = self.folds && files.iter().any(|file| !is_fragment(file) && file.has_equality_deletes);
        let can_merge = has_work(&fragments);
        let minor_ms = match fragments.len() + equality_files {
            _ if !can_merge && !can_fold => i64::MAX,
            count if count as u64 >= self.minor_count => i64::MIN,
            1 if !fragments.iter().copied().any(is_worn) => i64::MAX,
            _ => due(Cause::Minor, self.minor_interval_ms),
        };
        match minor_ms <= now_ms {
            true => take(Cause::Minor, &|file| can_merge && is_fragment(file)),
            false => Verdict::WaitUntil(minor_ms.min(full_ms)),
        }
    }

    /// For what is left of groups that writers have overtaken. They have met the trigger of their `cause` already.
    pub(super) fn judge_again(&self, files: &[Candidate], cause: Option<&Cause>) -> Verdict {
        let asked = Rules { is_scheduled: false, takes_all: cause == Some(&Cause::Full), ..self.clone() };
        match (cause, asked.judge(files, 0, 0)) {
            (Some(cause), Verdict::Take(_, taken)) => Verdict::Take(Cause::Minor.max(*cause), taken),
            (Some(cause), _) => Verdict::Take(*cause, Vec::new()),
            (None, _) => Verdict::WaitUntil(i64::MAX),
        }
    }

    /// Files that one run has left apart stay apart, or a rewrite could trigger the next for ever.
    fn are_worth_merging(&self, files: &[&Candidate]) -> bool {
        let mut sizes: Vec<u64> = files.iter().map(|file| file.size).collect();
        sizes.sort_unstable();
        matches!(sizes[..], [least, next, ..] if least.saturating_add(next) <= self.target_bytes)
            && !origin::are_of_one_run(files.iter().map(|file| file.origin), self.target_bytes)
    }

    /// How many files in a row go into each group.
    pub(super) fn group_lengths(&self, sizes: &[u64]) -> Vec<usize> {
        // Tiny files are mostly footers and dictionaries, so they shrink when merged.
        let weight = |size: u64| if size < self.target_bytes / 128 { size / 4 } else { size };
        let (mut lengths, mut length, mut bytes) = (Vec::new(), 0, 0u64);
        for size in sizes {
            (length, bytes) = (length + 1, bytes.saturating_add(weight(*size)));
            if bytes >= self.group_bytes.max(self.target_bytes) || length == MOST_FILES_IN_GROUP {
                lengths.push(length);
                (length, bytes) = (0, 0);
            }
        }
        match lengths.last_mut() {
            Some(last) if length == 1 || bytes <= self.fragment_bytes => *last += length,
            _ => lengths.extend(Some(length).filter(|length| *length > 0)),
        }
        lengths
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{Take, WaitUntil};
    use super::*;

    const NEVER: Verdict = WaitUntil(i64::MAX);
    const SCHEDULED: Rules = Rules {
        target_bytes: 800,
        group_bytes: 800,
        fragment_bytes: 100,
        small_bytes: 600,
        minor_count: 4,
        minor_interval_ms: 50,
        major_ratio: 0.1,
        full_interval_ms: -1,
        full_takes_all: true,
        takes_all: false,
        sorts_all: false,
        folds: true,
        is_scheduled: true,
    };
    const ASKED: Rules = Rules { is_scheduled: false, ..SCHEDULED };

    fn file(size: u64) -> Candidate {
        Candidate { size, rows: 100, ..Candidate::default() }
    }

    fn worn(size: u64, deleted_rows: u64) -> Candidate {
        Candidate { deleted_rows, has_deletes: true, ..file(size) }
    }

    fn ours(size: u64, cause: Cause, time_ms: i64) -> Candidate {
        Candidate { origin: Some(Origin { cause, time_ms, target_bytes: 800, order: None }), ..file(size) }
    }

    #[test]
    fn fragments_wait_for_their_count_or_their_interval() {
        let files = [ours(700, Cause::Minor, 1_000), file(10), file(10), file(10)];
        assert_eq!(SCHEDULED.judge(&files, 0, 1_049), WaitUntil(1_050));
        let minor = Take(Cause::Minor, vec![1, 2, 3]);
        assert_eq!(SCHEDULED.judge(&files, 0, 1_050), minor);
        assert_eq!(SCHEDULED.judge(&files, 1, 1_049), minor);
        assert_eq!(Rules { minor_interval_ms: -1, ..SCHEDULED }.judge(&files, 0, 9_999), NEVER);
        assert_eq!(ASKED.judge(&files, 0, 1_000), Take(Cause::Major, vec![1, 2, 3]));
    }

    #[test]
    fn a_large_file_waits_until_its_deletes_pass_the_ratio() {
        for rules in [SCHEDULED, ASKED] {
            assert_eq!(rules.judge(&[worn(700, 10), file(10)], 0, 0), NEVER);
            assert_eq!(rules.judge(&[worn(700, 11), file(10), file(700)], 0, 0), Take(Cause::Major, vec![0, 1]));
            assert_eq!(Rules { major_ratio: 0.0, ..rules }.judge(&[worn(700, 0)], 0, 0), Take(Cause::Major, vec![0]));
        }
    }

    #[test]
    fn equality_deletes_of_large_files_make_a_minor_rewrite_due() {
        let files = [Candidate { has_equality_deletes: true, ..worn(700, 1) }, ours(10, Cause::Minor, 1_000)];
        assert_eq!(SCHEDULED.judge(&files, 2, 1_000), WaitUntil(1_050));
        assert_eq!(SCHEDULED.judge(&files, 3, 1_000), Take(Cause::Minor, vec![]));
        assert_eq!(SCHEDULED.judge(&files[..1], 1, 1_000), NEVER);
        assert_eq!(Rules { folds: false, ..SCHEDULED }.judge(&files, 3, 1_000), NEVER);
    }

    #[test]
    fn large_files_are_sorted_only_if_that_is_asked_for_by_name() {
        let files = [700, 10].map(|size| Candidate { is_unsorted: true, ..file(size) });
        assert_eq!([ASKED, SCHEDULED].map(|rules| rules.judge(&files, 0, 0)), [Take(Cause::Major, vec![1]), NEVER]);
        for rules in [ASKED, SCHEDULED].map(|rules| Rules { sorts_all: true, ..rules }) {
            assert_eq!(rules.judge(&files, 0, 0), Take(Cause::Major, vec![0, 1]));
            assert_eq!(rules.judge(&[file(700), file(10)], 0, 0), NEVER);
        }
    }

    #[test]
    fn a_group_is_redone_for_its_first_cause() {
        let files = [file(700), ours(10, Cause::Minor, 0), file(10)];
        assert_eq!(SCHEDULED.judge_again(&files, Some(&Cause::Full)), Take(Cause::Full, vec![0, 1, 2]));
        assert_eq!(SCHEDULED.judge_again(&files, Some(&Cause::Minor)), Take(Cause::Minor, vec![1, 2]));
        assert_eq!(SCHEDULED.judge_again(&files[..2], Some(&Cause::Minor)), Take(Cause::Minor, vec![]));
        assert_eq!(SCHEDULED.judge_again(&[], None), NEVER);
    }

    #[test]
    fn undersized_files_must_fill_a_file_and_two_must_fit_in_one() {
        assert_eq!(SCHEDULED.judge(&[file(300), file(300)], 0, 0), NEVER);
        assert_eq!(ASKED.judge(&[file(300), file(300)], 0, 0), Take(Cause::Major, vec![0, 1]));
        assert_eq!(SCHEDULED.judge(&[file(300); 3], 0, 0), Take(Cause::Major, vec![0, 1, 2]));
        assert_eq!([SCHEDULED, ASKED].map(|rules| rules.judge(&[file(500); 3], 0, 0)), [NEVER; 2]);
    }

    #[test]
    fn a_full_rewrite_needs_its_interval_and_something_to_do() {
        let rules = Rules { full_interval_ms: 500, ..SCHEDULED };
        let files = [ours(700, Cause::Full, 1_000), ours(700, Cause::Major, 1_400), worn(700, 1)];
        assert_eq!(rules.judge(&files, 0, 1_499), WaitUntil(1_500));
        assert_eq!(rules.judge(&files, 0, 1_500), Take(Cause::Full, vec![0, 1, 2]));
        assert_eq!(rules.judge(&files[..2], 0, 1_500), NEVER);
        assert_eq!(Rules { full_takes_all: false, ..rules }.judge(&files, 0, 1_500), Take(Cause::Full, vec![2]));
    }

    #[test]
    fn the_outputs_of_one_run_trigger_no_other() {
        let outputs = [ours(10, Cause::Minor, 0); 20];
        for rules in [SCHEDULED, ASKED, Rules { takes_all: true, full_interval_ms: 0, ..SCHEDULED }] {
            assert_eq!(rules.judge(&outputs, 0, 9_999), NEVER);
            assert!(matches!(Rules { target_bytes: 900, ..rules }.judge(&outputs, 0, 9_999), Take(..)));
        }
    }

    #[test]
    fn no_group_is_left_with_one_file_or_a_fragment() {
        let lengths = |sizes: &[u64]| SCHEDULED.group_lengths(sizes);
        assert_eq!(
            [lengths(&[400; 4]), lengths(&[400; 5]), lengths(&[400, 400, 9, 9])],
            [vec![2, 2], vec![2, 3], vec![4]]
        );
        assert_eq!([lengths(&[400, 400, 90, 90]), lengths(&[9]), lengths(&[])], [vec![2, 2], vec![1], vec![]]);
    }
}
