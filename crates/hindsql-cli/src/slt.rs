//! `hindsql slt`: sqllogictest files, with results a row a line or in SQLite's forms.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use futures::TryStreamExt;
use hindsql::arrow::array::{Array, RecordBatch};
use hindsql::arrow::datatypes::DataType;
use hindsql::{Database, Options, Output, Statement, text};
use sqllogictest::{
    AsyncDB, DBOutput, DefaultColumnType as Letter, Normalizer, QueryExpect, Record, RecordOutput,
    Runner, default_validator,
};

use crate::Failure;

/// Stands for a file's scratch folder. It is sqllogictest's name, whose own substitution would also
/// take every other `$` and `\`.
const SCRATCH: &str = "$__TEST_DIR__";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A setting for each file's database, such as integer_division=true
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = parse_setting)]
    settings: Vec<(String, String)>,
    /// Print each file's share of queries passed, and fail only if one is below its rate in this file
    #[arg(long, value_name = "FILE")]
    rates: Option<PathBuf>,
    /// Keep each file's database in a numbered folder under this empty one, or s3://bucket/prefix
    #[arg(long, value_name = "PATH")]
    db: Option<String>,
    /// The files to run; a folder stands for every .test and .slt file under it
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("write it as NAME=VALUE")
}

#[derive(Default)]
struct Tally {
    passed: u64,
    failed: u64,
    queries: u64,
    queries_passed: u64,
}

pub(crate) async fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    let least_rates = arguments.rates.as_ref().map(std::fs::read_to_string).transpose()?;
    let (mut tally, mut has_dropped) = (Tally::default(), false);
    let mut files = Vec::new();
    arguments.files.iter().try_for_each(|path| list(path, &mut files))?;
    if files.is_empty() {
        return Err("there is no .test or .slt file there".into());
    }
    for (number, file) in files.iter().enumerate() {
        let database = match &arguments.db {
            // Named as one in memory is, so that the answers are the same.
            Some(db) => Database::open(
                format!("{}/{number}/memory", db.trim_end_matches('/')),
                Options::default(),
            )?,
            None => Database::in_memory(Options::default())?,
        };
        arguments.settings.iter().try_for_each(|(name, value)| database.set(name, value))?;
        (tally.queries, tally.queries_passed) = (0, 0);
        if let Err(error) = run_file(file, database, &mut tally).await {
            eprintln!("error: {}: {error}", file.display());
            (tally.failed, has_dropped) = (tally.failed + 1, true);
        }
        if let Some(least_rates) = &least_rates {
            has_dropped |= !print_rate(file, &tally, least_rates)?;
        }
    }
    writeln!(std::io::stdout(), "{} passed, {} failed", tally.passed, tally.failed)?;
    let is_good = if least_rates.is_some() { !has_dropped } else { tally.failed == 0 };
    Ok(if is_good { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn list(path: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    if !path.is_dir() {
        files.push(path.to_owned());
        return Ok(());
    }
    let inside = path.read_dir()?.map(|entry| Ok(entry?.path()));
    let mut inside = inside.collect::<std::io::Result<Vec<_>>>()?;
    inside.retain(|path| {
        path.is_dir() || path.extension().is_some_and(|ending| ending == "test" || ending == "slt")
    });
    inside.sort();
    inside.iter().try_for_each(|path| list(path, files))
}

/// Says if the rate is at least the file's own in `least_rates`, whose lines are a percentage and a path.
fn print_rate(file: &Path, tally: &Tally, least_rates: &str) -> Result<bool, Failure> {
    let lines = least_rates
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| line.split_once(' '));
    let least = lines
        .into_iter()
        .find(|(_, path)| file.ends_with(path.trim()))
        .map(|(rate, _)| rate.parse::<f64>())
        .transpose()?;
    let (passed, all) = (tally.queries_passed, tally.queries);
    let rate = 100.0 * passed as f64 / all.max(1) as f64;
    let verdict = least.filter(|&least| rate < least).map(|least| format!(", below {least}%"));
    writeln!(
        std::io::stdout(),
        "{rate:6.2}% {passed:5} of {all:5} queries  {}{}",
        file.display(),
        verdict.as_deref().unwrap_or_default()
    )?;
    Ok(verdict.is_none())
}

async fn run_file(file: &Path, database: Database, tally: &mut Tally) -> Result<(), Failure> {
    let script = without_trailing_comments(&std::fs::read_to_string(file)?);
    let scratch = script.contains(SCRATCH).then(tempfile::tempdir).transpose()?;
    let script = match &scratch {
        Some(folder) => script.replace(SCRATCH, &folder.path().to_string_lossy()),
        None => script,
    };
    let records = sqllogictest::parse_with_name::<Letter>(&script, file.to_string_lossy())?;
    let connection = Connection { database, expected: Arc::default() };
    let mut runner = Runner::new(|| async { Ok(connection.clone()) });
    runner.with_validator(same_rows);
    runner.with_column_validator(|actual, expected| actual.len() == expected.len());
    for record in records {
        let (letters, results) = match &record {
            Record::Halt { .. } => break,
            Record::System { loc, .. } | Record::Include { loc, .. } => {
                return Err(format!("{loc}: only SQL records are run").into());
            }
            Record::Query { expected: QueryExpect::Results { types, results, .. }, .. } => {
                (types.clone(), &results[..])
            }
            _ => (Vec::new(), &[][..]),
        };
        // Whatever the file's threshold, a result is hashed if that is how it was recorded.
        let is_hashed = matches!(results, [line] if line.contains(" values hashing to "));
        runner.with_hash_threshold(is_hashed.into());
        *connection.expected.lock().unwrap_or_else(PoisonError::into_inner) =
            Expected { letters, is_hashed };
        let query = u64::from(matches!(record, Record::Query { .. }));
        match runner.run_async(record).await {
            Ok(RecordOutput::Nothing) => continue,
            Ok(_) => {
                (tally.passed, tally.queries_passed) =
                    (tally.passed + 1, tally.queries_passed + query)
            }
            Err(failure) => {
                eprintln!("{}", failure.display(false));
                tally.failed += 1;
            }
        }
        tally.queries += query;
    }
    Ok(())
}

/// SQLite's files end conditions with comments, and guard `halt` with them; the parser takes neither.
fn without_trailing_comments(script: &str) -> String {
    let (mut lines, mut is_for_others) = (Vec::new(), false);
    for line in script.trim_start_matches('\u{feff}').lines() {
        let is_condition = line.starts_with("onlyif ") || line.starts_with("skipif ");
        if line.trim() == "halt" && is_for_others {
            lines.pop();
            lines.extend(["", ""]);
        } else {
            lines.push(if is_condition { line.split('#').next().unwrap_or(line) } else { line });
        }
        is_for_others =
            line.starts_with("onlyif ") && line.split_whitespace().nth(1) != Some("hindsql");
    }
    lines.join("\n") + "\n"
}

/// Results may be written a row a line, or a value a line.
fn same_rows(normalizer: Normalizer, actual: &[Vec<String>], expected: &[String]) -> bool {
    default_validator(normalizer, actual, expected)
        || actual.iter().flatten().map(normalizer).eq(expected.iter().map(normalizer))
}

/// How the record being run wrote its result.
#[derive(Default, Clone)]
struct Expected {
    letters: Vec<Letter>,
    is_hashed: bool,
}

#[derive(Clone)]
struct Connection {
    database: Database,
    expected: Arc<Mutex<Expected>>,
}

#[async_trait]
impl AsyncDB for Connection {
    type Error = hindsql::Error;
    type ColumnType = Letter;

    async fn run(&mut self, sql: &str) -> hindsql::Result<DBOutput<Letter>> {
        let expected = self.expected.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let mut output = DBOutput::StatementComplete(0);
        for statement in Statement::parse_all(sql) {
            output = match self.database.execute(&statement?).await? {
                Output::Done(rows) => DBOutput::StatementComplete(rows),
                Output::Rows(stream) => {
                    let letter =
                        |column| expected.letters.get(column).cloned().unwrap_or(Letter::Any);
                    let types: Vec<_> = (0..stream.schema().fields().len()).map(letter).collect();
                    let batches: Vec<_> = stream.try_collect().await?;
                    let rows = batches.iter().map(|batch| cells(batch, &types, expected.is_hashed));
                    DBOutput::Rows {
                        rows: rows.collect::<hindsql::Result<Vec<_>>>()?.concat(),
                        types,
                    }
                }
            };
        }
        Ok(output)
    }

    async fn shutdown(&mut self) {}

    fn engine_name(&self) -> &str {
        "hindsql"
    }
}

fn cells(
    batch: &RecordBatch,
    letters: &[Letter],
    is_hashed: bool,
) -> hindsql::Result<Vec<Vec<String>>> {
    let mut rows = vec![Vec::new(); batch.num_rows()];
    for (column, letter) in batch.columns().iter().zip(letters) {
        let (formatter, nulls) = (text::formatter(column)?, column.logical_nulls());
        for (position, row) in rows.iter_mut().enumerate() {
            let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(position));
            let text = formatter.value(position).to_string();
            row.push(if is_null {
                "NULL".to_owned()
            } else {
                cell(text, column.data_type(), letter, is_hashed)
            });
        }
    }
    Ok(rows)
}

/// A value in the form that its column's letter asks for.
fn cell(text: String, data_type: &DataType, letter: &Letter, is_hashed: bool) -> String {
    let number = match data_type {
        DataType::Boolean => Some(f64::from(text == "true")),
        _ => text.parse::<f64>().ok().filter(|number| number.is_finite()),
    };
    match (letter, number) {
        (Letter::Integer, Some(_))
            if data_type.is_integer() || !text.contains(['.', 'e']) && data_type.is_decimal() =>
        {
            text
        }
        (Letter::Integer, Some(number)) => format!("{:.0}", number.trunc() + 0.0),
        (Letter::FloatingPoint, Some(number)) => format!("{:.3}", number + 0.0),
        _ if text.is_empty() => "(empty)".to_owned(),
        _ if is_hashed => text.replace(|character: char| !(' '..='~').contains(&character), "@"),
        _ => text,
    }
}
