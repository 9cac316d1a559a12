//! The values of one key of a join's build side, as a bitmap if they are close enough together and
//! otherwise as a Bloom filter.

use std::collections::HashSet;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{cast, max, min};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::error::Result;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::{Accumulator, Operator};
use datafusion::physical_expr::conjunction;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CastExpr, Column, DynamicFilterPhysicalExpr, lit,
};
use parking_lot::Mutex;

use crate::Expression;

/// A larger build side filters nothing.
const MOST_KEYS: usize = 8 << 20;
/// Up to so many keys prune one by one, rather than by their least and greatest.
const LISTED_KEYS: usize = 20;
const BITMAP_BITS: u64 = 1 << 25;
const BLOOM_BITS_A_KEY: usize = 16;

#[derive(Debug)]
pub(crate) struct KeySet {
    number: usize,
    data_type: DataType,
    null_matches: bool,
    gathered: Mutex<Gathered>,
    is_known: AtomicBool,
    members: OnceLock<Option<Members>>,
}

#[derive(Debug, Default)]
struct Gathered {
    pieces: Vec<ArrayRef>,
    rows: usize,
    unfinished_parts: HashSet<usize>,
    /// Filters to fill in at the end, each with what it tests.
    bounds: Vec<(Arc<DynamicFilterPhysicalExpr>, Expression)>,
}

#[derive(Debug)]
enum Members {
    Bitmap { least: i64, words: Vec<u64> },
    Bloom(Vec<u64>),
}

impl KeySet {
    /// The keys will come in so many `parts`.
    pub(super) fn new(
        number: usize,
        data_type: DataType,
        null_matches: bool,
        parts: usize,
    ) -> Self {
        let gathered =
            Mutex::new(Gathered { unfinished_parts: (0..parts).collect(), ..Gathered::default() });
        Self {
            number,
            data_type,
            null_matches,
            gathered,
            is_known: false.into(),
            members: OnceLock::new(),
        }
    }

    /// A filter on a scan's `column` for statistics to refute, which says nothing until the end.
    pub fn bounds_on(&self, field: &Field, column: usize) -> Expression {
        let mut key: Expression = Arc::new(Column::new(field.name(), column));
        let filter = Arc::new(DynamicFilterPhysicalExpr::new(vec![Arc::clone(&key)], lit(true)));
        if *field.data_type() != self.data_type {
            key = Arc::new(CastExpr::new(key, self.data_type.clone(), None));
        }
        self.gathered.lock().bounds.push((Arc::clone(&filter), key));
        filter
    }

    pub(super) fn add(&self, keys: ArrayRef) {
        let mut gathered = self.gathered.lock();
        gathered.rows += keys.len();
        gathered.pieces.push(keys);
        if gathered.rows > MOST_KEYS {
            gathered.pieces.clear();
        }
    }

    pub(super) fn finish_part(&self, part: usize) -> Result<()> {
        let mut gathered = self.gathered.lock();
        let is_last =
            gathered.unfinished_parts.remove(&part) && gathered.unfinished_parts.is_empty();
        if !is_last || gathered.rows > MOST_KEYS {
            return Ok(());
        }
        let wants_nulls =
            self.null_matches && gathered.pieces.iter().any(|keys| keys.logical_null_count() > 0);
        // Some types have no order; those just prune nothing.
        if let Some(Ok(tests)) =
            (!wants_nulls && !gathered.bounds.is_empty()).then(|| self.tests(&gathered))
        {
            for (filter, key) in &gathered.bounds {
                filter.update(tests(key))?;
            }
        }
        self.is_known.store(true, Ordering::Release);
        Ok(())
    }

    /// What holds of any value that is among the keys.
    fn tests(&self, gathered: &Gathered) -> Result<impl Fn(&Expression) -> Expression + use<>> {
        let (mut least, mut greatest) =
            (MinAccumulator::try_new(&self.data_type)?, MaxAccumulator::try_new(&self.data_type)?);
        let mut listed = Vec::new();
        for keys in &gathered.pieces {
            least.update_batch(std::slice::from_ref(keys))?;
            greatest.update_batch(std::slice::from_ref(keys))?;
            for row in (0..keys.len()).filter(|_| gathered.rows <= LISTED_KEYS) {
                listed.push(ScalarValue::try_from_array(keys, row)?);
            }
        }
        let (least, greatest) = (least.evaluate()?, greatest.evaluate()?);
        listed.retain(|value| !value.is_null());
        Ok(move |key: &Expression| {
            let test = |operator, value: &ScalarValue| {
                Arc::new(BinaryExpr::new(Arc::clone(key), operator, lit(value.clone())))
                    as Expression
            };
            let equal = listed.iter().map(|value| test(Operator::Eq, value));
            let any = equal.reduce(|a, b| Arc::new(BinaryExpr::new(a, Operator::Or, b)));
            any.unwrap_or_else(|| {
                conjunction([test(Operator::GtEq, &least), test(Operator::LtEq, &greatest)])
            })
        })
    }

    pub fn is_known(&self) -> bool {
        self.is_known.load(Ordering::Acquire)
    }

    /// A bit for each of `values`, unset if it is surely not a key.
    pub fn may_hold(&self, values: &ArrayRef) -> Result<BooleanBuffer> {
        let build =
            || Members::of(&std::mem::take(&mut self.gathered.lock().pieces), &self.data_type).ok();
        let Some(members) =
            self.is_known().then(|| self.members.get_or_init(build).as_ref()).flatten()
        else {
            return Ok(BooleanBuffer::new_set(values.len()));
        };
        let values = cast(values, &self.data_type)?;
        let found = members.hold(&values)?;
        Ok(match values.logical_nulls() {
            Some(known) if self.null_matches => &found | &!known.inner(),
            Some(known) => &found & known.inner(),
            None => found,
        })
    }
}

impl fmt::Display for KeySet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "keys_{}", self.number)
    }
}

fn as_numbers(values: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

fn hashes_of(values: &ArrayRef) -> Result<Vec<u64>> {
    let mut hashes = vec![0; values.len()];
    create_hashes([values], &RandomState::default(), &mut hashes)?;
    Ok(hashes)
}

/// The word of `words` that a hash falls in, and its four bits there.
fn bloom_place(hash: u64, words: usize) -> (usize, u64) {
    let bits = (0..4).fold(0, |bits, part| bits | 1 << (hash >> (6 * part) & 63));
    ((hash >> 32) as usize & (words - 1), bits)
}

impl Members {
    fn of(pieces: &[ArrayRef], data_type: &DataType) -> Result<Self> {
        let count: usize = pieces.iter().map(|keys| keys.len()).sum();
        let is_whole = data_type.is_integer() || *data_type == DataType::Date32;
        if let Some(Ok(numbers)) =
            is_whole.then(|| pieces.iter().map(as_numbers).collect::<Result<Vec<_>>>())
        {
            let least = numbers.iter().filter_map(min).min().unwrap_or(0);
            let span = numbers.iter().filter_map(max).max().unwrap_or(0).abs_diff(least);
            // An unsigned value past the signed ones has become NULL.
            let are_all_there =
                numbers.iter().zip(pieces).all(|(a, b)| a.null_count() == b.null_count());
            if are_all_there && span < BITMAP_BITS.max(64 * count as u64) {
                let mut words = vec![0; span as usize / 64 + 1];
                for number in numbers.iter().flatten().flatten() {
                    let bit = number.abs_diff(least);
                    words[bit as usize / 64] |= 1 << (bit % 64);
                }
                return Ok(Self::Bitmap { least, words });
            }
        }
        let mut words = vec![0; (count * BLOOM_BITS_A_KEY / 64).next_power_of_two()];
        for keys in pieces {
            for hash in hashes_of(keys)? {
                let (word, bits) = bloom_place(hash, words.len());
                words[word] |= bits;
            }
        }
        Ok(Self::Bloom(words))
    }

    /// The bit of a NULL means nothing.
    fn hold(&self, values: &ArrayRef) -> Result<BooleanBuffer> {
        Ok(match self {
            Self::Bitmap { least, words } => {
                let numbers = as_numbers(values)?;
                let numbers = &numbers.values()[..];
                BooleanBuffer::collect_bool(numbers.len(), |row| {
                    let bit = numbers[row].wrapping_sub(*least) as u64;
                    words.get((bit / 64) as usize).unwrap_or(&0) >> (bit % 64) & 1 == 1
                })
            }
            Self::Bloom(words) => {
                let hashes = hashes_of(values)?;
                BooleanBuffer::collect_bool(hashes.len(), |row| {
                    let (word, bits) = bloom_place(hashes[row], words.len());
                    words[word] & bits == bits
                })
            }
        })
    }
}

/// How many rows a filter has seen, and how many it has let through.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tally {
    seen: usize,
    passed: usize,
}

impl Tally {
    pub fn add(&mut self, seen: usize, passed: usize) {
        (self.seen, self.passed) = (self.seen + seen, self.passed + passed);
    }

    pub fn discarded(&self) -> usize {
        self.seen - self.passed
    }

    /// Whether a filter that could be left out has been paying its way.
    pub fn is_worth_going_on(&self) -> bool {
        const TRIAL_ROWS: usize = 100_000;
        self.seen < TRIAL_ROWS || self.discarded() * 4 > self.seen
    }
}
