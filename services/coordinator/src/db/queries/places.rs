//! Folders as the database indexes them.

use sea_orm::ColumnTrait;
use sea_orm::sea_query::{Condition, Expr, ExprTrait};

const MAX_PLACE_BYTES: usize = 600;

/// A folder as the index holds it. Cutting can only add neighbours.
pub(crate) fn place_key(folder: &str) -> String {
    let key = format!("{}/", folder.trim_end_matches('/').replace('\0', ""));
    key[..key.floor_char_boundary(MAX_PLACE_BYTES)].to_owned()
}

/// The folder that a key stands for. A key that was cut stands for `asked`, which it may be.
pub(crate) fn folder_of(key: String, asked: &str) -> String {
    if !key.ends_with('/') && asked.starts_with(&key) { asked.to_owned() } else { key }
}

/// The key of the store that holds a folder, such as `s3://b/`. All local disks count as one store, `/`.
pub(crate) fn store_of(folder: &str) -> String {
    place_key(&icesweep_proto::store_of(folder))
}

/// The keys below `key`, and that one.
pub(crate) fn is_within(column: impl ColumnTrait, key: &str) -> Expr {
    // `0` is the character after `/`.
    column.gte(key).and(column.lt(format!("{}0", key.trim_end_matches('/'))))
}

/// The keys at, above or below one of `folders`.
pub(crate) fn is_near(column: impl ColumnTrait, folders: &[&str]) -> Condition {
    let near = |key: String| {
        let above = key.match_indices('/').map(|(end, _)| &key[..=end]);
        column.is_in(above).or(is_within(column, &key))
    };
    folders.iter().map(|folder| near(place_key(folder))).fold(Condition::any(), Condition::add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_is_the_root_of_a_url_or_all_local_disks() {
        assert_eq!(["s3://b/t/data", "s3://b", "/w/t", "/"].map(store_of), ["s3://b/", "s3://b/", "/", "/"]);
    }

    #[test]
    fn a_key_that_was_cut_counts_as_the_folder_that_it_may_be() {
        let long = format!("/{}/t", "w".repeat(700));
        assert_eq!(folder_of(place_key(&long), &long), long);
        assert_eq!(folder_of(place_key("/w"), &long), "/w/");
    }
}
