//! Local disk through `std::fs`. `object_store` follows symlinks and hides some names, so it cannot serve here.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::BoxStream;

use super::disk_io::{local, on};
use super::unlink::{checksum_of, delete_all, remove};
use super::walk::{self, is_absent, stat_of};
use super::{Child, FileStat, Found, Parts, Skip, Storage, Transfer, buffer_for, write_failed};
use crate::{Place, Result, blocking};

#[derive(Debug, Default, Clone, Copy)]
pub struct LocalDisk;

#[async_trait]
impl Storage for LocalDisk {
    async fn read(&self, file: &Place) -> Result<Vec<u8>> {
        run("read", file, |path| {
            let mut file = File::open(path)?;
            let mut contents = buffer_for(file.metadata()?.len())?;
            file.read_to_end(&mut contents).map(|_| contents)
        })
        .await
    }

    async fn read_start(&self, file: &Place, length: u64) -> Result<Vec<u8>> {
        run("read", file, move |path| {
            let mut start = Vec::new();
            File::open(path)?.take(length).read_to_end(&mut start)?;
            Ok(start)
        })
        .await
    }

    async fn read_range(&self, file: &Place, range: Range<u64>) -> Result<Vec<u8>> {
        run("read", file, move |path| {
            let mut file = File::open(path)?;
            let length = range.end.min(file.metadata()?.len()).saturating_sub(range.start);
            let mut contents = Vec::new();
            contents.try_reserve_exact(length as usize)?;
            file.seek(SeekFrom::Start(range.start))?;
            file.take(length).read_to_end(&mut contents).map(|_| contents)
        })
        .await
    }

    async fn write_parts(&self, place: &Place, mut parts: Parts) -> Result<()> {
        let (mut file, changed_folders) = run("write", place, |path| {
            let new_folders = path.ancestors().skip(1).take_while(|folder| !folder.exists()).count();
            create_parent(path)?;
            Ok((File::create_new(path)?, new_folders + 1))
        })
        .await?;
        while let Some(part) = parts.next().await {
            let part = part.map_err(|cause| write_failed(place, cause))?;
            file = run("write", place, move |_| file.write_all(&part).map(|()| file)).await?;
        }
        // A name is durable only once the folder that holds it is.
        run("write", place, move |path| {
            file.sync_all()?;
            path.ancestors().skip(1).take(changed_folders).try_for_each(|folder| File::open(folder)?.sync_all())
        })
        .await
    }

    async fn stat(&self, files: Vec<Place>) -> Result<Vec<Option<FileStat>>> {
        let stat = |path: &Path| match fs::metadata(path) {
            Err(error) if is_absent(&error) => Ok(None),
            other => other.map(|metadata| Some(stat_of(&metadata))),
        };
        blocking(move || files.iter().map(|file| on("look at", file, stat)).collect()).await
    }

    async fn children(&self, folder: &Place) -> Result<Option<Vec<Child>>> {
        run("list", folder, |path| {
            let entries = match fs::read_dir(path) {
                Err(error) if is_absent(&error) => return Ok(None),
                other => other?,
            };
            let mut children = Vec::new();
            for entry in entries {
                let entry = entry?;
                if let Ok(name) = entry.file_name().into_string() {
                    children.push(Child { name, is_folder: entry.file_type().is_ok_and(|kind| kind.is_dir()) });
                }
            }
            Ok(Some(children))
        })
        .await
    }

    fn walk(&self, folder: &Place, skip: Skip) -> BoxStream<'static, Result<Vec<Found>>> {
        walk::stream(folder.clone(), skip)
    }

    async fn create(&self, file: &Place, contents: Vec<u8>) -> Result<bool> {
        run("write", file, move |path| create(path, |file| file.write_all(&contents))).await
    }

    async fn replace(&self, file: &Place, contents: Vec<u8>) -> Result<()> {
        run("write", file, move |path| {
            let draft = Draft::write(path, |file| file.write_all(&contents))?;
            // Hadoop refuses to read a file that does not match its checksum.
            remove(&checksum_of(path))?;
            fs::rename(&draft.0, path)
        })
        .await
    }

    async fn delete(&self, files: Vec<Place>) -> Vec<Result<()>> {
        blocking(move || delete_all(&files)).await
    }

    async fn move_files(&self, moves: Vec<(Place, Place)>) -> Vec<Result<Transfer>> {
        transfer_each("move", moves, move_file).await
    }

    async fn copy_files(&self, copies: Vec<(Place, Place)>) -> Vec<Result<Transfer>> {
        transfer_each("copy", copies, copy_file).await
    }

    async fn remove_empty_folders(&self, folder: &Place) {
        if let Err(error) = run("remove", folder, remove_empty_folders).await {
            tracing::debug!(%error, "left a folder in place");
        }
    }
}

async fn run<T: Send + 'static>(
    operation: &'static str,
    place: &Place,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let place = place.clone();
    blocking(move || on(operation, &place, work)).await
}

async fn transfer_each(
    operation: &'static str,
    pairs: Vec<(Place, Place)>,
    transfer: fn(&Path, &Path) -> io::Result<Transfer>,
) -> Vec<Result<Transfer>> {
    blocking(move || pairs.iter().map(|(from, to)| on(operation, from, |from| transfer(from, local(to)?))).collect())
        .await
}

/// A complete file under a temporary name, removed on drop. One that a crash leaves is an ordinary orphan.
struct Draft(PathBuf);

impl Draft {
    fn write(target: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<Self> {
        create_parent(target)?;
        let draft = Draft(target.with_file_name(format!("{}.icesweep-tmp", uuid::Uuid::new_v4())));
        let mut file = File::create_new(&draft.0)?;
        fill(&mut file)?;
        file.sync_all()?;
        Ok(draft)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Links instead of renaming, because a rename would overwrite.
fn create(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<bool> {
    let draft = Draft::write(path, fill)?;
    match fs::hard_link(&draft.0, path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
        other => other?,
    }
    File::open(path.parent().unwrap_or(path))?.sync_all()?;
    Ok(true)
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

fn is_there(path: &Path) -> io::Result<bool> {
    match fs::symlink_metadata(path) {
        Err(error) if is_absent(&error) => Ok(false),
        other => other.map(|_| true),
    }
}

fn move_file(from: &Path, to: &Path) -> io::Result<Transfer> {
    match (is_there(from)?, is_there(to)?) {
        (true, true) => return Ok(Transfer::TargetExists),
        (false, false) => return Ok(Transfer::NoSource),
        (false, true) => {}
        (true, false) => {
            create_parent(to)?;
            match fs::rename(from, to) {
                Err(error) if error.kind() == ErrorKind::CrossesDevices => {
                    if copy_file(from, to)? == Transfer::Done {
                        remove(from)?;
                    }
                }
                other => other?,
            }
        }
    }
    remove(&checksum_of(from))?;
    Ok(Transfer::Done)
}

fn copy_file(from: &Path, to: &Path) -> io::Result<Transfer> {
    let mut source = match File::open(from) {
        Err(error) if is_absent(&error) => return Ok(Transfer::NoSource),
        other => other?,
    };
    let fill = |file: &mut File| {
        io::copy(&mut source, file)?;
        file.set_permissions(source.metadata()?.permissions())
    };
    Ok(if !is_there(to)? && create(to, fill)? { Transfer::Done } else { Transfer::TargetExists })
}

fn remove_empty_folders(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            // A folder that is not empty stays, and so does this one.
            let _ = remove_empty_folders(&entry.path());
        }
    }
    fs::remove_dir(folder)
}
