//! Printing a statement's rows.

use std::io::Write;

use futures::TryStreamExt;
use hindsql::arrow::array::RecordBatch;
use hindsql::arrow::util::pretty::pretty_format_batches_with_options;
use hindsql::{Rows, text};

use crate::Failure;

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

/// Prints `rows` as they come, except that a table must see them all to align them.
pub(crate) async fn print(mut rows: Rows, format: Format) -> Result<(), Failure> {
    let schema = rows.schema();
    // Held back until there are rows, so that a query that fails at once prints nothing.
    let mut out = String::new();
    match format {
        Format::Table => {
            let mut batches: Vec<_> = rows.try_collect().await?;
            batches.insert(0, RecordBatch::new_empty(schema));
            return flush(&mut format!(
                "{}\n",
                pretty_format_batches_with_options(&batches, &text::FORMAT)?
            ));
        }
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
        flush(&mut out)?;
    }
    out.push_str(match format {
        Format::Json => "]\n",
        // Without it the next table would continue this one.
        Format::Markdown => "\n",
        Format::Csv | Format::Table => "",
    });
    flush(&mut out)
}

fn flush(out: &mut String) -> Result<(), Failure> {
    std::io::stdout().lock().write_all(out.as_bytes())?;
    out.clear();
    Ok(())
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
