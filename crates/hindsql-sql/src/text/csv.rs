//! Rows as CSV.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::error::Result;

use super::formatter;

/// Appends the names of `columns` as a line of CSV.
pub fn write_csv_header(columns: &Schema, delimiter: char, out: &mut String) {
    for (position, field) in columns.fields().iter().enumerate() {
        out.extend((position > 0).then_some(delimiter));
        let start = out.len();
        out.push_str(field.name());
        quote_from(start, delimiter, out);
    }
    out.push('\n');
}

/// Appends `rows` as lines of CSV. NULL is an empty field, and empty text is `""`.
pub fn write_csv(rows: &RecordBatch, delimiter: char, out: &mut String) -> Result<()> {
    write_csv_with_null(rows, delimiter, "", out)
}

pub(crate) fn write_csv_with_null(
    rows: &RecordBatch,
    delimiter: char,
    null: &str,
    out: &mut String,
) -> Result<()> {
    let columns =
        rows.columns().iter().map(|column| Ok((formatter(column)?, column.logical_nulls())));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    for row in 0..rows.num_rows() {
        for (position, (formatter, nulls)) in columns.iter().enumerate() {
            out.extend((position > 0).then_some(delimiter));
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                let start = out.len();
                formatter.value(row).write(out)?;
                quote_from(start, delimiter, out);
            } else {
                out.push_str(null);
            }
        }
        out.push('\n');
    }
    Ok(())
}

/// Quotes the field that ends `out`, if it needs it.
fn quote_from(start: usize, delimiter: char, out: &mut String) {
    // Without an early exit, which would keep it from being vectorized.
    let first = delimiter.encode_utf8(&mut [0; 4]).as_bytes()[0];
    let suspects = |so_far, byte| so_far | (byte == first) | (byte == b'"') | (byte <= b'\r');
    let field = &out[start..];
    if field.is_empty()
        || field.bytes().fold(false, suspects) && field.contains([delimiter, '"', '\n', '\r'])
    {
        let field = out.split_off(start);
        out.extend(["\"", &field.replace('"', "\"\""), "\""]);
    }
}
