//! A list of files that takes little memory: each path is stored as how it differs from the one before.

use icesweep_lake::Place;

use super::record::{Entry, Kind, Rows, State};

const CHUNK: usize = 5_000;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
pub(crate) struct Tally {
    pub files: u64,
    pub bytes: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, size: u64) {
        self.files += 1;
        self.bytes = self.bytes.saturating_add(size);
    }

    pub(crate) fn absorb(&mut self, other: Tally) {
        (self.files, self.bytes) = (self.files + other.files, self.bytes.saturating_add(other.bytes));
    }
}

#[derive(Debug, Default)]
pub(crate) struct Files {
    chunks: Vec<Chunk>,
    tally: Tally,
}

#[derive(Debug, Default, Clone)]
struct Chunk {
    items: Vec<Item>,
    /// Of each path, what lies between the start and the end that it shares with the one before.
    middles: String,
    /// By position. Few kinds of file have them.
    rows: Vec<(usize, Box<Rows>)>,
    last_path: String,
}

#[derive(Debug, Clone, Copy)]
struct Item {
    size: u64,
    /// `i64::MIN` if it is not known.
    modified_ms: i64,
    shared_start: u8,
    middle: u32,
    shared_end: u8,
    kind: Kind,
    state: State,
}

fn alike(one: impl Iterator<Item = u8>, other: impl Iterator<Item = u8>) -> usize {
    one.zip(other).take(u8::MAX.into()).take_while(|(a, b)| a == b).count()
}

impl Chunk {
    fn push(&mut self, Entry { place, size, modified_ms, kind, state, rows }: Entry) {
        let path = place.written();
        let start = path.floor_char_boundary(alike(path.bytes(), self.last_path.bytes()));
        let end =
            path.ceil_char_boundary(path.len() - alike(path[start..].bytes().rev(), self.last_path.bytes().rev()));
        self.rows.extend(rows.map(|rows| (self.items.len(), rows)));
        self.items.push(Item {
            size,
            modified_ms: modified_ms.unwrap_or(i64::MIN),
            shared_start: start as u8,
            middle: (end - start) as u32,
            shared_end: (path.len() - end) as u8,
            kind,
            state,
        });
        self.middles.push_str(&path[start..end]);
        path.clone_into(&mut self.last_path);
        if self.items.len() == CHUNK {
            self.items.shrink_to_fit();
            self.middles.shrink_to_fit();
        }
    }

    fn unpack(self) -> impl Iterator<Item = Entry> {
        let (mut path, mut start, mut rows) = (String::new(), 0, self.rows.into_iter().peekable());
        self.items.into_iter().enumerate().filter_map(move |(index, item)| {
            let (middle, last_end) = (start..start + item.middle as usize, path.len() - usize::from(item.shared_end));
            start = middle.end;
            path = [&path[..item.shared_start.into()], &self.middles[middle], &path[last_end..]].concat();
            Some(Entry {
                rows: rows.next_if(|(position, _)| *position == index).map(|(_, rows)| rows),
                place: Place::parse(&path)?,
                size: item.size,
                modified_ms: Some(item.modified_ms).filter(|time| *time != i64::MIN),
                kind: item.kind,
                state: item.state,
            })
        })
    }
}

impl Files {
    pub(crate) fn push(&mut self, file: Entry) {
        self.tally.add(file.size);
        if self.chunks.last().is_none_or(|last| last.items.len() == CHUNK) {
            self.chunks.push(Chunk::default());
        }
        if let Some(last) = self.chunks.last_mut() {
            last.push(file);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.tally.files as usize
    }

    pub(crate) fn tally(&self) -> Tally {
        self.tally
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Entry> {
        self.chunks.iter().cloned().flat_map(Chunk::unpack)
    }

    /// Frees the memory as it goes.
    pub(crate) fn drain(self) -> impl Iterator<Item = Entry> {
        self.chunks.into_iter().flat_map(Chunk::unpack)
    }

    pub(crate) fn retain(&mut self, keep: impl FnMut(&Entry) -> bool) {
        *self = std::mem::take(self).drain().filter(keep).collect();
    }
}

impl FromIterator<Entry> for Files {
    fn from_iter<I: IntoIterator<Item = Entry>>(entries: I) -> Self {
        let mut files = Files::default();
        entries.into_iter().for_each(|file| files.push(file));
        files
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_come_back_as_they_went_in() {
        let long = format!("/{}", "é".repeat(40_000));
        let paths =
            ["/t/é", "/t/è", "/t/è", "/t", "s3://b/t//f", "s3://b/t/f", "/aa", "/aaa", "/é", "/©", &long, &long];
        let entry = |index: usize| Entry {
            modified_ms: index.is_multiple_of(2).then_some(-1),
            rows: index.is_multiple_of(3).then(|| Box::new(Rows { partition: index.to_string(), count: 1, offset: 4 })),
            ..Entry::new(
                Place::parse(paths[if index < paths.len() { index } else { index % 10 }]).unwrap(),
                index as u64,
                Kind::Data,
            )
        };
        let files: Files = (0..CHUNK + 9).map(entry).collect();
        assert_eq!(files.len(), CHUNK + 9);
        assert!(
            files.drain().map(|file| format!("{file:?}")).eq((0..CHUNK + 9).map(|index| format!("{:?}", entry(index))))
        );
    }
}
