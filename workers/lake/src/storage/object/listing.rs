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
