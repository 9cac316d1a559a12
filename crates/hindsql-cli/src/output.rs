//! Printing a statement's rows.

use std::io::{IsTerminal, Write};

use futures::TryStreamExt;
use hindsql::{Rows, text};
use indicatif::ProgressBar;

use crate::Failure;
use crate::table::{self, Screen};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    /// Aligned columns
    #[default]
    Table,
    /// A header, then a line a row
    Csv,
    /// One line holding an array of objects
    Json,
    /// A Markdown table
    Markdown,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Printing {
    pub format: Format,
    /// Of a table on a terminal. Without it, a table is never cut to fit.
    pub most_rows: Option<usize>,
}

/// Standard output, and the progress bar that must make way for it.
pub(crate) struct Sink(pub ProgressBar);

impl Sink {
    pub fn flush(&self, out: &mut String) -> Result<(), Failure> {
        if std::io::stdout().is_terminal() {
            self.0.finish_and_clear();
        }
        std::io::stdout().lock().write_all(out.as_bytes())?;
        out.clear();
        Ok(())
    }
}

/// Prints `rows` as they come.
pub(crate) async fn print(
    mut rows: Rows,
    Printing { format, most_rows }: Printing,
    sink: &Sink,
) -> Result<(), Failure> {
    let schema = rows.schema();
    // Held back until there are rows, so that a query that fails at once prints nothing.
    let mut out = String::new();
    match format {
        // A plan's lines are for reading whole.
        Format::Table
            if schema.fields().iter().map(|field| field.name()).eq(["plan_type", "plan"]) =>
        {
            while let Some(batch) = rows.try_next().await? {
                let [kinds, plans] =
                    [text::formatter(batch.column(0))?, text::formatter(batch.column(1))?];
                for row in 0..batch.num_rows() {
                    let lines = format!("{}:\n{}", kinds.value(row), plans.value(row));
                    lines
                        .lines()
                        .chain([""])
                        .for_each(|line| out.extend([&table::printable(line), "\n"]));
                }
            }
            return sink.flush(&mut out);
        }
        Format::Table
            if let Some(most_rows) = most_rows.filter(|_| std::io::stdout().is_terminal()) =>
        {
            let columns = console::Term::stdout()
                .size_checked()
                .map_or(usize::from(u16::MAX), |(_, columns)| columns.into());
            return table::print_ends(rows, Screen { rows: most_rows, columns }, sink).await;
        }
        Format::Table => return table::print_all(rows, sink).await,
        Format::Csv => text::write_csv_header(&schema, ',', &mut out),
        Format::Json => out.push('['),
        Format::Markdown => {
            markdown_row(schema.fields().iter().map(|field| field.name().clone()), &mut out);
            markdown_row(schema.fields().iter().map(|_| "---".to_owned()), &mut out);
        }
    }
    let mut is_first = true;
    while let Some(batch) = rows.try_next().await? {
        if batch.num_rows() == 0 {
            continue;
        }
        match format {
            Format::Csv => text::write_csv(&batch, ',', &mut out)?,
            Format::Json => {
                out.push_str(if std::mem::take(&mut is_first) { "" } else { "," });
                text::write_json(&batch, ",", &mut out)?;
            }
            Format::Markdown | Format::Table => {
                let columns = batch
                    .columns()
                    .iter()
                    .map(|column| text::formatter(column))
                    .collect::<Result<Vec<_>, _>>()?;
                (0..batch.num_rows()).for_each(|row| {
                    markdown_row(
                        columns.iter().map(|column| column.value(row).to_string()),
                        &mut out,
                    )
                });
            }
        }
        sink.flush(&mut out)?;
    }
    out.push_str(match format {
        Format::Json => "]\n",
        // Without it the next table would continue this one.
        Format::Markdown => "\n",
        Format::Csv | Format::Table => "",
    });
    sink.flush(&mut out)
}

/// Cells are escaped, so that a value never becomes markup.
fn markdown_row(cells: impl Iterator<Item = String>, out: &mut String) {
    for cell in cells {
        out.push_str("| ");
        let characters: Vec<_> = cell.chars().collect();
        for (position, &character) in characters.iter().enumerate() {
            let is_inside_word = || {
                position > 0
                    && characters[position - 1].is_alphanumeric()
                    && characters.get(position + 1).is_some_and(|next| next.is_alphanumeric())
            };
            match character {
                '\n' => out.push_str("<br>"),
                '\r' => {}
                '_' if is_inside_word() => out.push('_'),
                '\\' | '|' | '*' | '_' | '`' | '[' | '<' | '&' | '~' => {
                    out.extend(['\\', character])
                }
                _ => out.push(character),
            }
        }
        out.push(' ');
    }
    out.push_str("|\n");
}
