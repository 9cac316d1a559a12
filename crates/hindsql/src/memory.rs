//! The memory limit, and how it is shared.
//!
//! Operators that can spill must do so once they hold half of it together. Spilling itself takes
//! memory, and one that has only just started has nothing to spill; the other half is for those, and
//! for operators that cannot spill. Batches that are only passing are counted apart: they are few, each claims
//! the whole of the pages that it shares, and DataFusion can deadlock if it spills them.

use std::fmt;
use std::sync::LazyLock;

use datafusion::common::{human_readable_size, resources_err};
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation};
use parking_lot::Mutex;
use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

/// The rest is for what operators do not count, such as pages being decoded, and for the system.
const DEFAULT_PERCENT: u64 = 60;
/// This bounds the batches that a merge of spill files holds.
pub(crate) const MOST_MERGED_FILES: usize = 16;
const LEAST_PASSING_BYTES: usize = 1 << 30;

/// The memory of the machine, or of this process's container if that is less.
fn available() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let of_container = sysinfo::get_current_pid().ok().and_then(|own| {
        let nothing = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, nothing);
        Some(system.process(own)?.cgroup_limits()?.total_memory)
    });
    of_container.into_iter().chain([system.total_memory()]).filter(|&bytes| bytes > 0).min()
}

/// Who holds memory.
#[derive(Clone, Copy)]
enum Holder {
    Fixed,
    Spilling,
    /// Batches on their way between tasks, or through a merge.
    Passing,
}

impl Holder {
    fn of(reservation: &MemoryReservation) -> Self {
        let passes_on = ["RepartitionExec", "ExternalSorterMerge", "SortPreservingMerge"];
        match reservation.consumer() {
            consumer if passes_on.iter().any(|name| consumer.name().starts_with(name)) => {
                Self::Passing
            }
            consumer if consumer.can_spill() => Self::Spilling,
            _ => Self::Fixed,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Pool {
    limit: usize,
    /// By [`Holder`].
    held: Mutex<[usize; 3]>,
}

impl Pool {
    pub fn new(limit: Option<usize>) -> Self {
        static DEFAULT: LazyLock<Option<usize>> =
            LazyLock::new(|| usize::try_from(available()? / 100 * DEFAULT_PERCENT).ok());
        Self { limit: limit.or_else(|| *DEFAULT).unwrap_or(usize::MAX), held: Mutex::default() }
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the limit of {}", human_readable_size(self.limit))
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "hindsql"
    }

    fn grow(&self, reservation: &MemoryReservation, more: usize) {
        self.held.lock()[Holder::of(reservation) as usize] += more;
    }

    fn shrink(&self, reservation: &MemoryReservation, less: usize) {
        self.held.lock()[Holder::of(reservation) as usize] -= less;
    }

    fn try_grow(&self, reservation: &MemoryReservation, more: usize) -> Result<()> {
        let (holder, mut held) = (Holder::of(reservation), self.held.lock());
        let [fixed, spilling, passing] = *held;
        let fits = (fixed + spilling).saturating_add(more) <= self.limit;
        let is_granted = match holder {
            Holder::Fixed => fits,
            Holder::Spilling => {
                fits && (spilling + more <= self.limit / 2 || reservation.size() <= self.limit / 64)
            }
            Holder::Passing => passing <= (self.limit / 2).max(LEAST_PASSING_BYTES),
        };
        if is_granted {
            held[holder as usize] += more;
            return Ok(());
        }
        match reservation.consumer().name() {
            join if join.to_lowercase().contains("join") => resources_err!(
                "a join holds one side in memory, and that is over {self}; filter that side or select fewer of its columns, or join it in parts"
            ),
            other => {
                resources_err!("{other} cannot keep to {self}; use fewer threads, or work in parts")
            }
        }
    }

    fn reserved(&self) -> usize {
        self.held.lock().iter().sum()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit)
    }
}
