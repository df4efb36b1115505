//! Shares buckets out evenly with the fewest moves. No I/O.
//!
//! Each node works this out alone from the same rows, and acts only on its own share, so no leader is needed.

use std::cmp::Reverse;

use crate::model::cluster::{BucketLease, Membership};

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Moves {
    pub keep: Vec<BucketLease>,
    pub take: Vec<BucketLease>,
    pub release: Vec<BucketLease>,
}

pub(crate) fn moves_for(node_id: &str, membership: &Membership) -> Moves {
    let owned_by = |owner: Option<&str>| -> Vec<BucketLease> {
        let owned = membership.buckets.iter().filter(|row| row.node_id.as_deref() == owner);
        owned.map(|row| BucketLease { bucket: row.bucket, epoch: row.epoch }).collect()
    };
    // The odd buckets go to those who have most already. The sort is stable, so ties go by name.
    let mut nodes: Vec<(&str, usize)> =
        membership.nodes.iter().map(|node| (node.node_id.as_str(), owned_by(Some(&node.node_id)).len())).collect();
    nodes.sort_by_key(|(_, count)| Reverse(*count));
    let Some(rank) = nodes.iter().position(|(name, _)| *name == node_id) else { return Moves::default() };
    let share = |rank: usize| {
        membership.buckets.len() / nodes.len() + usize::from(rank < membership.buckets.len() % nodes.len())
    };

    let mut keep = owned_by(Some(node_id));
    let release = keep.split_off(share(rank).min(keep.len()));
    let take = owned_by(None).into_iter().take(share(rank) - keep.len()).collect();
    Moves { keep, take, release }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::cluster::{Bucket, Node};

    /// Lets the nodes act in turn until none has a move. Returns how many buckets were taken.
    fn settle(membership: &mut Membership, names: &[&str]) -> usize {
        membership.nodes = names.iter().map(|name| Node { node_id: name.to_string(), ..Default::default() }).collect();
        for row in &mut membership.buckets {
            row.node_id.take_if(|owner| !names.contains(&owner.as_str()));
        }
        let mut taken = 0;
        for name in names.iter().cycle().take(names.len() * 4) {
            let moves = moves_for(name, membership);
            taken += moves.take.len();
            moves
                .take
                .iter()
                .for_each(|lease| membership.buckets[lease.bucket as usize].node_id = Some(name.to_string()));
            moves.release.iter().for_each(|lease| membership.buckets[lease.bucket as usize].node_id = None);
        }
        let counts: Vec<usize> = names.iter().map(|name| moves_for(name, membership).keep.len()).collect();
        assert_eq!(counts.iter().sum::<usize>(), membership.buckets.len(), "{counts:?}");
        assert!(counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1, "{counts:?}");
        taken
    }

    fn cluster(buckets: i32) -> Membership {
        Membership {
            nodes: Vec::new(),
            buckets: (0..buckets).map(|bucket| Bucket { bucket, ..Default::default() }).collect(),
        }
    }

    #[test]
    fn only_the_newcomers_or_the_leavers_share_moves() {
        let mut membership = cluster(16);
        assert_eq!(settle(&mut membership, &["b"]), 16);
        assert_eq!(settle(&mut membership, &["b", "c"]), 8);
        assert_eq!(settle(&mut membership, &["a", "b", "c"]), 5);
        assert_eq!(settle(&mut membership, &["a", "b", "c"]), 0);
        assert_eq!(settle(&mut membership, &["b", "c"]), 5);
    }

    #[test]
    fn nodes_beyond_the_bucket_count_own_nothing() {
        let mut membership = cluster(2);
        settle(&mut membership, &["c", "d"]);
        assert_eq!(settle(&mut membership, &["a", "b", "c", "d"]), 0);
    }
}
