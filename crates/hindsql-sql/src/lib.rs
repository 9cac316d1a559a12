//! hindsql's one SQL front end.
//!
//! Text becomes [`Statement`]s in `parse`; a query among them becomes a DataFusion plan in `plan`,
//! which asks a [`Catalog`] for tables and `files` for everything named by a path.
//!
//! Invariants:
//! - A clause is honoured or refused, never ignored. We parse statements ourselves, so a clause we
//!   do not know is a syntax error, and `plan::clauses` refuses those that DataFusion would drop.
//! - Identifiers match in any case and keep their spelling.
//! - Where engines disagree, the answer is DuckDB's.

mod files;
mod functions;
mod json;
mod parse;
mod plan;
mod session;
mod settings;
pub mod text;

pub use files::{CopyOptions, copy_to, files_matching};
pub use hindsql_exec::ROWS_SCANNED;
pub use parse::{
    Alteration, ColumnDefinition, Engine, Existing, Insert, Merge, ObjectKind, Placement, Script,
    SourceQuery, Statement, TableDefinition, TableName, Target, is_zero, parameter_count,
    parse_query, with_parameters,
};
pub use plan::{Catalog, Changed, FrontEnd, Reading, function_names, names_in};
pub use session::{answer_settings, is_final, new_session, set, with_default_meanings};
pub use settings::flag;
