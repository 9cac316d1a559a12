//! Runs each argument after the first, a database's folder, and prints how many seconds it took.
//! `bench/interfaces.py` uses it as an ordinary Rust program: the system's allocator, and Tokio as it comes.
#![expect(clippy::print_stdout, reason = "it shows its results")]

#[tokio::main]
async fn main() -> hindsql::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let Some(folder) = arguments.next() else { return Ok(()) };
    let db = hindsql::Database::open(folder, Default::default())?;
    for sql in arguments {
        let started = std::time::Instant::now();
        db.sql(&sql).await?;
        println!("{}", started.elapsed().as_secs_f64());
    }
    Ok(())
}
