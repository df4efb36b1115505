//! Deletion vectors, and the Puffin files that hold them.

use roaring::RoaringTreemap;
use serde_json::json;

use super::metrics::Written;
use crate::table::schema::DELETED_POSITION;
use crate::{Error, Result, Store};

const FILE_MAGIC: &[u8] = b"PFA1";
const VECTOR_MAGIC: &[u8] = &[0xd1, 0xd3, 0x39, 0x64];

/// A vector's length, its magic, its bitmap, and a checksum of those two.
pub(crate) fn decode(blob: &[u8]) -> Result<RoaringTreemap, &'static str> {
    const CUT_SHORT: &str = "a deletion vector is cut short";
    let (length, rest) = blob.split_first_chunk().ok_or(CUT_SHORT)?;
    let (body, checksum) = rest.split_last_chunk().ok_or(CUT_SHORT)?;
    if u32::from_be_bytes(*length) as usize != body.len() || u32::from_be_bytes(*checksum) != crc32fast::hash(body) {
        return Err("a deletion vector does not match its length or its checksum");
    }
    let bitmap = body.strip_prefix(VECTOR_MAGIC).and_then(|bitmap| RoaringTreemap::deserialize_from(bitmap).ok());
    bitmap.ok_or("a deletion vector holds no bitmap")
}

fn encode(positions: &RoaringTreemap) -> Result<Vec<u8>> {
    let mut body = VECTOR_MAGIC.to_vec();
    positions.serialize_into(&mut body).map_err(|problem| Error::Encoding(problem.to_string()))?;
    Ok([&(body.len() as u32).to_be_bytes(), &body[..], &crc32fast::hash(&body).to_be_bytes()].concat())
}

/// Writes one file with a vector for each data file.
pub(crate) fn write(store: &dyn Store, vectors: &[(&str, &RoaringTreemap)]) -> Result<Vec<Written>> {
    if vectors.is_empty() {
        return Ok(Vec::new());
    }
    let (path, mut upload) = store.create()?;
    upload.write(FILE_MAGIC)?;
    let (mut offset, mut blobs, mut written) = (FILE_MAGIC.len() as u64, Vec::new(), Vec::new());
    for (target, positions) in vectors {
        let blob = encode(positions)?;
        upload.write(&blob)?;
        let (length, rows) = (blob.len() as u64, positions.len());
        // The snapshot and its sequence number are inherited, which -1 stands for.
        blobs.push(json!({
            "type": "deletion-vector-v1", "fields": [DELETED_POSITION], "snapshot-id": -1, "sequence-number": -1,
            "offset": offset, "length": length,
            "properties": {"referenced-data-file": target, "cardinality": rows.to_string()},
        }));
        let (target, vector) = (Some(target.to_string()), Some((offset, length)));
        written.push(Written { path: path.clone(), rows, target, vector, ..Written::default() });
        offset += length;
    }
    let payload = json!({"blobs": blobs, "properties": {"created-by": "icesweep"}}).to_string();
    let footer = [FILE_MAGIC, payload.as_bytes(), &(payload.len() as u32).to_le_bytes(), &[0; 4], FILE_MAGIC].concat();
    upload.write(&footer)?;
    upload.finish()?;
    written.iter_mut().for_each(|vector| vector.size = offset + footer.len() as u64);
    Ok(written)
}
