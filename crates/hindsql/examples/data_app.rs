//! A program that keeps the history of its own rows, and asks about their past.
#![expect(clippy::print_stdout, reason = "it shows its results")]

use std::sync::Arc;

use futures::TryStreamExt;
use hindsql::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use hindsql::arrow::util::pretty::pretty_format_batches;
use hindsql::chrono::NaiveDateTime;
use hindsql::{Database, HardDeletes, Options, Strategy};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let db = Database::open(folder.path().join("app"), Options::default())?;

    for (time, plans) in
        [("2026-01-01T00:00:00", ["free", "pro"]), ("2026-02-01T00:00:00", ["team", "pro"])]
    {
        let ids: ArrayRef = Arc::new(Int64Array::from(vec![1, 2]));
        let customers = RecordBatch::try_from_iter([
            ("id", ids),
            ("plan", Arc::new(StringArray::from(plans.to_vec()))),
        ])?;
        db.register_batches("customers", customers.schema(), vec![customers])?;

        let history = db
            .snapshot("history", &["id"], Strategy::Check(&["plan"]))
            .hard_deletes(HardDeletes::Invalidate);
        history.if_not_exists().with_no_data().create("FROM customers").await?;
        println!(
            "{time}: {:?}",
            db.refresh("history").at(time.parse::<NaiveDateTime>()?).run().await?
        );
    }

    let query = db.sql("SELECT id, plan FROM history FOR SYSTEM_TIME AS OF ? WHERE id = ?");
    let mut rows = query.bind("2026-01-15").bind(1).stream().await?;
    while let Some(batch) = rows.try_next().await? {
        println!("{}", pretty_format_batches(&[batch])?);
    }
    Ok(())
}
