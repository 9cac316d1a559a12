//! Deletion vectors: which rows of an immutable file are retired.
//!
//! Retiring rows 1 and 3 of a five-row file leaves the Parquet alone and commits the bitmap
//! `{1, 3}`; readers then see rows 0, 2 and 4. A later commit replaces the bitmap with a superset.
//!
//! The vectors of one commit share a file, in Delta's format: the byte 1, then for each a
//! big-endian length, the payload and its big-endian CRC-32. A payload is a little-endian magic
//! number and a portable 64-bit roaring bitmap.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::BooleanBufferBuilder;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use roaring::{RoaringBitmap, RoaringTreemap};
use uuid::Uuid;

use crate::error::damaged;
use crate::log::PRIVATE_FOLDER;
use crate::log::action::DeletionVector;
use crate::{DataFile, Table};

const MAGIC: u32 = 1_681_511_377;
const ENCODED_UUID_LENGTH: usize = 20;
pub(crate) const FILE_PREFIX: &str = "deletion_vector_";

/// A file of deletion vectors being built.
pub(crate) struct VectorFile {
    folder: &'static str,
    id: Uuid,
    bytes: Vec<u8>,
}

impl VectorFile {
    pub fn new(id: Uuid, private: bool) -> Self {
        Self { folder: if private { PRIVATE_FOLDER } else { "" }, id, bytes: vec![1] }
    }

    pub fn push(&mut self, rows: &RoaringBitmap) -> Result<DeletionVector> {
        let mut payload = MAGIC.to_le_bytes().to_vec();
        RoaringTreemap::from_bitmaps([(0, rows.clone())]).serialize_into(&mut payload)?;
        let too_large = |_| exec_datafusion_err!("one commit's deletion vectors exceed 2 GB");
        let offset = i32::try_from(self.bytes.len()).map_err(too_large)?.cast_unsigned();
        let size_in_bytes = i32::try_from(payload.len()).map_err(too_large)?.cast_unsigned();
        self.bytes.extend(size_in_bytes.to_be_bytes());
        self.bytes.extend(&payload);
        self.bytes.extend(crc32fast::hash(&payload).to_be_bytes());
        Ok(DeletionVector {
            storage_type: "u".to_owned(),
            path_or_inline_dv: format!("{}{}", self.folder, z85::encode(self.id)),
            offset,
            size_in_bytes,
            cardinality: rows.len(),
        })
    }

    /// The path inside the table's folder and the content, unless no vector was pushed.
    pub fn finish(self) -> Option<(String, Vec<u8>)> {
        (self.bytes.len() > 1).then(|| (file_path(self.folder, self.id), self.bytes))
    }
}

fn file_path(folder: &str, id: Uuid) -> String {
    let separator = if folder.is_empty() { "" } else { "/" };
    format!("{folder}{separator}{FILE_PREFIX}{id}.bin")
}

impl DeletionVector {
    /// The path, inside the table's folder, of the file that holds this vector.
    pub fn path(&self) -> Option<String> {
        let split = self.path_or_inline_dv.len().checked_sub(ENCODED_UUID_LENGTH)?;
        let (folder, id) = self.path_or_inline_dv.split_at_checked(split)?;
        Some(file_path(folder, Uuid::from_slice(&z85::decode(id).ok()?).ok()?))
    }
}

/// The retired rows of `file`, read once and then kept.
pub(crate) async fn load(table: &Table, file: &DataFile) -> Result<Arc<RoaringBitmap>> {
    let read = || async {
        let Some(vector) = &file.add.deletion_vector else { return Ok(Arc::default()) };
        let unnamed =
            || damaged(table.locate(file.path()), "its deletion vector has no valid name");
        let path = vector.path().ok_or_else(unnamed)?;
        let start = u64::from(vector.offset) + 4;
        let range = start..start + u64::from(vector.size_in_bytes) + 4;
        let bytes = table.read_ranges(&path, std::slice::from_ref(&range)).await?.concat();
        let rows = decode(&bytes).filter(|rows| rows.len() == vector.cardinality);
        rows.map(Arc::new)
            .ok_or_else(|| damaged(table.locate(&path), "its checksum or content is wrong"))
    };
    file.retired.get_or_try_init(read).await.cloned()
}

fn decode(bytes: &[u8]) -> Option<RoaringBitmap> {
    let (payload, checksum) = bytes.split_last_chunk()?;
    let bitmap = payload.strip_prefix(&MAGIC.to_le_bytes())?;
    if crc32fast::hash(payload) != u32::from_be_bytes(*checksum) {
        return None;
    }
    let rows = RoaringTreemap::deserialize_from(bitmap).ok()?;
    rows.bitmaps().find(|(high, _)| *high == 0).map(|(_, rows)| rows.clone())
}

/// A bit for each row of `range`, set if it is live; `None` if all are.
pub(crate) fn live_mask(retired: &RoaringBitmap, range: Range<u32>) -> Option<BooleanBuffer> {
    if retired.range_cardinality(range.clone()) == 0 {
        return None;
    }
    let mut mask = BooleanBufferBuilder::new(range.len());
    mask.append_n(range.len(), true);
    retired.range(range.clone()).for_each(|row| mask.set_bit((row - range.start) as usize, false));
    Some(mask.finish())
}
