//! The memory limit, and what to say to a statement that cannot keep to it.

use std::sync::{Arc, LazyLock};

use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool, UnboundedMemoryPool};
use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

/// The rest is for what operators do not count, such as pages being decoded, and for the system.
const DEFAULT_PERCENT: u64 = 60;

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

pub(crate) fn pool(limit: Option<usize>) -> Arc<dyn MemoryPool> {
    static DEFAULT: LazyLock<Option<usize>> =
        LazyLock::new(|| usize::try_from(available()? / 100 * DEFAULT_PERCENT).ok());
    match limit.or_else(|| *DEFAULT) {
        Some(bytes) => Arc::new(GreedyMemoryPool::new(bytes)),
        None => Arc::new(UnboundedMemoryPool::default()),
    }
}

/// In place of DataFusion's `report`, which names the operator that was refused.
pub(crate) fn out_of_memory(report: &str) -> String {
    const RAISE: &str = "raise the memory limit (--memory-limit)";
    let limit = report.rsplit_once("pool_size: ").and_then(|(_, rest)| rest.split(')').next());
    let limit = limit.map(|size| format!(" of {size}")).unwrap_or_default();
    if report.to_lowercase().contains("join") {
        return format!(
            "out of memory: a join holds one side in memory, and that is over the limit{limit}; filter that side or select fewer of its columns, join it in parts, or {RAISE}"
        );
    }
    format!("out of memory; {RAISE}, or use fewer threads. {report}")
}
