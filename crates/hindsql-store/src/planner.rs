//! How a table's stored SQL, such as the parts of its key, becomes expressions.

use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;

/// A session, and the SQL dialect in which its users write expressions.
pub trait Planner: Sync {
    /// The session that plans and runs the work.
    fn session(&self) -> &SessionState;

    /// Parses one expression over `columns`.
    fn expression(&self, sql: &str, columns: &DFSchema) -> Result<Expr>;
}

impl Planner for SessionState {
    fn session(&self) -> &SessionState {
        self
    }

    fn expression(&self, sql: &str, columns: &DFSchema) -> Result<Expr> {
        self.create_logical_expr(sql, columns)
    }
}
