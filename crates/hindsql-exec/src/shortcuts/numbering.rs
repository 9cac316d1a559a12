//! Giving each distinct key a number, counting from 0 in the order that they first come.
//!
//! Whole numbers that lie close together index an array. Short texts, and the numbers of a key's
//! several parts, go in a table that is small and mostly empty. Any other key is refused.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, MAX_INLINE_VIEW_LEN};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use hindsql_store::keys::Comparable;

const WIDEST_SPAN: u64 = 1 << 20;
const TABLE_BITS: u32 = 12;
const MOST_IN_TABLE: u32 = 1 << (TABLE_BITS - 2);
/// No view has this length.
const NULL_VIEW: u128 = u128::MAX;

/// Whether keys of this type may be numbered.
pub(super) fn is_suitable(key: &DataType) -> bool {
    use DataType::{Boolean, Date32, Utf8View};
    key.is_integer() || matches!(key, Boolean | Date32 | Utf8View)
}

/// An entry is a key's number plus one, or 0.
#[derive(Default)]
struct Entries {
    entries: Vec<u32>,
    count: u32,
}

impl Entries {
    #[inline]
    fn number_at(&mut self, place: usize) -> usize {
        let entry = &mut self.entries[place];
        if *entry == 0 {
            self.count += 1;
            *entry = self.count;
        }
        *entry as usize - 1
    }
}

/// A number's place is its low bits, of which there are enough to tell all that were seen apart.
/// NULL's is after those.
#[derive(Default)]
struct Dense {
    entries: Entries,
    seen: Option<(i64, i64)>,
}

impl Dense {
    fn make_room(&mut self, (least, most): (i64, i64)) -> Option<()> {
        let (least, most) =
            self.seen.map_or((least, most), |seen| (seen.0.min(least), seen.1.max(most)));
        let span = Some(most.abs_diff(least)).filter(|&span| span < WIDEST_SPAN)?;
        let (places, old) = ((span as usize + 1).next_power_of_two(), &self.entries.entries);
        if places + 1 > old.len() {
            let mut new = vec![0; places + 1];
            for value in self.seen.into_iter().flat_map(|(least, most)| least..=most) {
                new[value as usize & (places - 1)] = old[value as usize & (old.len() - 2)];
            }
            new[places] = old.last().copied().unwrap_or(0);
            self.entries.entries = new;
        }
        self.seen = Some((least, most));
        Some(())
    }

    fn number(&mut self, words: &[u64], nulls: Option<&NullBuffer>) -> Option<Vec<usize>> {
        let widen = |(least, most): (i64, i64), word: u64| {
            (least.min(word.cast_signed()), most.max(word.cast_signed()))
        };
        let (least, most) = match nulls {
            None => words.iter().copied().fold((i64::MAX, i64::MIN), widen),
            Some(nulls) => {
                nulls.valid_indices().map(|row| words[row]).fold((i64::MAX, i64::MIN), widen)
            }
        };
        self.make_room(if least <= most { (least, most) } else { self.seen.unwrap_or_default() })?;
        let (null, entries) = (self.entries.entries.len() - 1, &mut self.entries);
        let places = words.iter().map(|&word| word as usize & (null - 1));
        Some(match nulls {
            None => places.map(|place| entries.number_at(place)).collect(),
            Some(nulls) => {
                let places =
                    places.zip(nulls).map(|(place, is_known)| if is_known { place } else { null });
                places.map(|place| entries.number_at(place)).collect()
            }
        })
    }
}

struct Table {
    entries: Entries,
    keys: Vec<u128>,
}

impl Table {
    fn new() -> Self {
        let entries = Entries { entries: vec![0; 1 << TABLE_BITS], count: 0 };
        Self { entries, keys: vec![0; 1 << TABLE_BITS] }
    }

    /// `may_add` is asked of each new key.
    fn number(
        &mut self,
        keys: impl ExactSizeIterator<Item = u128>,
        may_add: impl Fn(u128) -> bool,
    ) -> Option<Vec<usize>> {
        const ODD: [u64; 2] = [0x9E37_79B9_7F4A_7C15, 0xBF58_476D_1CE4_E5B9];
        let mut numbers = vec![0; keys.len()];
        for (number, key) in numbers.iter_mut().zip(keys) {
            let hash =
                (key as u64).wrapping_mul(ODD[0]) ^ ((key >> 64) as u64).wrapping_mul(ODD[1]);
            let mut place = (hash >> (u64::BITS - TABLE_BITS)) as usize;
            while self.keys[place] != key || self.entries.entries[place] == 0 {
                if self.entries.entries[place] != 0 {
                    place = (place + 1) % (1 << TABLE_BITS);
                } else if self.entries.count < MOST_IN_TABLE && may_add(key) {
                    self.keys[place] = key;
                    break;
                } else {
                    return None;
                }
            }
            *number = self.entries.number_at(place);
        }
        Some(numbers)
    }
}

enum Part {
    Whole(Dense),
    Text(Table),
}

impl Part {
    fn number(&mut self, values: &ArrayRef) -> Result<Option<Vec<usize>>> {
        Ok(match self {
            Self::Whole(dense) => dense
                .number(Comparable::new(std::slice::from_ref(values))?.words(0), values.nulls()),
            Self::Text(table) => {
                let views = values.as_string_view().views().iter().copied();
                let is_whole = |view: u128| view == NULL_VIEW || view as u32 <= MAX_INLINE_VIEW_LEN;
                let or_null = |(view, is_known)| if is_known { view } else { NULL_VIEW };
                match values.nulls() {
                    None => table.number(views, is_whole),
                    Some(nulls) => table.number(views.zip(nulls).map(or_null), is_whole),
                }
            }
        })
    }

    fn entries(&self) -> &Entries {
        match self {
            Self::Whole(Dense { entries, .. }) | Self::Text(Table { entries, .. }) => entries,
        }
    }
}

/// See the module's notes.
pub(super) struct Numbering {
    first: Part,
    /// Each further part, and the pairs of its numbers with those of all before it.
    others: Vec<(Part, Table)>,
}

impl Numbering {
    pub fn new(first: &DataType, others: &[DataType]) -> Self {
        let part = |of: &DataType| match of {
            DataType::Utf8View => Part::Text(Table::new()),
            _ => Part::Whole(Dense::default()),
        };
        Self {
            first: part(first),
            others: others.iter().map(|of| (part(of), Table::new())).collect(),
        }
    }

    /// The number of each row's key. After `None`, a refusal, it is of no further use.
    pub fn number(&mut self, keys: &[ArrayRef]) -> Result<Option<Vec<usize>>> {
        let mut numbers = self.first.number(&keys[0])?;
        for ((part, pairs), values) in self.others.iter_mut().zip(&keys[1..]) {
            let Some((before, own)) = numbers.zip(part.number(values)?) else { return Ok(None) };
            let pair = |(before, own): (usize, usize)| (before as u128) << 64 | own as u128;
            numbers = pairs.number(before.into_iter().zip(own).map(pair), |_| true);
        }
        Ok(numbers)
    }

    /// How many keys have a number.
    pub fn count(&self) -> usize {
        self.others.last().map_or(self.first.entries(), |(_, pairs)| &pairs.entries).count as usize
    }

    pub fn bytes(&self) -> usize {
        let parts = self.others.iter().map(|(part, _)| part).chain([&self.first]);
        parts.map(|part| size_of_val(&part.entries().entries[..])).sum()
    }
}
