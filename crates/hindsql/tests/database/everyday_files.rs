//! The `.slt` files cannot make every file that people have, so this makes them and queries them.

use std::io::Write;

use crate::files::Folder;
use crate::support::{assert_fails, rows};

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// Runs each query with `@` standing for the file, and compares its rows, joined by `; `.
async fn check(folder: &Folder, cases: &[(&str, &[u8], &str, &str)]) {
    for (name, content, sql, expected) in cases {
        let sql = sql.replace('@', &folder.write(name, content));
        assert_eq!(rows(&folder.db, &sql).await.join("; "), *expected, "{name}: {sql}");
    }
}

#[tokio::test]
async fn csv_files_are_read_as_they_were_meant() {
    let late =
        |count: usize, last: &str| format!("v\n{}{last}\n", "1\n".repeat(count)).into_bytes();
    let notes = format!("id,note\n{}", "1,\"one, \"\"two\"\"\nthree\r\n\"\n".repeat(60_000));
    let cases: &[(&str, &[u8], &str, &str)] = &[
        ("zip.csv", b"zip,n\n00501,1\n02134,2\n", "SELECT zip FROM @", "00501; 02134"),
        ("nohead.csv", b"1,2\n3,4\n", "SELECT count(*) FROM @", "2"),
        ("semi.csv", b"id;name\n1;a\n2;b\n", "FROM @", "1,a; 2,b"),
        ("semi.txt", b"id;name\n1;a\n", "FROM read_csv(@, delim = ';', header = true)", "1,a"),
        ("tab.tsv", b"id\tname\n1\ta\n", "FROM @", "1,a"),
        ("dates.csv", b"d\n31/12/2024\n01/02/2025\n", "SELECT max(d) FROM @", "2025-02-01"),
        (
            "words.csv",
            b"d,t\n\"Jan 5, 2024\",1/31/24 9:05 PM\n",
            "FROM @",
            "2024-01-05,2024-01-31 21:05:00",
        ),
        ("unused.csv", b"d,n\n03/04/2026,1\n", "SELECT n FROM @", "1"),
        ("longid.csv", b"id\n12345678901234567891\n", "FROM @", "12345678901234567891"),
        ("late.csv", &late(400_000, "x"), "SELECT count(v) FROM @", "400001"),
        ("latef.csv", &late(400_000, "1.5"), "SELECT sum(v) FROM @", "400001.5"),
        (
            "notes.csv",
            notes.as_bytes(),
            "SELECT count(*), count(DISTINCT note), min(length(note)) FROM @",
            "60000,1,18",
        ),
        ("inches.csv", b"size,n\n5\" pipe,1\n\"a\"b,2\n", "FROM @", "\"5\"\" pipe\",1; ab,2"),
        ("padded.csv", b"id, name\n1, \"a, b\"\n", "FROM @", "1,\"a, b\""),
        ("mac.csv", b"a,b\r1,2\r3,4", "SELECT sum(b) FROM @", "6"),
        ("z.csv.gz", &[gzip("a\n1\n"), gzip("2\n")].concat(), "SELECT sum(z.a) FROM @", "3"),
        (
            "typed.csv",
            b"a,b\n1.50,7\n",
            "FROM read_csv(@, types = {'A': 'DECIMAL(4,2)', 'b': 'VARCHAR'})",
            "1.50,7",
        ),
        (
            "named.csv",
            b"x,y\n",
            "SELECT b FROM read_csv(@, columns = {'a': 'VARCHAR', 'b': 'VARCHAR'})",
            "y",
        ),
        (
            "quoted.csv",
            br"a|'it\'s|'",
            "FROM read_csv(@, delim = '|', quote = '''', escape = '\\', header = false)",
            "a,it's|",
        ),
        (
            "ragged.csv",
            b"a,b\n1\n2,NA\n3,4,5\n",
            "FROM read_csv(@, null_padding = true, ignore_errors = true, nullstr = ['NA', '-'])",
            "1,; 2,",
        ),
        (
            "load.csv",
            b"a,b\n1.50,2\n",
            "CREATE TABLE t (a VARCHAR, b INT); COPY t FROM @ (HEADER); FROM t",
            "1.50,2",
        ),
    ];
    check(&Folder::new(), cases).await;
}

#[tokio::test]
async fn json_files_take_their_columns_from_every_row() {
    let late = format!("{}{{\"a\":2,\"b\":7}}\n", "{\"a\":1}\n".repeat(100_000));
    let list = format!(
        "[\n{}{{\"a\": 1.5}}\n]\n",
        "  {\n    \"a\": 1, \"s\": \"],\\\"\"\n  },\n".repeat(30_000)
    );
    let cases: &[(&str, &[u8], &str, &str)] = &[
        ("latekey.json", late.as_bytes(), "FROM @ WHERE a = 2", "2,7"),
        ("list.json", list.as_bytes(), "SELECT sum(a), max(s) FROM @", "30001.5,\"],\"\"\""),
        ("arr.json", br#"[{"a":1},{"a":2}]"#, "SELECT sum(a) FROM @", "3"),
        ("none.json", b"[ ]", "SELECT count(*) FROM @", "0"),
        (
            "rows.jsonl",
            b"\xef\xbb\xbf{\"a\":1,\"b\":{\"c\":[1,2]}}\r\n\r\n{\"b\":null}",
            "SELECT a, b.c[2] FROM @",
            "1,2; ,",
        ),
        (
            "pretty.json",
            b"{\n \"d\": \"2026-01-02\"\n}\n{\n \"d\": null\n}",
            "SELECT d + 1 FROM @",
            "2026-01-03; ",
        ),
        ("mixed.json", br#"{"v":1} {"v":"x"} {"v":{"k": 2}}"#, "FROM @", "1; x; \"{\"\"k\"\":2}\""),
        (
            "big.json",
            br#"{"v":18446744073709551616}"#,
            "SELECT v + 1 FROM @",
            "18446744073709551617",
        ),
        ("values.json", b"[1, 2]", "SELECT sum(json) FROM @", "3"),
        ("given.txt", br#"{"a":"7","b":1}"#, "FROM read_json(@, columns = {a: 'INTEGER'})", "7"),
    ];
    let folder = Folder::new();
    check(&folder, cases).await;
    let broken: [(&[u8], &str); 4] = [
        (b"[{\"a\":1},\n{\"a\":2}", "cut short"),
        (b"{\"a\":1}\n{\"a\":", "line 2"),
        (b"{\"a\":1}\n{\"a\":1}\n{a:2}\n", "line 3: this is not JSON"),
        (b"[1]\n[2]\n", "newline_delimited"),
    ];
    for (content, part) in broken {
        assert_fails(
            &folder.db,
            &format!("FROM {}", folder.write("bad.json", content)),
            &["bad.json", part],
        )
        .await;
    }
}

#[tokio::test]
async fn folders_become_typed_columns_and_round_trip() {
    let folder = Folder::new();
    let source = "FROM (VALUES (1, 9, 'New York'), (2, 10, NULL), (3, 10, 'a/b=%'), (4, 10, 'NULL')) t(v, month, city)";
    for format in ["parquet", "csv, COMPRESSION gzip", "json, COMPRESSION zstd"] {
        let copy = |more: &str| {
            format!(
                "COPY ({source}) TO {} (FORMAT {format}, PARTITION_BY (month, city){more})",
                folder.path("out")
            )
        };
        rows(&folder.db, &copy(", OVERWRITE")).await;
        let all = folder.path("out/**");
        assert_eq!(
            rows(&folder.db, &format!("FROM {all} ORDER BY v")).await,
            ["1,New York,9", "2,,10", "3,a/b=%,10", "4,NULL,10"]
        );
        assert_fails(&folder.db, &copy(""), &["not empty", "OVERWRITE"]).await;
        rows(&folder.db, &copy(", APPEND")).await;
        assert_eq!(
            rows(&folder.db, &format!("SELECT max(month), sum(v) FROM {all} WHERE month > 9"))
                .await,
            ["10,18"]
        );
    }
    let failing = format!(
        "COPY (SELECT 1 // (n - 9) AS v, n FROM range(10) t(n)) TO {} (FORMAT csv, PARTITION_BY n, OVERWRITE)",
        folder.path("out")
    );
    assert_fails(&folder.db, &failing, &["zero"]).await;
    assert_eq!(
        rows(&folder.db, &format!("SELECT count(*) FROM {}", folder.path("out/*/*/*"))).await,
        ["8"]
    );

    folder.write("out/notes.txt", "mine");
    assert_fails(&folder.db, &failing, &["notes.txt", "not a partition"]).await;
}

#[tokio::test]
async fn filename_is_there_when_it_is_asked_for() {
    let folder = Folder::new();
    folder.copy("SELECT 1 AS id", "a.parquet").await;
    folder.copy("SELECT 2 AS ID", "b.parquet").await;
    let (all, ending) = (folder.path("*.parquet"), "right(filename, 9)");
    assert_eq!(
        rows(&folder.db, &format!("SELECT *, {ending} FROM {all} ORDER BY id")).await,
        ["1,a.parquet", "2,b.parquet"]
    );
    assert_eq!(
        rows(&folder.db, &format!("FROM {all} WHERE filename LIKE '%b.parquet'")).await,
        ["2"]
    );
    let sql = format!(
        "SELECT column_name FROM (DESCRIBE FROM read_parquet({all}, filename = true, union_by_name = true))"
    );
    assert_eq!(rows(&folder.db, &sql).await, ["id", "filename"]);
    assert_fails(
        &folder.db,
        &format!("FROM read_parquet({all}, filenam = true)"),
        &["did you mean filename"],
    )
    .await;
}
