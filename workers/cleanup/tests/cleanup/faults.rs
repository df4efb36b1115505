//! Local disk, with a hook before each call. The filesystem catalog commits through it too.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use icesweep_lake::storage::{Child, FileStat, Found, LocalDisk, Skip, Storage, Transfer};
use icesweep_lake::{Error, Place, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    None,
    /// The call fails and does nothing.
    Before,
    /// The call does its work, or half of it where it has parts, and fails.
    After,
    /// The call fails, and does its work at some later time.
    Late,
    /// The call works, and is made again at some later time.
    Repeat,
}

pub const FAULTS: [Fault; 4] = [Fault::Before, Fault::After, Fault::Late, Fault::Repeat];

/// One call to the disk or the journal.
pub struct Step {
    pub name: &'static str,
    /// The files that it removes.
    pub removes: Vec<Place>,
}

impl Step {
    pub fn changes_something(&self) -> bool {
        !matches!(self.name, "read" | "stat" | "list" | "walk" | "open" | "recall" | "discover" | "wait")
    }
}

type Decide = dyn Fn(Step) -> BoxFuture<'static, Fault> + Send + Sync;

#[derive(Clone)]
pub struct Hook {
    pub decide: Arc<Decide>,
    pub late: Arc<Mutex<Vec<BoxFuture<'static, ()>>>>,
}

impl Hook {
    pub async fn at(&self, name: &'static str) -> Fault {
        (self.decide)(Step { name, removes: Vec::new() }).await
    }

    /// `work` takes a flag that asks for only half of it. `None` is the injected failure.
    async fn call<T: 'static>(
        &self,
        name: &'static str,
        removes: Vec<Place>,
        work: impl Fn(bool) -> BoxFuture<'static, T>,
    ) -> Option<T> {
        let step = Step { name, removes };
        let changes_something = step.changes_something();
        let fault = (self.decide)(step).await;
        if changes_something && matches!(fault, Fault::Late | Fault::Repeat) {
            self.late.lock().unwrap().push(work(false).map(drop).boxed());
        }
        match fault {
            Fault::None | Fault::Repeat => return Some(work(false).await),
            Fault::After => drop(work(true).await),
            Fault::Before | Fault::Late => {}
        }
        None
    }

    async fn one<T: 'static>(
        &self,
        name: &'static str,
        place: &Place,
        work: impl Fn(Place) -> BoxFuture<'static, Result<T>>,
    ) -> Result<T> {
        self.call(name, Vec::new(), |_| work(place.clone())).await.unwrap_or_else(|| Err(injected(place)))
    }

    async fn each<I: Clone, T: 'static>(
        &self,
        name: &'static str,
        removes: Vec<Place>,
        items: Vec<I>,
        work: impl Fn(Vec<I>) -> BoxFuture<'static, Vec<Result<T>>>,
    ) -> Vec<Result<T>> {
        let part =
            |only_half: bool| work(items[..if only_half { items.len().div_ceil(2) } else { items.len() }].to_vec());
        let all_failed = || items.iter().map(|_| Err(injected(&Place::parse("/").unwrap()))).collect();
        self.call(name, removes, part).await.unwrap_or_else(all_failed)
    }
}

fn injected(place: &Place) -> Error {
    Error::Storage { operation: "reach", place: place.clone(), cause: std::io::ErrorKind::TimedOut.into() }
}

#[async_trait]
impl Storage for Hook {
    async fn read(&self, file: &Place) -> Result<Vec<u8>> {
        self.one("read", file, |file| async move { LocalDisk.read(&file).await }.boxed()).await
    }

    async fn read_start(&self, file: &Place, length: u64) -> Result<Vec<u8>> {
        self.one("read", file, |file| async move { LocalDisk.read_start(&file, length).await }.boxed()).await
    }

    async fn stat(&self, files: Vec<Place>) -> Result<Vec<Option<FileStat>>> {
        self.one("stat", &Place::parse("/").unwrap(), |_| LocalDisk.stat(files.clone())).await
    }

    async fn children(&self, folder: &Place) -> Result<Option<Vec<Child>>> {
        self.one("list", folder, |folder| async move { LocalDisk.children(&folder).await }.boxed()).await
    }

    /// `After` drops half of the listing in silence.
    fn walk(&self, folder: &Place, skip: Skip) -> BoxStream<'static, Result<Vec<Found>>> {
        let (hook, folder) = (self.clone(), folder.clone());
        let listing = async move {
            let fault = hook.at("walk").await;
            LocalDisk.walk(&folder, skip).map(move |chunk| match fault {
                Fault::None | Fault::Repeat => chunk,
                Fault::After => chunk.map(|found| found.into_iter().skip(1).step_by(2).collect()),
                Fault::Before | Fault::Late => Err(injected(&folder)),
            })
        };
        listing.flatten_stream().boxed()
    }

    async fn create(&self, file: &Place, contents: Vec<u8>) -> Result<bool> {
        let create = |file: Place, contents| async move { LocalDisk.create(&file, contents).await }.boxed();
        self.one("commit", file, |file| create(file, contents.clone())).await
    }

    async fn replace(&self, file: &Place, contents: Vec<u8>) -> Result<()> {
        let replace = |file: Place, contents| async move { LocalDisk.replace(&file, contents).await }.boxed();
        self.one("hint", file, |file| replace(file, contents.clone())).await
    }

    async fn delete(&self, files: Vec<Place>) -> Vec<Result<()>> {
        self.each("delete", files.clone(), files, |files| LocalDisk.delete(files)).await
    }

    async fn move_files(&self, moves: Vec<(Place, Place)>) -> Vec<Result<Transfer>> {
        let sources = moves.iter().map(|(from, _)| from.clone()).collect();
        self.each("delete", sources, moves, |moves| LocalDisk.move_files(moves)).await
    }

    async fn copy_files(&self, copies: Vec<(Place, Place)>) -> Vec<Result<Transfer>> {
        self.each("copy", Vec::new(), copies, |copies| LocalDisk.copy_files(copies)).await
    }

    async fn remove_empty_folders(&self, folder: &Place) {
        LocalDisk.remove_empty_folders(folder).await;
    }
}
