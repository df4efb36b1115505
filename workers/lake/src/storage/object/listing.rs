//! Lists everything below a prefix, as a stream.
//!
//! A flat listing takes the fewest requests, but its pages come one after another. So once one subfolder has filled a
//! few pages, its siblings are likely to be large too, and the listing starts again as one for each subfolder. Nothing
//! is assumed about the order of keys: those that were seen before the split are passed over.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use futures::stream::{BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt};

use super::ObjectStores;
use super::bucket::{Page, Query};
use crate::net::REQUESTS_AT_ONCE;
use crate::storage::{Child, FileStat, Found, Skip};
use crate::{Error, Place, Result};

/// With this many full pages a folder, the part-filled last one adds few requests.
const PAGES_BEFORE_SPLIT: usize = 3;
const MOST_SIBLINGS: usize = 256;
/// A listing that has come this far without splitting stops trying, and forgets its keys.
const MOST_KEYS_REMEMBERED: usize = 20_000;

/// One flat listing.
struct Cursor {
    /// The folder of the whole walk, in the spelling that this listing uses.
    root: Place,
    query: Query,
    /// The subfolder that its latest pages lay in, and how many did.
    run: (String, usize),
    /// `None` once it will split no more.
    seen: Option<HashSet<String>>,
    /// What the listings that it was split from have shown already.
    shown: Vec<Arc<HashSet<String>>>,
}

impl Cursor {
    fn new(root: Place, prefix: String, shown: Vec<Arc<HashSet<String>>>) -> Self {
        let query = Query { prefix, ..Query::default() };
        Cursor { root, query, run: (String::new(), 0), seen: Some(HashSet::new()), shown }
    }

    /// Takes note of a page, and says whether it is time to split.
    fn note(&mut self, objects: &[(String, FileStat)]) -> bool {
        self.seen.take_if(|seen| seen.len() > MOST_KEYS_REMEMBERED);
        let Some(seen) = &mut self.seen else { return false };
        seen.extend(objects.iter().map(|(key, _)| key.clone()));
        let own = &self.query.prefix;
        let subfolder =
            |(key, _): &(String, FileStat)| Some(format!("{own}{}/", key.strip_prefix(own)?.split_once('/')?.0));
        let is_whole_page = |folder: &String| objects.iter().all(|(key, _)| key.starts_with(folder));
        self.run = match objects.first().and_then(subfolder).filter(is_whole_page) {
            Some(folder) if folder == self.run.0 => (folder, self.run.1 + 1),
            Some(folder) => (folder, 1),
            None => (String::new(), 0),
        };
        self.run.1 >= PAGES_BEFORE_SPLIT
    }

    fn keep_new(&self, objects: &mut Vec<(String, FileStat)>) {
        objects.retain(|(key, _)| {
            key.starts_with(&self.query.prefix) && !self.shown.iter().any(|keys| keys.contains(key))
        });
    }
}

pub(super) fn walk(stores: ObjectStores, folder: &Place, skip: Skip) -> BoxStream<'static, Result<Vec<Found>>> {
    let roots = folder.spellings().filter(|root| !root.is_odd() || !root.has_dot_segments());
    let waiting: Vec<Cursor> = roots.map(|root| Cursor::new(root.clone(), prefix_of(&root), Vec::new())).collect();
    let state = (waiting, FuturesUnordered::new(), stores, skip);
    let chunks = futures::stream::try_unfold(state, async |(mut waiting, mut running, stores, skip)| {
        let may_split = waiting.len() + running.len() < REQUESTS_AT_ONCE;
        while let Some(cursor) = waiting.pop_if(|_| running.len() < REQUESTS_AT_ONCE) {
            running.push(step(stores.clone(), cursor, may_split, skip.clone()).boxed());
        }
        let Some((found, more)) = running.next().await.transpose()? else { return Ok(None) };
        waiting.extend(more);
        Ok(Some((found, (waiting, running, stores, skip))))
    });
    chunks.boxed()
}

/// Reads one page. Returns its files, and the listings that carry on from it.
async fn step(
    stores: ObjectStores,
    mut cursor: Cursor,
    may_split: bool,
    skip: Skip,
) -> Result<(Vec<Found>, Vec<Cursor>)> {
    let Page { mut objects, next, .. } = stores.page(&cursor.root, &cursor.query).await?;
    let (root, root_prefix) = (cursor.root.clone(), prefix_of(&cursor.root));
    let is_skipped =
        |key: &str| key.strip_prefix(&root_prefix).is_none_or(|path| path.split('/').any(|name| skip(name)));
    let is_to_split = next.is_some() && cursor.note(&objects) && may_split;
    cursor.keep_new(&mut objects);

    let mut cursors = Vec::new();
    cursor.query.token = next;
    if let Some(seen) = cursor.seen.take_if(|_| is_to_split) {
        let query = Query { prefix: cursor.query.prefix.clone(), is_shallow: true, ..Query::default() };
        let mut level = stores.page(&root, &query).await?;
        if level.next.is_none() && (1..=MOST_SIBLINGS).contains(&level.folders.len()) {
            cursor.shown.push(Arc::new(seen));
            cursor.keep_new(&mut level.objects);
            objects.extend(level.objects);
            let folders = level.folders.into_iter().filter(|folder| !is_skipped(folder));
            cursors.extend(folders.map(|folder| Cursor::new(root.clone(), folder, cursor.shown.clone())));
            cursor.query.token = None;
        }
    }
    cursors.extend(cursor.query.token.is_some().then_some(cursor));
    // A key that ends in a slash only marks a folder.
    let files = objects.into_iter().filter(|(key, _)| !key.ends_with('/') && !is_skipped(key));
    let found = files.map(|(key, stat)| match root.with_key(&key).filter(|place| !place.has_dot_segments()) {
        Some(place) => Found::File(place, stat),
        None => Found::Other,
    });
    Ok((found.collect(), cursors))
}

fn prefix_of(folder: &Place) -> String {
    folder.object().filter(|object| !object.key.is_empty()).map(|object| format!("{}/", object.key)).unwrap_or_default()
}

impl ObjectStores {
    async fn page(&self, folder: &Place, query: &Query) -> Result<Page> {
        let page = self.on("list", folder, |bucket, _| async move { bucket.list(query).await }).await?;
        if page.next.is_some() && page.next == query.token {
            let cause = io::Error::other("it gives the same page again and again");
            return Err(Error::Storage { operation: "list", place: folder.clone(), cause });
        }
        Ok(page)
    }

    /// With a `limit`, it stops at the first page that shows anything.
    pub(super) async fn list_children(&self, folder: &Place, limit: Option<usize>) -> Result<Option<Vec<Child>>> {
        for folder in folder.spellings() {
            let mut query = Query { prefix: prefix_of(&folder), is_shallow: true, token: None, limit };
            let (mut children, mut exists) = (Vec::new(), query.prefix.is_empty());
            loop {
                let page = self.page(&folder, &query).await?;
                for key in page.objects.iter().map(|(key, _)| key).chain(&page.folders) {
                    exists = true;
                    let name = key.strip_prefix(&query.prefix).unwrap_or_default().trim_end_matches('/');
                    if !matches!(name, "" | "." | "..") {
                        children.push(Child { name: name.to_owned(), is_folder: key.ends_with('/') });
                    }
                }
                query.token = page.next.filter(|_| limit.is_none() || !exists);
                if query.token.is_none() {
                    break;
                }
            }
            if exists {
                return Ok(Some(children));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::Mutex;

    use async_trait::async_trait;
    use bytes::Bytes;
    use futures::TryStreamExt;

    use super::super::bucket::Bucket;
    use super::*;
    use crate::place::Object;

    const PAGE: usize = 4;

    #[derive(Default)]
    struct FakeBucket {
        keys: Vec<String>,
        /// As in a directory bucket, which promises no order.
        is_reversed: bool,
        /// Changes a page, or fails it.
        fault: Option<fn(&Query, Page) -> io::Result<Page>>,
        queries: Mutex<Vec<Query>>,
    }

    fn only_lists<T>() -> io::Result<T> {
        Err(io::Error::other("a walk only lists"))
    }

    #[async_trait]
    impl Bucket for FakeBucket {
        async fn list(&self, query: &Query) -> io::Result<Page> {
            self.queries.lock().unwrap().push(query.clone());
            let shown = self.keys.iter().filter_map(|key| {
                let slash = key.strip_prefix(&query.prefix)?.find('/').filter(|_| query.is_shallow);
                Some(slash.map_or((key.as_str(), false), |slash| (&key[..=query.prefix.len() + slash], true)))
            });
            let mut shown: Vec<_> = shown.collect::<BTreeSet<_>>().into_iter().collect();
            if self.is_reversed {
                shown.reverse();
            }
            let start = query.token.as_ref().map_or(0, |token| token.parse().unwrap());
            let mut page =
                Page { next: (start + PAGE < shown.len()).then(|| (start + PAGE).to_string()), ..Page::default() };
            for (key, is_folder) in shown.into_iter().skip(start).take(PAGE) {
                match is_folder {
                    true => page.folders.push(key.to_owned()),
                    false => page.objects.push((key.to_owned(), FileStat { size: 1, modified_ms: None })),
                }
            }
            match self.fault {
                Some(fault) => fault(query, page),
                None => Ok(page),
            }
        }

        fn bulk_size(&self) -> usize {
            1
        }

        async fn get(&self, _: &str, _: Option<&std::ops::Range<u64>>) -> io::Result<Vec<u8>> {
            only_lists()
        }

        async fn head(&self, _: &str) -> io::Result<FileStat> {
            only_lists()
        }

        async fn put(&self, _: &str, _: Bytes, _: bool) -> io::Result<bool> {
            only_lists()
        }

        async fn begin_parts(&self, _: &str) -> io::Result<String> {
            only_lists()
        }

        async fn put_part(&self, _: &str, _: &str, _: usize, _: Bytes) -> io::Result<String> {
            only_lists()
        }

        async fn complete_parts(&self, _: &str, _: &str, _: &[String]) -> io::Result<()> {
            only_lists()
        }

        async fn abort_parts(&self, _: &str, _: &str) -> io::Result<()> {
            only_lists()
        }

        async fn copy(&self, _: Object<'_>, _: u64, _: &str) -> io::Result<()> {
            only_lists()
        }

        async fn delete(&self, _: &str) -> io::Result<()> {
            only_lists()
        }

        async fn delete_many(&self, _: &[&str]) -> io::Result<Option<Vec<io::Result<()>>>> {
            only_lists()
        }
    }

    /// The keys that a walk of `s3://b/t` shows, sorted, and the queries that it made.
    async fn walked(bucket: FakeBucket) -> Result<(Vec<String>, Vec<Query>)> {
        let (stores, bucket) =
            (ObjectStores::new(Default::default(), Arc::default(), None, Some(Vec::new())), Arc::new(bucket));
        stores.keyring.substitute(bucket.clone()).await;
        let found = walk(stores, &Place::parse("s3://b/t").unwrap(), Arc::new(|name| name.starts_with('_')))
            .try_concat()
            .await?;
        let key = |found| if let Found::File(place, _) = found { Some(place.object()?.key.to_owned()) } else { None };
        let mut keys: Vec<String> = found.into_iter().filter_map(key).collect();
        keys.sort();
        Ok((keys, bucket.queries.lock().unwrap().clone()))
    }

    fn files_in(folders: &[&str], each: usize) -> Vec<String> {
        folders.iter().flat_map(|folder| (0..each).map(move |number| format!("t/{folder}/{number:02}"))).collect()
    }

    #[tokio::test]
    async fn hidden_names_folder_marks_dot_segments_and_siblings_are_no_files() {
        let keys = ["t/a", "t/d/", "t/d/b", "t/_h/c", "t/d/_e", "t/d/../f", "t2/g", "t"].map(str::to_owned).into();
        assert_eq!(walked(FakeBucket { keys, ..FakeBucket::default() }).await.unwrap().0, ["t/a", "t/d/b"]);
    }

    #[tokio::test]
    async fn small_folders_take_one_flat_listing() {
        let keys = files_in(&["a", "b", "c", "d"], PAGE + 1);
        let (found, queries) = walked(FakeBucket { keys: keys.clone(), ..FakeBucket::default() }).await.unwrap();
        assert_eq!(found, keys);
        assert_eq!(queries.iter().map(|query| query.prefix.as_str()).collect::<Vec<_>>(), ["t/"; 5]);
    }

    #[tokio::test]
    async fn a_listing_that_splits_shows_each_key_once_in_any_order() {
        let mut keys = [files_in(&["a/x", "a/y", "c"], 4 * PAGE + 1), vec!["t/b".to_owned()]].concat();
        keys.sort();
        for is_reversed in [false, true] {
            let bucket = FakeBucket { keys: keys.clone(), is_reversed, ..FakeBucket::default() };
            let (found, queries) = walked(bucket).await.unwrap();
            assert_eq!(found, keys);
            assert!(["t/a/", "t/c/"].iter().all(|folder| queries.iter().any(|query| query.prefix == *folder)));
        }
    }

    #[tokio::test]
    async fn a_listing_stays_flat_if_its_subfolders_do_not_fit_on_one_page() {
        let keys = [files_in(&["a"], 4 * PAGE), files_in(&["b", "c", "d", "e"], 1)].concat();
        let (found, queries) = walked(FakeBucket { keys: keys.clone(), ..FakeBucket::default() }).await.unwrap();
        assert_eq!(found, keys);
        assert!(queries.iter().all(|query| query.prefix == "t/") && queries.iter().any(|query| query.is_shallow));
    }

    #[tokio::test]
    async fn a_page_that_fails_or_repeats_fails_the_walk() {
        let cause = async |fault| {
            let bucket = FakeBucket { keys: files_in(&["a", "b"], PAGE), fault: Some(fault), ..FakeBucket::default() };
            icesweep_settings::cause_chain(&walked(bucket).await.unwrap_err())
        };
        assert!(
            cause(|query, page| if query.token.is_some() { Err(io::Error::other("reset")) } else { Ok(page) })
                .await
                .contains("reset")
        );
        assert!(cause(|_, page| Ok(Page { next: Some("4".to_owned()), ..page })).await.contains("the same page"));
    }
}
