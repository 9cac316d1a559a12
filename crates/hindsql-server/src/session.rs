//! One client's statements: those about its connection, those about the catalog, and the database's.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use hindsql::{Database, Output, Rows, Statement};

use crate::pgwire::api::portal::Format;
use crate::pgwire::api::results::{FieldInfo, QueryResponse, Response, Tag};
use crate::pgwire::error::{PgWireError, PgWireResult};
use crate::{catalog, from_engine, refusal, rows, settings};

pub(crate) struct Session {
    database: Database,
    catalog: catalog::Catalog,
    is_in_transaction: AtomicBool,
}

/// What a statement is.
enum Meaning {
    Begin,
    End(&'static str),
    /// It asks for what is so already.
    Nothing(&'static str),
    Catalog,
    Own(Box<Statement>),
}

fn first_word(sql: &str) -> String {
    sql.split(|each: char| !each.is_ascii_alphabetic()).next().unwrap_or_default().to_uppercase()
}

fn meaning(sql: &str) -> PgWireResult<Meaning> {
    let own = |sql: &str| match Statement::parse_all(sql).pop() {
        Some(statement) => Ok(Meaning::Own(Box::new(statement.map_err(from_engine)?))),
        None => PgWireResult::Ok(Meaning::Nothing("")),
    };
    let first = first_word(sql);
    let rest = || {
        sql[first.len()..]
            .replace(['\'', '"'], "")
            .replace('=', " to ")
            .to_lowercase()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    };
    Ok(match &*first {
        "BEGIN" | "START" | "SET"
            if ["repeatable read", "serializable"].iter().any(|level| rest().contains(level)) =>
        {
            return Err(refusal(
                "0A000",
                "each statement reads the tables as they then are, so the only isolation level is read committed",
            ));
        }
        "BEGIN" | "START" => Meaning::Begin,
        "COMMIT" | "END" => Meaning::End("COMMIT"),
        "ROLLBACK" | "ABORT" if !rest().contains("to ") => Meaning::End("ROLLBACK"),
        "ROLLBACK" => Meaning::Nothing("ROLLBACK"),
        "SAVEPOINT" => Meaning::Nothing("SAVEPOINT"),
        "RELEASE" => Meaning::Nothing("RELEASE"),
        "DEALLOCATE" => Meaning::Nothing("DEALLOCATE"),
        "SET" => {
            let rest = rest();
            let rest = rest.trim_start_matches("session ").trim_start_matches("local ");
            let is_in_force = rest
                .split_once(" to ")
                .is_some_and(|(name, value)| settings::is_in_force(name, value));
            if is_in_force
                || ["transaction ", "characteristics "].iter().any(|start| rest.starts_with(start))
            {
                Meaning::Nothing("SET")
            } else {
                own(sql)?
            }
        }
        "SHOW" if let Some(value) = settings::show(&rest()) => {
            own(&format!("SELECT '{value}' AS \"{}\"", rest()))?
        }
        "SELECT" | "WITH" if catalog::is_asked_about(sql) => Meaning::Catalog,
        _ => own(sql)?,
    })
}

impl Session {
    pub fn new(database: Database) -> Self {
        Self { database, catalog: Default::default(), is_in_transaction: AtomicBool::new(false) }
    }

    /// The columns that `sql` would return. It writes nothing.
    pub async fn columns(&self, sql: &str, format: &Format) -> PgWireResult<Vec<FieldInfo>> {
        let statements = Statement::split(sql).map_err(from_engine)?;
        let schema = match statements.first().map(|sql| meaning(sql)).transpose()? {
            Some(Meaning::Catalog) => {
                Some(self.catalog.answer(&self.database, sql).await?.schema())
            }
            Some(Meaning::Own(statement)) => {
                self.database.describe(&statement).await.map_err(from_engine)?
            }
            _ => None,
        };
        schema.map_or(Ok(Vec::new()), |schema| rows::fields(&schema, format))
    }

    /// Runs one statement.
    pub async fn run(&self, sql: &str, format: &Format) -> PgWireResult<Response> {
        let statement = match meaning(sql)? {
            Meaning::Begin => {
                self.is_in_transaction.store(true, Relaxed);
                return Ok(Response::TransactionStart(Tag::new("BEGIN")));
            }
            Meaning::End(tag) => {
                self.is_in_transaction.store(false, Relaxed);
                return Ok(Response::TransactionEnd(Tag::new(tag)));
            }
            Meaning::Nothing(tag) => return Ok(Response::Execution(Tag::new(tag))),
            Meaning::Catalog => {
                return respond(self.catalog.answer(&self.database, sql).await?.into(), format)
                    .await;
            }
            Meaning::Own(statement) => statement,
        };
        // A rollback could not undo a write.
        let is_in_transaction = self.is_in_transaction.load(Relaxed);
        let database = if is_in_transaction {
            self.database.clone().read_only()
        } else {
            self.database.clone()
        };
        let output = database.execute(&statement).await.map_err(|error| match error.kind() {
            hindsql::ErrorKind::ReadOnly if is_in_transaction && !self.database.is_read_only() => {
                refusal("25006", "a transaction can only read, since each write commits at once; turn autocommit on")
            }
            _ => from_engine(error),
        })?;
        Ok(match (output, &*first_word(sql)) {
            (Output::Rows(rows), _) => respond(rows, format).await?,
            (Output::Done(rows), "INSERT") => {
                Response::Execution(Tag::new("INSERT").with_oid(0).with_rows(rows as usize))
            }
            (Output::Done(rows), verb @ ("UPDATE" | "DELETE" | "MERGE")) => {
                Response::Execution(Tag::new(verb).with_rows(rows as usize))
            }
            (Output::Done(_), verb) => Response::Execution(Tag::new(verb)),
        })
    }
}

async fn respond(mut batches: Rows, format: &Format) -> PgWireResult<Response> {
    let fields = Arc::new(rows::fields(&batches.schema(), format)?);
    // Most of the work comes before the first rows, and a client can cancel only until this returns.
    let first = batches.try_next().await.map_err(from_engine)?;
    let (rest, own) =
        (stream::iter(first.is_some().then_some(batches)).flatten(), Arc::clone(&fields));
    let encode = move |batch: hindsql::Result<RecordBatch>| {
        let rows = rows::encode(&batch.map_err(from_engine)?, &own).map_err(from_engine)?;
        Ok::<_, PgWireError>(stream::iter(rows).map(Ok))
    };
    Ok(Response::Query(QueryResponse::new(
        fields,
        stream::iter(first.map(Ok)).chain(rest).map(encode).try_flatten(),
    )))
}
