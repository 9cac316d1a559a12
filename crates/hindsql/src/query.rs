//! SQL on its way to being run: its parameters, and whether its rows are streamed.

use datafusion::arrow::array::RecordBatch;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use tokio_util::sync::CancellationToken;

use crate::stack::with_room;
use crate::{Database, Error, Output, Result, Rows, Statement, Value};

/// Made by [`Database::sql`]. Awaiting it runs the statements in order, up to the first error, and
/// collects the rows of the last. Dropping that future, or the stream, cancels the statement.
///
/// ```
/// # use futures::TryStreamExt;
/// # #[tokio::main]
/// # async fn main() -> hindsql::Result<()> {
/// let db = hindsql::Database::in_memory(Default::default())?;
/// db.sql("CREATE TABLE people AS SELECT ? AS name, ? AS age").bind("O'Hara").bind(41).await?;
///
/// let mut rows = db.sql("FROM people WHERE age > $1").bind(40).stream().await?;
/// while let Some(batch) = rows.try_next().await? {
///     assert_eq!(batch.num_rows(), 1);
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use = "nothing runs until it is awaited"]
pub struct Query {
    database: Database,
    sql: String,
    values: Vec<Value>,
    token: Option<CancellationToken>,
}

impl Database {
    /// One statement, or several with `;` between them.
    pub fn sql(&self, sql: &str) -> Query {
        Query { database: self.clone(), sql: sql.to_owned(), values: Vec::new(), token: None }
    }
}

impl Query {
    /// Gives the next `?`, or the next of `$1`, `$2` and so on, its value.
    pub fn bind(self, value: impl Into<Value>) -> Self {
        self.bind_all([value.into()])
    }

    /// The same for several.
    pub fn bind_all(mut self, values: impl IntoIterator<Item = Value>) -> Self {
        self.values.extend(values);
        self
    }

    /// Makes it fail with [`Cancelled`](crate::ErrorKind::Cancelled) once `token` is.
    pub fn cancelled_by(self, token: CancellationToken) -> Self {
        Self { token: Some(token), ..self }
    }

    /// Runs it, and gives what the last statement gives.
    pub async fn execute(self) -> Result<Output> {
        let Self { database, sql, values, token } = self;
        let run = async {
            let mut last = Output::Done(0);
            for statement in Statement::parse_all(&Statement::bound(&sql, &values)?) {
                if let Output::Rows(rows) = last {
                    rows.try_for_each(|_| std::future::ready(Ok(()))).await?;
                }
                last = database.execute(&statement?).await?;
            }
            Ok(last)
        };
        let Some(token) = token else { return run.await };
        Ok(match token.run_until_cancelled(run).await.ok_or_else(Error::cancelled)?? {
            Output::Rows(rows) => Output::Rows(rows.cancelled_by(token)),
            done => done,
        })
    }

    /// Runs it, and gives the last statement's rows as they are computed.
    pub async fn stream(self) -> Result<Rows> {
        Ok(match self.execute().await? {
            Output::Rows(rows) => rows,
            Output::Done(_) => {
                Rows::of(datafusion::arrow::datatypes::Schema::empty().into(), Vec::new())
            }
        })
    }
}

impl IntoFuture for Query {
    type Output = Result<Vec<RecordBatch>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        async { self.stream().await?.try_collect().await }.boxed()
    }
}

impl Statement {
    /// How many parameters `sql` takes.
    pub fn parameter_count(sql: &str) -> Result<usize> {
        Ok(hindsql_sql::parameter_count(sql)?)
    }

    /// `sql` with a literal in the place of each parameter.
    pub fn bound(sql: &str, values: &[Value]) -> Result<String> {
        if values.is_empty() && !sql.contains(['?', '$']) {
            return Ok(sql.to_owned());
        }
        let literals =
            with_room(|| values.iter().map(Value::to_sql).collect::<Result<Vec<_>, _>>())?;
        Ok(hindsql_sql::with_parameters(sql, &literals)?)
    }
}
