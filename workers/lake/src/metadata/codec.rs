//! The compression of metadata files.

use std::io::{self, Read, Write};

use icesweep_settings::quote;

use crate::storage::MAX_FILE_BYTES;
use crate::{Error, Place, Result, Table};

pub(crate) const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
const BOM: &[u8] = b"\xef\xbb\xbf";

const PLAIN: &str = ".metadata.json";
const GZIP: &str = ".gz.metadata.json";
const CLICKHOUSE_GZIP: &str = ".gzip.metadata.json";
const ZSTD: &str = ".zstd.metadata.json";
/// What else ClickHouse can put before `.metadata.json`.
const UNREAD_CODECS: [&str; 6] = ["br", "bz2", "deflate", "lz4", "snappy", "xz"];

/// The JSON in a metadata file. Its codec is told by its content, since writers disagree on how to name it.
pub(crate) fn unpack(file: &Place, mut contents: Vec<u8>) -> Result<Vec<u8>> {
    let named = file.name().strip_suffix(PLAIN).and_then(|stem| stem.rsplit_once('.')).map(|(_, codec)| codec);
    if contents.starts_with(GZIP_MAGIC) {
        contents = read_bounded(file, flate2::read::MultiGzDecoder::new(contents.as_slice()))?;
    } else if contents.starts_with(ZSTD_MAGIC) {
        let decoder = zstd::Decoder::with_buffer(contents.as_slice());
        contents = read_bounded(file, decoder.map_err(|problem| Error::corrupt(file, problem))?)?;
    } else if let Some(codec) = named.filter(|codec| UNREAD_CODECS.contains(codec)) {
        return Err(Error::Unsupported(format!(
            "{file} is compressed with {}; icesweep reads gzip and zstd, so commit once with one of those or with none",
            quote(codec)
        )));
    }
    if contents.starts_with(BOM) {
        contents.drain(..BOM.len());
    }
    Ok(contents)
}

fn read_bounded(file: &Place, decoder: impl Read) -> Result<Vec<u8>> {
    let mut json = Vec::new();
    decoder.take(MAX_FILE_BYTES + 1).read_to_end(&mut json).map_err(|problem| Error::corrupt(file, problem))?;
    if json.len() as u64 > MAX_FILE_BYTES {
        return Err(Error::Unsupported(format!("{file} unpacks to more than the limit of 1 GiB")));
    }
    Ok(json)
}

/// The file for the version after `base`, and its extension.
///
/// Where no property asks for a codec it is the base's: two writers of `vN+1` conflict only if they give it one name.
pub(super) fn pack(base: &Table, json: Vec<u8>) -> io::Result<(Vec<u8>, &'static str)> {
    let inherited = [GZIP, CLICKHOUSE_GZIP, ZSTD].into_iter().find(|known| base.metadata_file.name().ends_with(known));
    let extension = match base.property("write.metadata.compression-codec").map(str::to_ascii_lowercase).as_deref() {
        Some("gzip") => GZIP,
        Some("none") => PLAIN,
        _ => inherited.unwrap_or(PLAIN),
    };
    let contents = match extension {
        PLAIN => json,
        ZSTD => zstd::bulk::compress(&json, zstd::DEFAULT_COMPRESSION_LEVEL)?,
        _ => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
            encoder.write_all(&json).and_then(|()| encoder.finish())?
        }
    };
    Ok((contents, extension))
}
