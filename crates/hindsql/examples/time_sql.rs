//! Runs each line of its input on the database in a folder, and prints how many seconds that took
//! and then the last row. The benchmarks use it as an ordinary Rust program.
#![expect(clippy::print_stdout, reason = "it shows its results")]

use hindsql::arrow::util::display::array_value_to_string;

// The system's allocator gives large blocks back at once, and a load then takes a third longer.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args().nth(1).ok_or("name the database's folder")?;
    let db = hindsql::Database::open(folder, Default::default())?;
    for sql in std::io::stdin().lines() {
        let (sql, started) = (sql?, std::time::Instant::now());
        let batches = db.sql(&sql).await?;
        let mut cells = vec![started.elapsed().as_secs_f64().to_string()];
        if let Some(last) = batches.iter().rfind(|batch| batch.num_rows() > 0) {
            for column in last.columns() {
                cells.push(array_value_to_string(column, last.num_rows() - 1)?);
            }
        }
        println!("{}", cells.join(","));
    }
    Ok(())
}
