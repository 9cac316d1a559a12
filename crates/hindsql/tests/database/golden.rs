//! The databases in `golden/`, one for each format version, which every release must open whole.
//!
//! A new format adds a folder, made by `hindsql sql --db FOLDER -f make.sql` in the root directory.

use std::fs;
use std::path::Path;

use crate::support::{open_folder, rows};

fn copy(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => drop(fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}

#[tokio::test]
async fn every_format_reads_and_takes_writes_as_a_new_database_does() {
    let golden = Path::new(&std::env::var("CARGO_MANIFEST_DIR").unwrap()).join("tests/golden");
    let [make, questions] =
        ["make.sql", "questions.sql"].map(|name| fs::read_to_string(golden.join(name)).unwrap());
    let formats =
        golden.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    let formats: Vec<_> = formats.collect();
    assert!(!formats.is_empty());
    for format in formats {
        let scratch = tempfile::tempdir().unwrap();
        copy(&format, &scratch.path().join("old"));
        let [old, new] = ["old", "new"].map(|name| open_folder(&scratch.path().join(name)));
        rows(&new, &make).await;
        for table in rows(&new, "SHOW TABLES").await {
            let name = table.split(',').take(2).collect::<Vec<_>>().join(".");
            rows(&old, &format!("CHECK TABLE {name}")).await;
            let all = format!("FROM {name} ORDER BY ALL");
            assert_eq!(rows(&old, &all).await, rows(&new, &all).await, "{name} in {format:?}");
        }
        for sql in questions.lines().filter(|line| !line.is_empty() && !line.starts_with("--")) {
            let answer = rows(&new, sql).await;
            assert!(!answer.is_empty(), "{sql}");
            assert_eq!(rows(&old, sql).await, answer, "{sql} in {format:?}");
        }
    }
}
