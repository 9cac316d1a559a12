//! Reading and writing files.

use hindsql::{Database, Storage};
use tempfile::TempDir;

use crate::support::{assert_fails, open, rows};

pub struct Folder {
    folder: TempDir,
    pub db: Database,
}

impl Folder {
    pub fn new() -> Self {
        Self {
            folder: tempfile::Builder::new().prefix("a [b] ").tempdir().unwrap(),
            db: open(&Storage::in_memory()),
        }
    }

    /// The quoted path of `name`, which may be a pattern.
    pub fn path(&self, name: &str) -> String {
        let folder = self.folder.path().display().to_string();
        format!("'{}/{name}'", if name.contains('*') { folder.replace('[', "[[]") } else { folder })
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        std::fs::write(self.folder.path().join(name), content).unwrap();
        self.path(name)
    }

    pub async fn copy(&self, query: &str, name: &str) {
        rows(&self.db, &format!("COPY ({query}) TO {}", self.path(name))).await;
    }
}

#[tokio::test]
async fn csv_as_people_save_it_reads_like_a_clean_one() {
    let clean = "id,name,amount,day\n1,\"Zoë, M\",1234.5,2026-01-31\n2,Bob,,2026-02-03\n";
    let utf16 = [0xFEFF].into_iter().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes);
    let variants = [
        clean.into(),
        utf16.collect::<Vec<_>>(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
        format!("Customers\n\n{clean},,,\n  \n").into(),
        clean.replace('\n', ",\n").into(),
        clean.trim_end().into(),
        "sep=;\nid;name;amount;day\n1;Zoë, M;1234,5;31.01.2026\n2;Bob;;03.02.2026\n".into(),
        "ID \tName\tamount\tday\n1\tZoë, M\t 1.2345e3\t1/31/2026\n2\tBob\t\t2/3/2026\n".into(),
    ];
    let folder = Folder::new();
    for content in variants {
        let sql =
            format!("SELECT id + 1, name, amount, day FROM {}", folder.write("file.CSV", &content));
        let expected = ["2,\"Zoë, M\",1234.5,2026-01-31", "3,Bob,,2026-02-03"];
        assert_eq!(rows(&folder.db, &sql).await, expected, "{}", String::from_utf8_lossy(&content));
    }
}

#[tokio::test]
async fn a_csv_column_gets_a_type_that_alters_none_of_its_values() {
    let folder = Folder::new();
    let body = "1,1,1,1,2026-01-01,2026-01-01T00:00:00+02:00,true,\n".repeat(20_000);
    let last = "1.5,x,00501,12345678901234567891,9999-12-31 01:02:03,2026-01-01 00:00:00Z,FALSE,";
    let file = folder.write("late.csv", format!("a,b,c,d,e,f,g,h\n{body}{last}\n"));
    let types = rows(&folder.db, &format!("DESCRIBE {file}")).await;
    let types: Vec<_> = types.iter().map(|row| row.split(',').nth(1).unwrap()).collect();
    assert_eq!(
        types,
        [
            "DOUBLE",
            "VARCHAR",
            "VARCHAR",
            "VARCHAR",
            "TIMESTAMP",
            "TIMESTAMP WITH TIME ZONE",
            "BOOLEAN",
            "NULL"
        ]
    );
    let expected =
        "1.5,x,00501,12345678901234567891,9999-12-31 01:02:03,2026-01-01 00:00:00+00,false,";
    assert_eq!(rows(&folder.db, &format!("SELECT * FROM {file} WHERE NOT g")).await, [expected]);

    folder.copy("VALUES (1), (NULL), (2)", "one.csv").await;
    assert_eq!(rows(&folder.db, &format!("FROM {}", folder.path("one.csv"))).await, ["1", "", "2"]);

    let headless = folder.write("headless.csv", "1,a\n2,b\n");
    assert_eq!(rows(&folder.db, &format!("SELECT column1 FROM {headless}")).await, ["a", "b"]);
}

#[tokio::test]
async fn a_csv_that_is_broken_or_ambiguous_is_an_error() {
    let folder = Folder::new();
    let cases: [(&[u8], &[&str]); 6] = [
        (b"", &["is empty"]),
        (b"a,b\n1,2\n3", &["line 3", "expected 2 fields"]),
        (b"a,b\n1,2,3\n", &["line 2", "found 3"]),
        (b"a,b\n1,\"x\n2,y\n", &["line 2", "never closed"]),
        (b"a,b\n1,Zo\xeb\n", &["line 2", "encoding"]),
        (b"a,b\n1,03/04/2026\n", &["03/04/2026", "dateformat"]),
    ];
    for (content, parts) in cases {
        assert_fails(
            &folder.db,
            &format!("FROM {}", folder.write("bad.csv", content)),
            &[&["bad.csv"], parts].concat(),
        )
        .await;
    }
    let file = folder.write("told.csv", b"made by,someone\na|b|c\nZo\xeb|03/04/2026|n/a\n");
    let options =
        "skip = 1, delim = '|', encoding = 'latin-1', dateformat = '%d/%m/%Y', nullstr = 'n/a'";
    assert_eq!(
        rows(&folder.db, &format!("FROM read_csv({file}, {options})")).await,
        ["Zoë,2026-04-03,"]
    );
}

#[tokio::test]
async fn columns_are_matched_across_files_by_name() {
    let folder = Folder::new();
    for ending in ["parquet", "csv"] {
        folder.copy("SELECT 1::INT AS id, 'a' AS name", &format!("a.{ending}")).await;
        folder
            .copy("SELECT true AS extra, 'b' AS name, 5000000000 AS id", &format!("b.{ending}"))
            .await;
        let sql = format!("FROM {} ORDER BY id", folder.path(&format!("*.{ending}")));
        assert_eq!(rows(&folder.db, &sql).await, ["1,a,", "5000000000,b,true"]);
    }
    folder.copy("SELECT 'x' AS id", "c.parquet").await;
    assert_fails(
        &folder.db,
        &format!("FROM {}", folder.path("*.parquet")),
        &["id is VARCHAR in", "c.parquet"],
    )
    .await;
}

#[tokio::test]
async fn copy_writes_a_whole_file_or_none() {
    let folder = Folder::new();
    let query = "SELECT value AS n, [value] AS list FROM generate_series(1, 300000) series(value) ORDER BY n";
    folder.copy(query, "out.parquet").await;
    let file = folder.path("out.parquet");
    assert_fails(
        &folder.db,
        &format!("COPY (SELECT 1 // (n - 200000) FROM {file}) TO {file}"),
        &["zero"],
    )
    .await;
    assert_eq!(
        rows(&folder.db, &format!("SELECT count(*), sum(out.list[1]) FROM {file}")).await,
        ["300000,45000150000"]
    );
    assert_eq!(std::fs::read_dir(folder.folder.path()).unwrap().count(), 1);

    let query = "SELECT 'a;\"b\"' AS t, '' AS e, NULL AS n, TIMESTAMP '2026-01-01' AS at";
    let expected = [
        (
            "(DELIMITER ';', HEADER false, FORMAT csv)",
            "\"a;\"\"b\"\"\";\"\";;2026-01-01 00:00:00\n",
        ),
        (
            "(FORMAT json)",
            "{\"t\":\"a;\\\"b\\\"\",\"e\":\"\",\"n\":null,\"at\":\"2026-01-01 00:00:00\"}\n",
        ),
    ];
    for (options, content) in expected {
        rows(&folder.db, &format!("COPY ({query}) TO {} {options}", folder.path("out"))).await;
        assert_eq!(std::fs::read_to_string(folder.folder.path().join("out")).unwrap(), content);
    }
}

#[tokio::test]
async fn a_cast_that_reorders_values_prunes_no_file_or_table() {
    let folder = Folder::new();
    let query = "SELECT * FROM (VALUES (TIMESTAMP '2020-01-01 23:00:00', -5), ('2020-01-02 12:00:00', 0), ('2020-01-03 01:00:00', 7)) t(at, n)";
    folder.copy(query, "t.parquet").await;
    rows(&folder.db, &format!("CREATE TABLE t AS {query}")).await;
    for source in ["t".to_owned(), folder.path("t.parquet")] {
        for filter in ["at::TIME = TIME '12:00:00'", "n::BOOLEAN = false"] {
            assert_eq!(
                rows(&folder.db, &format!("SELECT n FROM {source} WHERE {filter}")).await,
                ["0"]
            );
        }
    }
}
