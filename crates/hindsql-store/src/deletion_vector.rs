//! Deletion vectors: which rows of an immutable file are retired.
//!
//! Retiring rows 1 and 3 of a five-row file leaves the Parquet alone and commits the bitmap
//! `{1, 3}`; readers then see rows 0, 2 and 4. A later commit replaces the bitmap with a superset.
//!
//! The vectors of one commit share a file, in Delta's format: the byte 1, then for each a
//! big-endian length, the payload and its big-endian CRC-32. A payload is a little-endian magic
//! number and a portable 64-bit roaring bitmap.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::BooleanBufferBuilder;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use parking_lot::Mutex;
use roaring::{RoaringBitmap, RoaringTreemap};
use uuid::Uuid;

use crate::error::damaged;
use crate::log::PRIVATE_FOLDER;
use crate::log::action::DeletionVector;
use crate::{DataFile, Table};

const MAGIC: u32 = 1_681_511_377;
const ENCODED_UUID_LENGTH: usize = 20;
pub(crate) const FILE_NAME: [&str; 2] = ["deletion_vector_", ".bin"];
pub(crate) const FILE_START: u8 = 1;

/// A file of deletion vectors being built.
pub(crate) struct VectorFile {
    folder: &'static str,
    id: Uuid,
    bytes: Vec<u8>,
}

impl VectorFile {
    pub fn new(id: Uuid, private: bool) -> Self {
        Self { folder: if private { PRIVATE_FOLDER } else { "" }, id, bytes: vec![FILE_START] }
    }

    pub fn push(&mut self, payload: &[u8], cardinality: u64) -> Result<DeletionVector> {
        let too_large = |_| exec_datafusion_err!("one commit's deletion vectors exceed 2 GB");
        let offset = i32::try_from(self.bytes.len()).map_err(too_large)?.cast_unsigned();
        let size_in_bytes = i32::try_from(payload.len()).map_err(too_large)?.cast_unsigned();
        self.bytes.extend(size_in_bytes.to_be_bytes());
        self.bytes.extend(payload);
        self.bytes.extend(crc32fast::hash(payload).to_be_bytes());
        Ok(DeletionVector {
            storage_type: "u".to_owned(),
            path_or_inline_dv: format!("{}{}", self.folder, z85::encode(self.id)),
            offset,
            size_in_bytes,
            cardinality,
        })
    }

    /// The path inside the table's folder and the content, unless no vector was pushed.
    pub fn finish(self) -> Option<(String, Vec<u8>)> {
        (self.bytes.len() > 1).then(|| (file_path(self.folder, self.id), self.bytes))
    }
}

fn file_path(folder: &str, id: Uuid) -> String {
    let separator = if folder.is_empty() { "" } else { "/" };
    format!("{folder}{separator}{}{id}{}", FILE_NAME[0], FILE_NAME[1])
}

impl DeletionVector {
    /// Makes it name the same place in the file with this id.
    pub fn rename(&mut self, id: Uuid) {
        let folder = self.path_or_inline_dv.len().saturating_sub(ENCODED_UUID_LENGTH);
        self.path_or_inline_dv.replace_range(folder.., &z85::encode(id));
    }

    /// The path, inside the table's folder, of the file that holds this vector.
    pub fn path(&self) -> Option<String> {
        let split = self.path_or_inline_dv.len().checked_sub(ENCODED_UUID_LENGTH)?;
        let (folder, id) = self.path_or_inline_dv.split_at_checked(split)?;
        Some(file_path(folder, Uuid::from_slice(&z85::decode(id).ok()?).ok()?))
    }
}

/// The retired rows of `file`, read once and then kept.
pub(crate) async fn load(table: &Table, file: &DataFile) -> Result<Arc<Retired>> {
    let read = || async {
        let Some(vector) = &file.add.deletion_vector else { return Ok(Arc::default()) };
        let unnamed =
            || damaged(table.locate(file.path()), "its deletion vector has no valid name");
        let path = vector.path().ok_or_else(unnamed)?;
        let start = u64::from(vector.offset);
        let range = start..start + u64::from(vector.size_in_bytes) + 8;
        let bytes = table.read_ranges(&path, std::slice::from_ref(&range)).await?.concat();
        let rows = decode(&bytes).filter(|rows| rows.len() == vector.cardinality);
        rows.map(|rows| Arc::new(Retired { rows, masks: Mutex::default() }))
            .ok_or_else(|| damaged(table.locate(&path), "its checksum or content is wrong"))
    };
    file.retired.get_or_try_init(read).await.cloned()
}

fn decode(bytes: &[u8]) -> Option<RoaringBitmap> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (payload, checksum) = rest.split_last_chunk()?;
    let bitmap = payload.strip_prefix(&MAGIC.to_le_bytes())?;
    if [payload.len() as u32, crc32fast::hash(payload)]
        != [*length, *checksum].map(u32::from_be_bytes)
    {
        return None;
    }
    let rows = RoaringTreemap::deserialize_from(bitmap).ok()?;
    rows.bitmaps().find(|(high, _)| *high == 0).map(|(_, rows)| rows.clone())
}

/// The retired rows of one file.
#[derive(Debug, Default)]
pub(crate) struct Retired {
    rows: RoaringBitmap,
    /// By the first row of each row group that has been scanned whole.
    masks: Mutex<HashMap<u32, Option<BooleanBuffer>>>,
}

impl Retired {
    /// These rows and `more`.
    pub fn with(&self, mut more: Vec<u32>) -> Self {
        more.sort();
        more.dedup();
        // Looking for stretches costs by all the rows, and scattered ones cannot start any.
        let has_stretches = more.windows(8).any(|rows| rows[7] - rows[0] == 7);
        let mut rows = self.rows.clone();
        if more.len() < 64 {
            rows.extend(more);
        } else {
            rows |= RoaringBitmap::from_sorted_iter(more).unwrap_or_default();
        }
        if has_stretches {
            rows.optimize();
        }
        Self { rows, masks: Mutex::default() }
    }

    /// These rows less `others`, ascending.
    pub fn without(&self, others: &Self) -> Arc<[u32]> {
        (&self.rows - &others.rows).into_iter().collect()
    }

    pub fn count(&self) -> u64 {
        self.rows.len()
    }

    pub fn contains(&self, row: u32) -> bool {
        self.rows.contains(row)
    }

    pub fn payload(&self) -> Result<Vec<u8>> {
        // A 64-bit bitmap: how many 32-bit ones it has, and each after its high bits.
        let header = [&MAGIC.to_le_bytes()[..], &1_u64.to_le_bytes(), &0_u32.to_le_bytes()];
        let mut payload = header.concat();
        payload.reserve(self.rows.serialized_size());
        self.rows.serialize_into(&mut payload)?;
        Ok(payload)
    }

    /// [`Self::live_mask`] of a row group, worked out once.
    pub fn group_mask(&self, group: &Range<u32>) -> Option<BooleanBuffer> {
        if self.rows.is_empty() {
            return None;
        }
        if let Some(known) = self.masks.lock().get(&group.start) {
            return known.clone();
        }
        let mask = self.live_mask(std::slice::from_ref(group));
        self.masks.lock().insert(group.start, mask.clone());
        mask
    }

    /// A bit for each row of `ranges`, set if it is live; `None` if all are.
    pub fn live_mask(&self, ranges: &[Range<u32>]) -> Option<BooleanBuffer> {
        if ranges.iter().all(|range| self.rows.range_cardinality(range.clone()) == 0) {
            return None;
        }
        let mut mask = BooleanBufferBuilder::new(ranges.iter().map(Range::len).sum());
        for range in ranges {
            let first = mask.len();
            mask.append_n(range.len(), true);
            let retired = self.rows.range(range.clone());
            retired.for_each(|row| mask.set_bit(first + (row - range.start) as usize, false));
        }
        Some(mask.finish())
    }
}
