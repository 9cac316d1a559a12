//! The parts of a physical plan that are ours rather than DataFusion's. But for `ASOF JOIN`,
//! they change how fast a query runs, and never its answer.
//!
//! | To follow | Read |
//! |---|---|
//! | A value out of a Parquet file | `parquet` |
//! | The order and the sides of joins | `joins` |
//! | A join's keys down to the scans below it | `keys` |
//! | A row to the nearest in time | `asof` |
//! | The usual sorts, windows and groupings | `shortcuts` |
//! | Keeping a grouping's table small | `stretches` |

mod asof;
mod joins;
mod keys;
mod parquet;
mod rules;
mod shortcuts;
mod stretches;

pub use asof::{is_nearest, nearest};
pub use parquet::{ParquetFiles, ROWS_SCANNED};
pub use rules::physical_rules;
pub use shortcuts::SUM_OVERFLOWS;

type Plan = std::sync::Arc<dyn datafusion::physical_plan::ExecutionPlan>;
type Expression = std::sync::Arc<dyn datafusion::physical_expr::PhysicalExpr>;
