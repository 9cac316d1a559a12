//! The last statements that this process ran on a database, with what each cost.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryPool, PeakRecordingPool};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::{ExecutionPlan, StatisticsArgs, StatisticsContext};
use parking_lot::Mutex;

use crate::report::Report;

const KEPT_STATEMENTS: usize = 10_000;
const KEPT_TEXT_BYTES: usize = 4 << 10;

#[derive(Debug, Default)]
pub(crate) struct QueryLog {
    records: Mutex<VecDeque<Record>>,
    latest: Mutex<Weak<Meter>>,
}

/// How far a statement has read its tables.
#[derive(Debug, Clone, Copy, Default)]
pub struct Progress {
    /// So far.
    pub rows_read: u64,
    /// If every table's size is known. Filters and limits may leave some unread.
    pub rows_to_read: Option<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct Record {
    sql: String,
    started: i64,
    duration: Duration,
    peak_memory: u64,
    spills: u64,
    spilled_bytes: u64,
    pub result_rows: u64,
    pub written_rows: u64,
    pub error: Option<String>,
}

impl QueryLog {
    pub fn progress(&self) -> Progress {
        let meter = self.latest.lock().upgrade();
        let Some(plan) = meter.and_then(|meter| meter.plans.lock().last().cloned()) else {
            return Progress::default();
        };
        let mut progress = Progress { rows_read: 0, rows_to_read: Some(0) };
        let _ = plan.apply(|node| {
            if node.children().is_empty() {
                let size = StatisticsContext::new().compute(&**node, &StatisticsArgs::new());
                let size = size.ok().and_then(|size| size.num_rows.get_value().copied());
                let metrics = node.metrics().unwrap_or_default();
                let scanned =
                    metrics.sum_by_name(hindsql_sql::ROWS_SCANNED).map(|rows| rows.as_usize());
                progress.rows_read += scanned.or(metrics.output_rows()).unwrap_or(0) as u64;
                progress.rows_to_read = progress
                    .rows_to_read
                    .zip(size)
                    .map(|(all, size)| all.saturating_add(size as u64));
            }
            Ok(TreeNodeRecursion::Continue)
        });
        progress
    }

    pub fn report(&self) -> Result<RecordBatch> {
        Report::of(self.records.lock().make_contiguous())
            .time("event_time", |record| record.started)
            .text("type", |record| {
                if record.error.is_some() { "ExceptionWhileProcessing" } else { "QueryFinish" }
            })
            .text("query", |record| &record.sql)
            .number("query_duration_ms", |record| record.duration.as_micros() as f64 / 1000.0)
            .count("result_rows", |record| record.result_rows)
            .count("written_rows", |record| record.written_rows)
            .count("memory_usage", |record| record.peak_memory)
            .count("spill_count", |record| record.spills)
            .count("spilled_bytes", |record| record.spilled_bytes)
            .text("exception", |record| record.error.as_deref().unwrap_or_default())
            .finish()
    }
}

/// Watches the plans of one statement.
#[derive(Debug)]
pub(crate) struct Meter {
    memory: Arc<PeakRecordingPool>,
    plans: Mutex<Vec<Arc<dyn ExecutionPlan>>>,
}

impl Meter {
    pub fn new(runtime: &RuntimeEnv) -> Arc<Self> {
        let memory = Arc::new(PeakRecordingPool::new(Arc::clone(&runtime.memory_pool)));
        Arc::new(Self { memory, plans: Mutex::default() })
    }

    pub fn memory(&self) -> Arc<dyn MemoryPool> {
        self.memory.clone()
    }

    /// The context in which to run `plan`.
    pub fn watch(&self, plan: &Arc<dyn ExecutionPlan>, session: &SessionState) -> TaskContext {
        self.plans.lock().push(Arc::clone(plan));
        let runtime =
            RuntimeEnv { memory_pool: self.memory(), ..RuntimeEnv::clone(session.runtime_env()) };
        TaskContext::from(session).with_runtime(Arc::new(runtime))
    }
}

/// A statement under way, which is logged when this is dropped.
#[derive(Debug)]
pub(crate) struct Recording {
    pub record: Record,
    pub meter: Arc<Meter>,
    log: Arc<QueryLog>,
    started: Instant,
}

impl Recording {
    /// `now` is in milliseconds since 1970.
    pub fn start(log: &Arc<QueryLog>, sql: &str, now: i64, meter: Arc<Meter>) -> Self {
        let sql = sql[..sql.floor_char_boundary(KEPT_TEXT_BYTES)].to_owned();
        *log.latest.lock() = Arc::downgrade(&meter);
        Self {
            record: Record { sql, started: now, ..Record::default() },
            meter,
            log: Arc::clone(log),
            started: Instant::now(),
        }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        let mut record = std::mem::take(&mut self.record);
        (record.duration, record.peak_memory) =
            (self.started.elapsed(), self.meter.memory.max_reserved() as u64);
        for plan in self.meter.plans.lock().drain(..) {
            let _ = plan.apply(|node| {
                let metrics = node.metrics().unwrap_or_default();
                record.spills += metrics.spill_count().unwrap_or(0) as u64;
                record.spilled_bytes += metrics.spilled_bytes().unwrap_or(0) as u64;
                Ok(TreeNodeRecursion::Continue)
            });
        }
        let mut records = self.log.records.lock();
        if records.len() == KEPT_STATEMENTS {
            records.pop_front();
        }
        records.push_back(record);
    }
}
