//! Erasing keys from a snapshot, checked by searching its files.

use std::path::{Path, PathBuf};

use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use hindsql::Database;

use crate::support::{day, open_folder, rows};

/// In every value of the keys to erase. They sort first and last, and so are the files' bounds.
const SECRET: &str = "SECRET";

fn files(folder: &Path) -> Vec<PathBuf> {
    let inside = |path: PathBuf| if path.is_dir() { files(&path) } else { vec![path] };
    folder.read_dir().unwrap().flat_map(|entry| inside(entry.unwrap().path())).collect()
}

/// The files that hold the secret in their bytes or, since those may be compressed, in their rows.
fn holders(folder: &Path) -> Vec<PathBuf> {
    let holds = |path: &PathBuf| {
        let bytes = std::fs::read(path).unwrap();
        let mut text = String::from_utf8_lossy(&bytes).into_owned();
        if let Ok(parquet) = ParquetRecordBatchReaderBuilder::try_new(bytes::Bytes::from(bytes)) {
            for batch in parquet.build().unwrap() {
                hindsql::text::write_csv(&batch.unwrap(), ',', &mut text).unwrap();
            }
        }
        text.contains(SECRET)
    };
    files(folder).into_iter().filter(holds).collect()
}

/// Leaves the secret in every kind of file: open, closed, retired, gone, silent, log and checkpoint.
async fn fill(db: &Database, mode: &str) {
    let people = |step: i64| {
        format!(
            "SELECT key AS email, key || '{}' AS plan, key || '{step}' AS seen, {} AS at
             FROM (SELECT 'm' || range FROM range(2000) UNION ALL VALUES ('A' || upper('secret')), ('z' || upper('secret'))) t(key)",
            step / 2,
            day(step)
        )
    };
    let create = format!(
        "CREATE SNAPSHOT h WITH (unique_key = 'email', strategy = 'check', check_cols = 'plan', updated_at = 'at',
             overwrite_cols = 'seen', hard_deletes = '{mode}') AS {} WITH NO DATA; REFRESH SNAPSHOT h AT {}",
        people(0),
        day(0)
    );
    rows(db, &create).await;
    for step in 1..12 {
        let events = format!("{} WHERE NOT starts_with(key, 'm') OR key = 'm{step}'", people(step));
        rows(
            db,
            &format!(
                "REFRESH SNAPSHOT h FROM CHANGES ({events}) DELETE WHEN email > 'z' AND day(at) > 9"
            ),
        )
        .await;
    }
    let early = format!(
        "SELECT 'zz' || upper('secret') AS email, '' AS plan, '' AS seen, {} AS at",
        day(1)
    );
    rows(db, &format!("REFRESH SNAPSHOT h FROM CHANGES ({early}) DELETE WHEN true")).await;
}

const ERASE: &str =
    "DELETE FROM h WHERE email LIKE '%SECRET'; OPTIMIZE TABLE h; VACUUM h RETAIN 0 HOURS";

#[tokio::test(flavor = "multi_thread")]
async fn no_byte_of_an_erased_key_remains() {
    for mode in ["invalidate", "new_record"] {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("db");
        let (db, stale) = (open_folder(&folder), open_folder(&folder));
        fill(&db, mode).await;
        let found = format!("{:?}", holders(&folder));
        for place in ["h/part-", "_hindsql/part-", ".json", "checkpoint.parquet"] {
            assert!(found.contains(place), "{place} is not in {found}");
        }
        let others = "FROM h WHERE email NOT LIKE '%SECRET' ORDER BY ALL";
        let before = rows(&stale, others).await;

        rows(&db, ERASE).await;
        assert_eq!(holders(&folder), [""; 0].map(PathBuf::from));
        for reader in [db, stale, open_folder(&folder)] {
            assert_eq!(rows(&reader, "FROM h ORDER BY ALL").await, before);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clone_and_a_crashed_writers_files_must_be_removed_by_name() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("db");
    let db = open_folder(&folder);
    fill(&db, "invalidate").await;
    let leftovers = [
        "part-abadabad-0000-4000-8000-000000000000.parquet",
        ".hindsql-staged-x",
        "_hindsql/part-abadabad-0000-4000-8000-000000000000.parquet",
    ];
    let leftovers = leftovers.map(|name| folder.join("main/h").join(name));
    leftovers.iter().for_each(|file| std::fs::write(file, SECRET).unwrap());
    std::fs::write(folder.join("main/h/notes.txt"), "not ours").unwrap();

    rows(&db, &format!("CREATE TABLE c CLONE h; {ERASE}")).await;
    assert!(!holders(&folder.join("main/c")).is_empty());
    assert_eq!(holders(&folder.join("main/h")).len(), leftovers.len());
    rows(&db, "DROP SNAPSHOT c; VACUUM h PURGE").await;
    assert_eq!(holders(&folder), [""; 0].map(PathBuf::from));
    assert!(folder.join("main/h/notes.txt").exists());
}
