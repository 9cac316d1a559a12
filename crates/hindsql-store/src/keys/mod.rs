//! Key matching: finding, for each incoming row, the stored row with the same key.
//!
//! Snapshots and replacing tables both match incoming keys with live rows, retire the losers and
//! append the winners. A snapshot's source has every key, so it is matched here, by an index of them
//! all; a replacing table's batches have few, and are looked up in its [sorted](crate::sorted) files.
//!
//! ```text
//! stored (file 0)    incoming     outcome
//! row 0: key 7       key 9        matches file 0, row 2
//! row 1: retired     key 4        new
//! row 2: key 9                    file 0, row 0 is missing
//! ```
//!
//! The keys of the live rows go into one index that all cores share ([`KeyIndex`]), and the
//! incoming rows stream past it once. If the stored side would not fit in memory, both sides are
//! first split on disk by the hash of the key, and the same steps run on each part.
//!
//! A change log has few keys and several rows of each. Its rows are put in the order of their keys
//! ([`Grouping`]), and the index is of those keys instead ([`Sought`]).
//!
//! Invariants:
//! - Values are equal column by column. NULL equals NULL, NaN equals NaN, and -0 equals 0.
//! - A hash finds candidates; only the values decide.
//! - A key that comes twice is reported, whether or not it is stored.

mod comparable;
mod dense;
mod derived;
mod duplicates;
mod gather;
mod grouped;
mod hashed;
mod index;
mod matcher;
mod order;
mod pass;
mod pile;
mod row_group;
mod segment;
mod sought;
mod spill;

pub use comparable::{Comparable, with_plain_floats};
pub use derived::Derived;
pub use duplicates::{Duplicates, key_text};
pub use grouped::{Grouped, Grouping};
pub use index::{KeyIndex, Keys, Lookup, Slot};
pub use matcher::{KeyMatcher, MatchMetrics, Outcome, StoredSide};
pub use order::Ranks;
pub use pass::{MatchHandler, Matches};
pub use row_group::RowGroup;
pub use sought::{Hits, Sought};
