//! Our Parquet scan, join order and key filters against stock DataFusion on the same rows in memory.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::metadata::ParquetMetaDataReader;
use datafusion::parquet::file::properties::{WriterProperties, WriterVersion};
use datafusion::prelude::{SessionConfig, SessionContext};
use fastrand::Rng;
use hindsql::{Database, text};

use crate::support::{assert_fails, for_each_seed, open, rows, test_storage};

/// Every table has the same column names, as `id` is in real ones.
fn table(random: &mut Rng, rows: usize) -> RecordBatch {
    let mut numbers = |values: i64| {
        let (null_in, run) =
            (random.choice([0, 3, 5000]).unwrap(), random.choice([1, 50]).unwrap());
        let mut value = 0;
        let next = |row| {
            value = if row % run == 0 { random.i64(..i64::MAX).rem_euclid(values) } else { value };
            (null_in == 0 || random.usize(..null_in) > 0).then_some(value)
        };
        (0..rows).map(next).collect::<Vec<_>>()
    };
    let narrow: Int32Array = numbers(200).iter().map(|n| n.map(|n| n as i32 - 20)).collect();
    let text: StringArray =
        numbers(150).iter().map(|n| n.map(|n| format!("rather a long text {n}"))).collect();
    let far: Int64Array = numbers(300).iter().map(|n| n.map(|n| (n - 150) << 55)).collect();
    let columns: [(_, ArrayRef); 6] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..rows as i64))),
        ("few", Arc::new(Int64Array::from(numbers(7)))),
        ("many", Arc::new(Int64Array::from(numbers(20_000)))),
        ("narrow", Arc::new(narrow)),
        ("txt", Arc::new(text)),
        ("far", Arc::new(far)),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn write(random: &mut Rng, rows: &RecordBatch, path: &Path) {
    let group_rows = 1 + rows.num_rows() / random.choice([2, 5]).unwrap();
    let versions = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];
    let properties = WriterProperties::builder()
        .set_writer_version(random.choice(versions).unwrap())
        .set_max_row_group_row_count(Some(group_rows))
        .set_data_page_row_count_limit(random.choice([700, 20_000, 1 << 20]).unwrap())
        .set_dictionary_page_size_limit(random.choice([2000, 150_000, 1 << 20]).unwrap())
        .set_write_batch_size(100);
    let mut writer =
        ArrowWriter::try_new(File::create(path).unwrap(), rows.schema(), Some(properties.build()))
            .unwrap();
    writer.write(rows).unwrap();
    writer.close().unwrap();
}

/// Both engines, with the tables `t0`, `t1`, and so on. With `some_stored`, ours may not be files.
pub async fn engines(
    random: &mut Rng,
    sizes: &[usize],
    folder: &Path,
    some_stored: bool,
) -> (Database, SessionContext) {
    let mut config = SessionConfig::new().with_target_partitions(1);
    config.options_mut().optimizer.enable_join_dynamic_filter_pushdown = false;
    let (ours, stock) = (open(&test_storage().0), SessionContext::new_with_config(config));
    for (number, &size) in sizes.iter().enumerate() {
        let (batch, path) = (table(random, size), folder.join(format!("{number}.parquet")));
        write(random, &batch, &path);
        let kind = if some_stored && random.bool() { "TABLE" } else { "VIEW" };
        rows(&ours, &format!("CREATE {kind} t{number} AS FROM '{}'", path.display())).await;
        stock.register_batch(format!("t{number}"), batch).unwrap();
    }
    (ours, stock)
}

pub async fn assert_same((ours, stock): &(Database, SessionContext), sql: &str, seed: u64) {
    let mut csv = String::new();
    for batch in stock.sql(sql).await.unwrap().collect().await.unwrap() {
        text::write_csv(&batch, ',', &mut csv).unwrap();
    }
    assert!(rows(ours, sql).await.iter().eq(csv.lines()), "seed {seed}: {sql}");
}

fn condition(random: &mut Rng, table: &str, rows: usize) -> String {
    let (id, small) = (random.usize(..rows), random.usize(..7));
    match random.usize(..9) {
        0 => format!("{table}.id BETWEEN {id} AND {}", id + rows / 4),
        1 => format!("({table}.id < 9 OR {table}.id IN ({id}, {}))", rows - 1),
        2 => format!("{table}.few <> {small}"),
        3 => format!("({table}.few = {small} OR {table}.few IS NULL)"),
        4 => format!("{table}.many < {}", 300 * (small + 1)),
        5 => format!("{table}.txt LIKE '%{small}'"),
        6 => format!("{table}.narrow < {table}.few"),
        7 => format!("{table}.txt IS NOT NULL"),
        _ => format!("{table}.many % 3 = 1"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_returns_the_rows_that_meet_its_conditions() {
    for_each_seed(8, |seed| async move {
        let (mut random, folder) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let size = random.usize(140_000..400_000);
        let engines = engines(&mut random, &[size], folder.path(), false).await;
        for _ in 0..5 {
            let all: Vec<_> = (0..random.usize(1..4)).map(|_| condition(&mut random, "t0", size)).collect();
            let sums = "count(*), sum(id), sum(few * id), sum(many * id), sum(narrow * id), count(far), sum(length(txt) * id)";
            assert_same(&engines, &format!("SELECT {sums} FROM t0 WHERE {}", all.join(" AND ")), seed).await;
        }
    })
    .await;
}

const JOINED_ROWS: [usize; 4] = [12, 150, 400, 900];

fn relation(random: &mut Rng, name: &str) -> String {
    let number = random.usize(..JOINED_ROWS.len());
    let kept = format!(
        "t{number} WHERE {}",
        condition(random, &format!("t{number}"), JOINED_ROWS[number])
    );
    let rows = match random.usize(..7) {
        0 => format!(
            "(SELECT narrow, txt, min(id) AS id, count(*) AS few, max(far) AS far FROM t{number} GROUP BY narrow, txt)"
        ),
        1 => format!("(SELECT * FROM {kept} UNION ALL SELECT * FROM t0)"),
        2 => format!("(SELECT * FROM t{number} ORDER BY id DESC LIMIT 90)"),
        3 | 4 => format!("(SELECT * FROM {kept})"),
        _ => format!("t{number}"),
    };
    format!("{rows} AS {name}")
}

fn link(random: &mut Rng, own: &str, earlier: &[&str]) -> String {
    let keys = [
        ("id", "id"),
        ("id", "narrow"),
        ("narrow", "id"),
        ("id", "few"),
        ("txt", "txt"),
        ("far", "far"),
    ];
    let ((a, b), other) = (random.choice(keys).unwrap(), random.choice(earlier).unwrap());
    let third = random.choice(earlier).unwrap();
    let more = match random.usize(..8) {
        0 => format!(" AND {own}.few = {third}.few"),
        1 => format!(" AND {own}.few < {third}.narrow"),
        2 => format!(" AND {own}.id % 2 = ({third}.id + {other}.few) % 2"),
        _ => String::new(),
    };
    format!("{own}.{a} = {other}.{b}{more}")
}

#[tokio::test(flavor = "multi_thread")]
async fn joins_return_the_same_rows_in_any_order_and_with_key_filters() {
    for_each_seed(8, |seed| async move {
        let (mut random, folder) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let engines = engines(&mut random, &JOINED_ROWS, folder.path(), true).await;
        for _ in 0..25 {
            let names = &["a", "b", "c", "d"][..random.usize(2..=4)];
            let mut from = relation(&mut random, "a");
            for (place, name) in names.iter().enumerate().skip(1) {
                let kind = random.choice(["", "", "", "", "LEFT", "RIGHT", "FULL"]).unwrap();
                let (rows, on) =
                    (relation(&mut random, name), link(&mut random, name, &names[..place]));
                from += &format!(" {kind} JOIN {rows} ON {on}");
            }
            if let Some(test) =
                random.choice([None, None, Some("EXISTS"), Some("NOT EXISTS")]).unwrap()
            {
                let on = format!("t1.id = {}.narrow", random.choice(names).unwrap());
                from += &format!(
                    " WHERE {test} (SELECT 1 FROM t1 WHERE {on} AND {})",
                    condition(&mut random, "t1", 150)
                );
            }
            let sums: Vec<_> =
                names.iter().map(|name| format!("sum({name}.id), sum({name}.few)")).collect();
            assert_same(
                &engines,
                &format!("SELECT count(*), {} FROM {from}", sums.join(", ")),
                seed,
            )
            .await;
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn groups_that_span_stretches_are_counted_whole() {
    let db = open(&test_storage().0);
    rows(&db, "SET threads = 2").await;
    for (key, groups, each) in
        [("n // 4", 200_000, 4), ("n % 5", 5, 160_000), ("n % 400000", 400_000, 2)]
    {
        let sql = format!(
            "SELECT count(*), min(c), max(c), sum(s) FROM (SELECT count(*) c, sum(n) s FROM range(800000) t(n) GROUP BY {key})"
        );
        assert_eq!(rows(&db, &sql).await, [format!("{groups},{each},{each},319999600000")]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_of_a_file_come_in_its_order() {
    let (mut random, folder) = (Rng::with_seed(2), tempfile::tempdir().unwrap());
    let (db, _) = engines(&mut random, &[100_000], folder.path(), false).await;
    let csv = folder.path().join("copy.csv");
    let csv = format!("'{}'", csv.display());
    rows(&db, &format!("SET threads = 4; COPY (SELECT id FROM t0) TO {csv}")).await;
    for source in ["t0", &csv] {
        let found = rows(&db, &format!("SELECT id + 1 FROM {source} WHERE id % 2 = 0")).await;
        assert!(found.into_iter().eq((1..100_000).step_by(2).map(|id| id.to_string())), "{source}");
    }
    assert_fails(&db, "SELECT (id // 99999 * 200)::TINYINT FROM t0", &["200"]).await;
}

#[tokio::test]
async fn a_damaged_page_header_is_an_error_that_names_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("damaged.parquet");
    let db = open(&test_storage().0);
    rows(
        &db,
        &format!("COPY (SELECT 'a' || n % 3 AS a FROM range(900) t(n)) TO '{}'", path.display()),
    )
    .await;
    let footer =
        ParquetMetaDataReader::new().parse_and_finish(&File::open(&path).unwrap()).unwrap();
    let mut bytes = std::fs::read(&path).unwrap();
    // The page's kind becomes 3, a second-version page, whose own header is not there.
    bytes[footer.row_group(0).column(0).data_page_offset() as usize + 1] = 6;
    std::fs::write(&path, bytes).unwrap();
    assert_fails(&db, &format!("FROM '{}'", path.display()), &["cannot read", "damaged.parquet"])
        .await;
}

#[tokio::test]
async fn a_sort_with_a_limit_does_not_prune_by_another_column_of_the_same_name() {
    let (mut random, folder) = (Rng::with_seed(1), tempfile::tempdir().unwrap());
    let engines = engines(&mut random, &[10, 100_000], folder.path(), true).await;
    let sql = "SELECT * FROM (SELECT id, 100000 - id AS back FROM t1) a JOIN t1 b ON a.back = b.id ORDER BY b.id LIMIT 3";
    assert_same(&engines, sql, 1).await;
}
