//! The framing of an Avro file: a header, then compressed blocks.
//!
//! `serde_avro_fast` has a reader for this, but it refuses PyIceberg's deflate blocks, which end in three stray bytes,
//! and it puts no bound on what a block unpacks to.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io::{self, ErrorKind, Read};

use flate2::Decompress;

use super::skip;
use crate::storage::MAX_FILE_BYTES;

const MAGIC: &[u8] = b"Obj\x01";
const SYNC_BYTES: usize = 16;
/// A file may unpack to this much and `MAX_RATIO` times its size, all in one block if PyIceberg wrote it.
const FREE_BYTES: usize = 64 << 20;
const MAX_RATIO: usize = 512;
/// It may hold this many records and one for each of its bytes. Each names another file, which costs more than a byte.
const FREE_RECORDS: u64 = 1 << 20;
/// Enough for xz's highest preset.
const MAX_XZ_MEMORY: u64 = 128 << 20;

/// A number of records, and their bytes.
type Block<'a> = (u64, Cow<'a, [u8]>);

pub(super) struct Container<'a> {
    pub schema: &'a str,
    /// What its header holds besides the schema and the codec.
    pub header: Vec<(&'a [u8], &'a [u8])>,
    codec: &'a [u8],
    sync: &'a [u8],
    rest: &'a [u8],
    bytes_allowed: usize,
    records_allowed: u64,
}

impl<'a> Container<'a> {
    pub(super) fn open(contents: &'a [u8]) -> Result<Self, String> {
        let rest = contents.strip_prefix(MAGIC).ok_or("it is not an Avro file")?;
        let mut container = Container {
            schema: "",
            header: Vec::new(),
            codec: b"null",
            sync: &[],
            rest,
            bytes_allowed: contents
                .len()
                .saturating_mul(MAX_RATIO)
                .saturating_add(FREE_BYTES)
                .min(MAX_FILE_BYTES as usize),
            records_allowed: FREE_RECORDS + contents.len() as u64,
        };
        loop {
            let count = container.long()?;
            if count == 0 {
                container.sync = container.take(SYNC_BYTES)?;
                return Ok(container);
            }
            if count < 0 {
                // A negative count is followed by the size of its entries.
                container.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                match (container.bytes()?, container.bytes()?) {
                    (b"avro.schema", schema) => {
                        container.schema = str::from_utf8(schema).map_err(|_| "its schema is not text")?
                    }
                    (b"avro.codec", codec) => container.codec = codec,
                    other => container.header.push(other),
                }
            }
        }
    }

    pub(super) fn next_block(&mut self) -> Result<Option<Block<'a>>, String> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let count = u64::try_from(self.long()?).map_err(|_| "a block has a negative count")?;
        self.records_allowed =
            self.records_allowed.checked_sub(count).ok_or("it counts too many records for its size")?;
        let packed = self.bytes()?;
        if self.take(SYNC_BYTES)? != self.sync {
            return Err("a block does not end with the file's marker".to_owned());
        }
        let block = unpack(self.codec, packed, self.bytes_allowed)
            .map_err(|problem| format!("a block does not unpack: {problem}"))?;
        self.bytes_allowed = self.bytes_allowed.saturating_sub(block.len());
        Ok(Some((count, block)))
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], String> {
        Ok(self.rest.split_off(..length).ok_or("it is cut short")?)
    }

    fn bytes(&mut self) -> Result<&'a [u8], String> {
        let length = usize::try_from(self.long()?).map_err(|_| "a length is negative")?;
        self.take(length)
    }

    fn long(&mut self) -> Result<i64, String> {
        let number;
        (number, self.rest) = skip::long(self.rest)?;
        Ok(number)
    }
}

/// Writes a file with the deflate codec, which every Iceberg reader has.
pub(super) struct ContainerWriter {
    file: Vec<u8>,
    sync: [u8; SYNC_BYTES],
    block: Vec<u8>,
    count: usize,
}

impl ContainerWriter {
    pub(super) fn new(schema: &str, header: &[(&[u8], &[u8])]) -> Self {
        let own: [(&[u8], &[u8]); 2] = [(b"avro.schema", schema.as_bytes()), (b"avro.codec", b"deflate")];
        let mut writer = ContainerWriter { file: MAGIC.to_vec(), sync: rand::random(), block: Vec::new(), count: 0 };
        writer.length(own.len() + header.len());
        own.iter().chain(header).flat_map(|(key, value)| [key, value]).for_each(|bytes| writer.bytes(bytes));
        writer.length(0);
        writer.file.extend(writer.sync);
        writer
    }

    pub(super) fn push(&mut self, record: &[u8]) -> io::Result<()> {
        const BLOCK_BYTES: usize = 64 << 10;
        self.block.extend_from_slice(record);
        self.count += 1;
        if self.block.len() >= BLOCK_BYTES { self.end_block() } else { Ok(()) }
    }

    /// May end the block, since only then is its size known.
    pub(super) fn has_reached(&mut self, size: usize) -> io::Result<bool> {
        if self.count > 0 && self.file.len() + self.block.len() >= size {
            self.end_block()?;
        }
        Ok(self.file.len() >= size)
    }

    pub(super) fn finish(mut self) -> io::Result<Vec<u8>> {
        if self.count > 0 {
            self.end_block()?;
        }
        Ok(self.file)
    }

    fn end_block(&mut self) -> io::Result<()> {
        let mut packed = Vec::new();
        flate2::bufread::DeflateEncoder::new(self.block.as_slice(), flate2::Compression::default())
            .read_to_end(&mut packed)?;
        self.length(self.count);
        self.bytes(&packed);
        self.file.extend(self.sync);
        (self.block, self.count) = Default::default();
        Ok(())
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.length(bytes.len());
        self.file.extend_from_slice(bytes);
    }

    fn length(&mut self, length: usize) {
        put_long(&mut self.file, length as i64);
    }
}

pub(super) fn put_long(out: &mut Vec<u8>, number: i64) {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

thread_local! {
    /// Kept, because its state is an aligned allocation, and one for each block would fragment the heap.
    static INFLATER: RefCell<Decompress> = RefCell::new(Decompress::new(false));
}

fn unpack<'a>(codec: &[u8], packed: &'a [u8], limit: usize) -> io::Result<Cow<'a, [u8]>> {
    match codec {
        b"null" => return Ok(Cow::Borrowed(packed)),
        b"deflate" => INFLATER.with_borrow_mut(|inflater| inflate(inflater, packed, limit)),
        b"zstandard" => read_bounded(zstd::Decoder::with_buffer(packed)?, limit),
        b"bzip2" => read_bounded(bzip2::bufread::BzDecoder::new(packed), limit),
        b"xz" => {
            let stream = xz2::stream::Stream::new_stream_decoder(MAX_XZ_MEMORY, 0)?;
            read_bounded(xz2::bufread::XzDecoder::new_stream(packed, stream), limit)
        }
        b"snappy" => unpack_snappy(packed, limit),
        other => Err(io::Error::other(format!(
            "the codec {} is unknown",
            icesweep_settings::quote(&String::from_utf8_lossy(other))
        ))),
    }
    .map(Cow::Owned)
}

fn read_bounded(decoder: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut block = Vec::new();
    decoder.take(limit as u64 + 1).read_to_end(&mut block)?;
    check_size(block.len(), limit).map(|()| block)
}

/// Straight into one buffer, which is faster than a reader's many small steps.
fn inflate(inflater: &mut Decompress, packed: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    inflater.reset(false);
    let mut block = Vec::new();
    loop {
        block.reserve_exact(block.len().max(4 * packed.len()).min(limit - block.len()) + 1);
        let rest = &packed[inflater.total_in() as usize..];
        let status = inflater.decompress_vec(rest, &mut block, flate2::FlushDecompress::None)?;
        check_size(block.len(), limit)?;
        if status == flate2::Status::StreamEnd {
            return Ok(block);
        }
        if block.len() < block.capacity() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
    }
}

fn unpack_snappy(packed: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    let (packed, checksum) = packed.split_last_chunk::<4>().ok_or(ErrorKind::UnexpectedEof)?;
    check_size(snap::raw::decompress_len(packed)?, limit)?;
    let block = snap::raw::Decoder::new().decompress_vec(packed)?;
    let is_intact = crc32fast::hash(&block) == u32::from_be_bytes(*checksum);
    is_intact.then_some(block).ok_or_else(|| io::Error::other("its checksum is wrong"))
}

fn check_size(size: usize, limit: usize) -> io::Result<()> {
    let too_large = || format!("the file would grow to more than {MAX_RATIO} times its size, or to more than 1 GiB");
    (size <= limit).then_some(()).ok_or_else(|| io::Error::other(too_large()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_block_leaves_nothing_behind_for_the_next() {
        let (text, mut packed) = ("0123456789".repeat(100), Vec::new());
        flate2::bufread::DeflateEncoder::new(text.as_bytes(), Default::default()).read_to_end(&mut packed).unwrap();
        for (bad, limit) in [(&packed[..packed.len() / 2], 1_000), (&[0xff; 9][..], 1_000), (&packed[..], 10)] {
            assert!(unpack(b"deflate", bad, limit).is_err());
            assert_eq!(unpack(b"deflate", &packed, 1_000).unwrap(), text.as_bytes());
        }
    }
}
