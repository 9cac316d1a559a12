//! `hindsql history`.

use std::process::ExitCode;
use std::sync::Arc;

use hindsql::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use hindsql::{Options, TableName, text};
use indicatif::ProgressBar;

use crate::Failure;
use crate::location::Location;
use crate::output::{self, Format, Printing, Sink};

/// Among the timeline's own columns, which end with it.
const CHANGED_COLUMNS: usize = 3;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hindsql history --db shop customers_history 42
  hindsql history --project-dir . snapshots.prices eu 42")]
pub(crate) struct Arguments {
    /// The snapshot
    table: String,
    /// The key: a value for each of its parts, with \N for NULL
    #[arg(required = true, allow_negative_numbers = true)]
    key: Vec<String>,
    #[command(flatten)]
    location: Location,
    /// How to print it. Tables mark each changed cell with *; csv and json list their names
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub(crate) async fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    let database = arguments.location.open_existing(Options::default())?.read_only();
    let key: Vec<_> =
        arguments.key.iter().map(|part| (part != "\\N").then(|| part.clone())).collect();
    let mut timeline = database.key_history(&TableName::parse(&arguments.table)?, &key).await?;
    if timeline.num_rows() == 0 {
        return Err(format!("{} has no key {}", arguments.table, arguments.key.join(", ")).into());
    }
    if matches!(arguments.format, Format::Table | Format::Markdown) {
        timeline = marked(&timeline)?;
    }
    // Cut to fit a terminal, it could lose the very cells that changed.
    let printing = Printing { format: arguments.format, most_rows: None };
    output::print(timeline.into(), printing, &Sink(ProgressBar::hidden())).await?;
    Ok(ExitCode::SUCCESS)
}

/// `timeline` as text, with a star on each changed cell in place of the list of their names.
fn marked(timeline: &RecordBatch) -> Result<RecordBatch, Failure> {
    let changed = timeline.column(CHANGED_COLUMNS).as_list::<i32>();
    let changes = timeline.column(CHANGED_COLUMNS - 1).as_string_view();
    let mut columns = Vec::new();
    for (at, (field, values)) in
        timeline.schema_ref().fields().iter().zip(timeline.columns()).enumerate()
    {
        let texts = text::formatter(values)?;
        let cell = |row: usize| {
            let names = changed.value(row);
            let is_changed = names.as_string_view().iter().any(|name| name == Some(field.name()));
            match at > CHANGED_COLUMNS {
                true if changes.value(row) == "deleted" => String::new(),
                true if is_changed => format!("*{}", texts.value(row)),
                _ => texts.value(row).to_string(),
            }
        };
        if at != CHANGED_COLUMNS {
            let cells = StringArray::from_iter_values((0..timeline.num_rows()).map(cell));
            columns.push((field.name(), Arc::new(cells) as ArrayRef));
        }
    }
    Ok(RecordBatch::try_from_iter(columns)?)
}
