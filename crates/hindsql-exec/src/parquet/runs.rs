//! Parquet's run-length and bit-packed hybrid, read at any position from the last one on.

use std::ops::Range;

use bytes::Bytes;
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;

/// Packed values come in groups of this many.
const GROUP: usize = 8;
/// The bytes of the widest group, and room to load a whole word at its last value.
const GROUP_REACH: usize = 40;

pub(super) struct Runs {
    bytes: Bytes,
    width: usize,
    next_header: usize,
    run: Run,
    /// The positions of the values in `run`.
    span: Range<usize>,
}

#[derive(Clone, Copy)]
enum Run {
    Repeated(u32),
    Packed { first_byte: usize },
}

impl Runs {
    pub fn new(bytes: Bytes, width: u8) -> Result<Self> {
        if u32::from(width) > u32::BITS {
            return exec_err!("a page has values of {width} bits");
        }
        Ok(Self { bytes, width: width.into(), next_header: 0, run: Run::Repeated(0), span: 0..0 })
    }

    /// Whether the first `count` values are one run of `value`.
    pub fn starts_with(&mut self, value: u32, count: usize) -> Result<bool> {
        self.seek(0)?;
        Ok(matches!(self.run, Run::Repeated(own) if own == value) && self.span.end >= count)
    }

    /// Fills `out` with the values from `position` on.
    pub fn read(&mut self, mut position: usize, mut out: &mut [u32]) -> Result<()> {
        while !out.is_empty() {
            self.seek(position)?;
            let (now, later) = out.split_at_mut(out.len().min(self.span.end - position));
            match self.run {
                Run::Repeated(value) => now.fill(value),
                Run::Packed { first_byte } => {
                    unpack(&self.bytes[first_byte..], self.width, position - self.span.start, now);
                }
            }
            (position, out) = (position + now.len(), later);
        }
        Ok(())
    }

    /// The value at `position`.
    #[inline]
    pub fn get(&mut self, position: usize) -> Result<u32> {
        if position >= self.span.end {
            self.seek(position)?;
        }
        Ok(match self.run {
            Run::Repeated(value) => value,
            Run::Packed { first_byte } => {
                unpack_one(&self.bytes[first_byte..], self.width, position - self.span.start)
            }
        })
    }

    fn seek(&mut self, position: usize) -> Result<()> {
        while position >= self.span.end {
            self.next_run().ok_or_else(|| exec_datafusion_err!("a page ends before its values"))?;
        }
        Ok(())
    }

    fn next_run(&mut self) -> Option<()> {
        let rest = self.bytes.get(self.next_header..)?;
        let length = 1 + rest.iter().take(5).position(|byte| byte & 0x80 == 0)?;
        let (header, body) = rest.split_at(length);
        let header = header.iter().rfold(0, |all, byte| all << 7 | usize::from(byte & 0x7f));
        let first_byte = self.next_header + length;
        let (run, count, used) = if header & 1 == 0 {
            let value = body.get(..self.width.div_ceil(8))?;
            let repeated = value.iter().rfold(0, |all, &byte| all << 8 | u32::from(byte));
            (Run::Repeated(repeated), header >> 1, value.len())
        } else {
            // Some writers leave the last group's padding out.
            let used = ((header >> 1) * self.width).min(body.len());
            let count = (used * 8).checked_div(self.width).unwrap_or((header >> 1) * GROUP);
            (Run::Packed { first_byte }, count, used)
        };
        self.span = self.span.end..self.span.end.checked_add(count)?;
        (self.run, self.next_header) = (run, first_byte + used);
        Some(())
    }
}

#[inline]
fn unpack_one(bytes: &[u8], width: usize, index: usize) -> u32 {
    let bit = index * width;
    let rest = &bytes[bit / 8..];
    let word = match rest.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => rest.iter().rfold(0, |all, &byte| all << 8 | u64::from(byte)),
    };
    (word >> (bit % 8) & ((1 << width) - 1)) as u32
}

fn unpack(bytes: &[u8], width: usize, first: usize, out: &mut [u32]) {
    let head = (first.next_multiple_of(GROUP) - first).min(out.len());
    let grouped = bytes.get((first + head) / GROUP * width..).unwrap_or_default();
    let (groups, _) = out[head..].as_chunks_mut();
    macro_rules! by_width {
        ($($width:literal)*) => {
            match width {
                $($width => unpack_groups::<$width>(grouped, groups),)*
                _ => 0,
            }
        };
    }
    let done = GROUP * by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20);
    for index in (0..head).chain(head + done..out.len()) {
        out[index] = unpack_one(bytes, width, first + index);
    }
}

/// Fills as many of `groups` as lie well before the end of `bytes`, and says how many.
fn unpack_groups<const WIDTH: usize>(bytes: &[u8], groups: &mut [[u32; GROUP]]) -> usize {
    for (number, group) in groups.iter_mut().enumerate() {
        let Some(packed) = bytes[number * WIDTH..].first_chunk::<GROUP_REACH>() else {
            return number;
        };
        *group = std::array::from_fn(|index| unpack_one(packed, WIDTH, index));
    }
    groups.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(random: &mut fastrand::Rng, width: usize) -> (Vec<u32>, Bytes) {
        let (mut values, mut bytes) = (Vec::new(), Vec::new());
        for _ in 0..random.usize(1..12) {
            let (count, is_packed) = (random.usize(1..64), random.bool());
            let mut value = || random.u64(..1 << width) as u32;
            bytes.push((count << 1 | usize::from(is_packed)) as u8);
            if is_packed {
                let run: Vec<_> = (0..count * GROUP).map(|_| value()).collect();
                let bit = |at: usize| (run[at / width] >> (at % width) & 1) as u8;
                bytes.extend(
                    (0..count * width)
                        .map(|byte| (0..8).map(|at| bit(byte * 8 + at) << at).sum::<u8>()),
                );
                values.extend(run);
            } else {
                let value = value();
                bytes.extend(&value.to_le_bytes()[..width.div_ceil(8)]);
                values.extend(std::iter::repeat_n(value, count));
            }
        }
        (values, bytes.into())
    }

    #[test]
    fn any_stretch_of_any_width_is_read() {
        for seed in 0..330 {
            let (mut random, width) = (fastrand::Rng::with_seed(seed), seed as usize % 33);
            let (values, bytes) = encoded(&mut random, width);
            let (mut runs, mut at) = (Runs::new(bytes, width as u8).unwrap(), 0);
            while at < values.len() {
                assert_eq!(runs.get(at).unwrap(), values[at], "seed {seed}");
                let mut out = vec![0; random.usize(..=300.min(values.len() - at))];
                runs.read(at, &mut out).unwrap();
                assert_eq!(out, values[at..at + out.len()], "seed {seed}");
                at += out.len() + random.usize(..20);
            }
            assert!(runs.get(values.len()).is_err(), "seed {seed}");
        }
    }

    #[test]
    fn noise_runs_out_without_a_panic() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let bytes: Bytes = (0..random.usize(..80)).map(|_| random.u8(..)).collect();
            let mut runs = Runs::new(bytes, random.u8(..=32)).unwrap();
            let _ = runs.read(random.usize(..50), &mut [0; 500]);
            assert!(runs.get(usize::MAX / 2).is_err(), "seed {seed}");
        }
    }
}
