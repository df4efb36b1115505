//! The names of new files. A name says which run wrote the file, since nothing else in a table remembers that.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub(crate) enum Cause {
    Deletes,
    Minor,
    Major,
    Full,
}

const CAUSES: [(Cause, &str); 4] =
    [(Cause::Deletes, "deletes"), (Cause::Minor, "minor"), (Cause::Major, "major"), (Cause::Full, "full")];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Origin {
    pub cause: Cause,
    /// When its run began.
    pub time_ms: i64,
    pub target_bytes: u64,
    /// The digest of the order that its rows are in.
    pub order: Option<u32>,
}

impl Origin {
    /// `None` for another writer's file.
    pub(crate) fn of(name: &str) -> Option<Self> {
        let mut parts = name.strip_prefix("icesweep-")?.split('-');
        let cause = parts.next().and_then(|word| CAUSES.iter().find(|(_, known)| *known == word))?.0;
        let (time_ms, target_bytes) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let order = parts.next().and_then(|part| part.strip_prefix("sorted")?.parse().ok());
        Some(Origin { cause, time_ms, target_bytes, order })
    }

    pub(super) fn new_name(self, extension: &str) -> String {
        let (cause, unique) = (CAUSES[self.cause as usize].1, uuid::Uuid::new_v4().simple());
        let order = self.order.map(|digest| format!("sorted{digest}-")).unwrap_or_default();
        format!("icesweep-{cause}-{}-{}-{order}{unique}.{extension}", self.time_ms, self.target_bytes)
    }
}

/// True for another writer's file, and for one that was written for another target size.
pub(crate) fn is_foreign(origin: Option<Origin>, target_bytes: u64) -> bool {
    origin.is_none_or(|origin| origin.target_bytes != target_bytes)
}

/// True if one run wrote them all, for this target size. Merging only those again could go on for ever.
pub(crate) fn are_of_one_run(mut origins: impl Iterator<Item = Option<Origin>>, target_bytes: u64) -> bool {
    origins.next().is_some_and(|first| !is_foreign(first, target_bytes) && origins.all(|origin| origin == first))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_its_origin_back() {
        for ((cause, _), order) in CAUSES.into_iter().zip([None, Some(0), Some(u32::MAX), None]) {
            let origin = Origin { cause, time_ms: 17, target_bytes: 4_096, order };
            assert_eq!(Origin::of(&origin.new_name("parquet")), Some(origin));
        }
        assert_eq!([Origin::of("00000-0-a.parquet"), Origin::of("icesweep-full-x.parquet")], [None; 2]);
    }
}
