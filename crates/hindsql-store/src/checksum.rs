//! CRC-32s of all that a table stores, checked by every read. No I/O.
//!
//! ```text
//! data file    [pages and their index][a CRC for each block of those][footer]
//!                                     ^ the log holds this place, and the CRC of all from here on
//! checkpoint   [pages][the CRC of the rest of the file][footer]
//! log entry    {"commitInfo":{"hindsqlChecksum":"the CRC of all that follows", ...
//! ```
//!
//! Parquet's readers go by the offsets in the footer, and so never meet the extra bytes. The CRC of
//! an entry or a checkpoint starts from its version, so that one under another's name is noticed.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;

/// A read is widened to whole blocks, so they are about as small as a page.
const BLOCK_BYTES: u64 = 8 << 10;
const CRC_BYTES: usize = 4;
const ENTRY_START: &[u8] = br#"{"commitInfo":{"#;
const ENTRY_KEY: &[u8] = br#""hindsqlChecksum":"#;

/// Where a Parquet file's footer starts.
fn footer_start(file: &[u8]) -> Option<usize> {
    let (rest, [length @ .., _, _, _, _]) = file.split_last_chunk::<8>()?;
    rest.len().checked_sub(u32::from_le_bytes(*length) as usize)
}

fn crc_of(version: u64, parts: &[&[u8]]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&version.to_le_bytes());
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

/// What the log keeps of a data file: where its tail starts, and the tail's CRC.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Seal {
    pub tail_start: u64,
    crc: u32,
}

impl Seal {
    /// Puts the CRCs of its blocks into a Parquet `file`.
    pub fn apply(file: &mut Vec<u8>) -> Option<Self> {
        let start = footer_start(file)?;
        let blocks = file[..start].chunks(BLOCK_BYTES as usize);
        let crcs: Vec<_> = blocks.flat_map(|block| crc32fast::hash(block).to_le_bytes()).collect();
        file.splice(start..start, crcs);
        Some(Self { tail_start: start as u64, crc: crc32fast::hash(&file[start..]) })
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (start, crc) = text.split_once(':')?;
        Some(Self { tail_start: start.parse().ok()?, crc: u32::from_str_radix(crc, 16).ok()? })
    }

    /// The CRCs of the blocks, and the footer, if `tail` is as it was written.
    pub fn open(self, mut tail: Bytes) -> Option<(Blocks, Bytes)> {
        let length = self.tail_start.div_ceil(BLOCK_BYTES) as usize * CRC_BYTES;
        (crc32fast::hash(&tail) == self.crc && length <= tail.len()).then(|| {
            let footer = tail.split_off(length);
            (Blocks { crcs: Vec::from(&tail[..]), end: self.tail_start }, footer)
        })
    }
}

impl fmt::Display for Seal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{:08x}", self.tail_start, self.crc)
    }
}

/// The CRCs of what comes before a data file's tail.
#[derive(Debug)]
pub(crate) struct Blocks {
    crcs: Vec<u8>,
    end: u64,
}

impl Blocks {
    /// The stretches of whole blocks that cover `ranges`, ascending and apart.
    pub fn covering(&self, ranges: &[Range<u64>]) -> Vec<Range<u64>> {
        let widen = |range: &Range<u64>| {
            range.start / BLOCK_BYTES * BLOCK_BYTES
                ..range.end.next_multiple_of(BLOCK_BYTES).min(self.end)
        };
        let mut stretches: Vec<_> = ranges.iter().map(widen).collect();
        stretches.sort_unstable_by_key(|stretch| stretch.start);
        stretches.dedup_by(|later, earlier| {
            let overlaps = later.start < earlier.end;
            earlier.end = if overlaps { earlier.end.max(later.end) } else { earlier.end };
            overlaps
        });
        stretches
    }

    /// Where the first altered block starts, in the `bytes` of such a stretch.
    pub fn first_altered(&self, start: u64, bytes: &[u8]) -> Option<u64> {
        let expected = self.crcs.chunks(CRC_BYTES).skip((start / BLOCK_BYTES) as usize);
        let mut blocks = bytes.chunks(BLOCK_BYTES as usize).zip(expected);
        let altered =
            blocks.position(|(block, crc)| crc32fast::hash(block).to_le_bytes() != crc)?;
        Some(start + altered as u64 * BLOCK_BYTES)
    }
}

pub(crate) fn seal_checkpoint(version: u64, mut file: Vec<u8>) -> Option<Vec<u8>> {
    let (start, crc) = (footer_start(&file)?, crc_of(version, &[&file]));
    file.splice(start..start, crc.to_le_bytes());
    Some(file)
}

pub(crate) fn is_whole_checkpoint(version: u64, file: &[u8]) -> bool {
    let parts = footer_start(file).map(|start| file.split_at(start));
    let parts = parts.and_then(|(before, footer)| Some((before.split_last_chunk()?, footer)));
    parts.is_some_and(|((pages, crc), footer)| {
        crc_of(version, &[pages, footer]).to_le_bytes() == *crc
    })
}

/// What goes before the `rest` of an entry.
fn entry_head(version: u64, rest: &[u8]) -> Vec<u8> {
    [ENTRY_START, ENTRY_KEY, format!(r#""{:08x}","#, crc_of(version, &[rest])).as_bytes()].concat()
}

/// `lines` must start with a `commitInfo`.
pub(crate) fn seal_entry(version: u64, lines: &[u8]) -> Option<Vec<u8>> {
    let rest = lines.strip_prefix(ENTRY_START)?;
    Some([&entry_head(version, rest), rest].concat())
}

pub(crate) fn is_whole_entry(version: u64, lines: &[u8]) -> bool {
    let parts = lines.split_at_checked(entry_head(version, &[]).len());
    parts.is_some_and(|(head, rest)| head == entry_head(version, rest))
}
