"""deltalake and Polars must read from our tables the rows that we do."""

import datetime as dt
import json
import math
import os
import subprocess
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake

UTC = dt.UTC


class Database:
    def __init__(self, folder):
        self.folder = folder

    def sql(self, sql):
        command = [os.environ["HINDSQL"], "sql", "--db", "db", "--format", "json", "-c", sql]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return json.loads((done.stdout.splitlines() or ["[]"])[-1])

    def path(self, table):
        return self.folder / "db" / "main" / table

    def own_rows(self, table, where="true"):
        self.sql(f"COPY (SELECT * FROM {table} WHERE {where}) TO 'own.parquet'")
        return pq.read_table(self.folder / "own.parquet").to_pylist()

    def actions(self, table, kind):
        entries = sorted((self.path(table) / "_delta_log").glob("*.json"))
        lines = [json.loads(line) for entry in entries for line in entry.read_text().splitlines()]
        return [line[kind] for line in lines if kind in line]


def by_deltalake(path, where="true"):
    rows = QueryBuilder().register("t", DeltaTable(path)).execute(f"SELECT * FROM t WHERE {where}")
    return pa.table(rows.read_all()).to_pylist()


def by_polars(path, where="true"):
    return pl.scan_delta(str(path)).filter(pl.sql_expr(where)).collect().to_arrow().to_pylist()


@pytest.fixture(params=[by_deltalake, by_polars])
def read(request):
    return request.param


@pytest.fixture
def db(tmp_path):
    return Database(tmp_path)


def assert_agree(db, read, table, rows, where="true"):
    ours, theirs = db.own_rows(table, where), read(db.path(table), where)
    assert len(ours) == rows
    assert sorted(map(repr, theirs)) == sorted(map(repr, ours))


def extract(day, columns="", id_type="INT"):
    """Each day one key in fifty changes, and one goes missing until the next."""
    return f"""SELECT value::{id_type} AS id, 'plan ' || (value + {day}) // 50 AS plan {columns}
        FROM generate_series(1, 1000) series(value) WHERE value <> {day}"""


def take_runs(db, days, hard_deletes="invalidate"):
    db.sql(f"""CREATE SNAPSHOT s WITH (unique_key = 'id', strategy = 'check', check_cols = ['plan'],
        hard_deletes = '{hard_deletes}', dbt_valid_to_current = '9999-12-31') AS {extract(0)} WITH NO DATA""")
    db.sql(";".join(f"REFRESH SNAPSHOT s AT '2026-01-{day + 1:02}' FROM ({extract(day)})" for day in range(days)))


@pytest.mark.parametrize(("hard_deletes", "rows"), [("invalidate", 1041), ("new_record", 1043)])
def test_deletion_vectors(db, read, hard_deletes, rows):
    take_runs(db, 3, hard_deletes)
    assert any("deletionVector" in add for add in db.actions("s", "add"))
    assert_agree(db, read, "s", rows)
    assert_agree(db, read, "s", 2, "id = 49")
    assert_agree(db, read, "s", 21, "dbt_valid_to = CAST('2026-01-02 00:00:00' AS TIMESTAMP)")


def test_a_checkpoint_after_compaction(db, read):
    take_runs(db, 14)
    assert any(commit["operation"] == "OPTIMIZE" for commit in db.actions("s", "commitInfo"))
    for version in range(10):
        (db.path("s") / "_delta_log" / f"{version:020}.json").unlink()
    assert_agree(db, read, "s", 1272)


def test_schema_changes(db, read):
    take_runs(db, 2)
    db.sql(f"REFRESH SNAPSHOT s FROM ({extract(2, ', value * 0.5 AS added')})")
    assert_agree(db, read, "s", 1041)
    assert_agree(db, read, "s", 21, "added IS NOT NULL")
    db.sql(f"REFRESH SNAPSHOT s FROM ({extract(3, id_type='BIGINT')})")
    db.sql("ALTER SNAPSHOT s SET (hard_deletes = 'new_record', dbt_valid_to_current = NULL)")
    assert_agree(db, read, "s", 1062)


def test_plain_tables(db, read):
    db.sql("""CREATE TABLE t AS SELECT value::UBIGINT AS id, 'a' AS "odd name" FROM generate_series(1, 200000) series(value);
        DELETE FROM t WHERE id % 100 = 0 OR id BETWEEN 70000 AND 80000;
        UPDATE t SET "odd name" = 'b' WHERE id = 7""")
    assert_agree(db, read, "t", 188100)
    db.sql("DELETE FROM t WHERE id > 2; INSERT INTO t VALUES (18446744073709551615, 'c')")
    assert sorted(row["id"] for row in read(db.path("t"))) == [1, 2, 2**64 - 1]
    db.sql("DROP TABLE t; CREATE TABLE t AS SELECT 'new' AS other")
    assert read(db.path("t")) == [{"other": "new"}]


NOON = dt.datetime.fromisoformat("2026-01-02 12:00:00.123456")
FAR = dt.datetime.fromisoformat("9999-12-31")
SAME = object()
# A value, its Arrow type, and what an outside reader gets if Delta lacks the type.
TYPES = {
    "boolean": (True, pa.bool_(), SAME),
    "int8": (-128, pa.int8(), SAME),
    "int16": (-32768, pa.int16(), SAME),
    "int32": (-(2**31), pa.int32(), SAME),
    "int64": (-(2**63), pa.int64(), SAME),
    "uint8": (255, pa.uint8(), SAME),
    "uint16": (65535, pa.uint16(), SAME),
    "uint32": (2**32 - 1, pa.uint32(), SAME),
    "uint64_narrow": (2**63 - 1, pa.uint64(), SAME),
    "uint64_wide": (2**64 - 1, pa.uint64(), SAME),
    "float16": (1.5, pa.float16(), SAME),
    "float32": (1.5, pa.float32(), SAME),
    "float64": (-math.inf, pa.float64(), SAME),
    "decimal9": (Decimal("-1234567.89"), pa.decimal128(9, 2), SAME),
    "decimal18": (Decimal("1234567890123456.78"), pa.decimal128(18, 2), SAME),
    "decimal38": (Decimal("9" * 30 + "." + "9" * 8), pa.decimal128(38, 8), SAME),
    "decimal50": (Decimal("9" * 49 + ".5"), pa.decimal256(50, 1), "9" * 49 + ".5"),
    "string": ("é" * 100, pa.string(), SAME),
    "large_string": ("a", pa.large_string(), SAME),
    "dictionary": ("a", pa.dictionary(pa.int8(), pa.string()), SAME),
    "binary": (b"\xff\x00", pa.binary(), SAME),
    "fixed_binary": (b"ab", pa.binary(2), SAME),
    "date": (FAR.date(), pa.date32(), SAME),
    "timestamp": (FAR, pa.timestamp("us"), SAME),
    "timestamp_ms": (NOON.replace(microsecond=123000), pa.timestamp("ms"), SAME),
    "timestamp_ns": (NOON, pa.timestamp("ns"), SAME),
    "timestamp_zoned": (NOON.replace(tzinfo=UTC), pa.timestamp("us", "Asia/Tokyo"), SAME),
    "time_ms": (dt.time(0, 0, 1), pa.time32("ms"), 1000),
    "time_us": (dt.time(0, 0, 1), pa.time64("us"), 1000000),
    "duration": (dt.timedelta(seconds=2), pa.duration("ms"), 2000),
    "null": (None, pa.null(), SAME),
    "list": ([1, None], pa.list_(pa.uint32()), SAME),
    "fixed_list": ([1.0, 2.0], pa.list_(pa.float32(), 2), SAME),
    "struct": ({"at": NOON, "tags": ["a"]}, pa.struct({"at": pa.timestamp("us"), "tags": pa.list_(pa.string())}), SAME),
    "map": ([("k", 1)], pa.map_(pa.string(), pa.int32()), SAME),
}


def test_every_type(db, read):
    source = pa.table(
        {"id": [1, 2]} | {name: pa.array([value, None], kind) for name, (value, kind, _) in TYPES.items()}
    )
    pq.write_table(source, db.folder / "types.parquet")
    counts = db.sql("""CREATE SNAPSHOT s WITH (unique_key = 'id', strategy = 'check', check_cols = 'all')
        AS SELECT *, INTERVAL '1 month 2 days 3 seconds' AS span FROM 'types.parquet';
        REFRESH SNAPSHOT s""")
    assert counts == [{"inserted": 0, "updated": 0, "deleted": 0, "unchanged": 2}]

    full, empty = sorted(read(db.path("s")), key=lambda row: row["id"])
    own = db.own_rows("(SELECT * EXCLUDE (span) FROM s)", "id = 1")[0]
    if isinstance(full["map"][0], dict):  # Polars has no map type.
        full["map"] = [tuple(entry.values()) for entry in full["map"]]
    assert full["span"] == {"months": 1, "days": 2, "nanoseconds": 3 * 10**9}
    for name, (value, _, outside) in TYPES.items():
        assert (own[name], full[name], empty[name]) == (value, value if outside is SAME else outside, None), name


def test_a_uuid_column_is_text(db, read):
    key = "123e4567-e89b-12d3-a456-426614174000"
    duckdb.sql(f"SELECT '{key}'::UUID AS id").write_parquet(str(db.folder / "ids.parquet"))
    db.sql("CREATE TABLE t AS FROM 'ids.parquet'")
    assert read(db.path("t")) == [{"id": key}]


def test_other_engines_cannot_write_or_take_a_view_for_an_empty_table(db):
    db.sql("CREATE TABLE t AS SELECT 1 AS id; CREATE VIEW v AS FROM t")
    with pytest.raises(Exception, match="(?i)hindsql|unsupported"):
        write_deltalake(db.path("t"), pa.table({"id": [2]}), mode="append")
    with pytest.raises(Exception, match="(?i)hindsql|unsupported"):
        by_deltalake(db.path("v"))
    assert db.sql("FROM v") == [{"id": 1}]


def orders(db):
    """Of 10,000 keys, 2,000 are updated, 500 are deleted by marker, and 100 get a late row."""
    db.sql("""CREATE TABLE t (id UInt64, status String, at DateTime, del UInt8)
            ENGINE = ReplacingMergeTree(at, del) ORDER BY id;
        INSERT INTO t SELECT number, 'new', '2026-08-01', 0 FROM numbers(10000);
        INSERT INTO t SELECT number * 5, 'paid', '2026-08-02', 0 FROM numbers(2000);
        INSERT INTO t SELECT number * 20 + 1, 'gone', '2026-08-02', 1 FROM numbers(500);
        INSERT INTO t SELECT number, 'late', '2026-07-01', 0 FROM numbers(100)""")


def test_a_replacing_table_shows_no_superseded_row_and_no_tombstone(db, read):
    orders(db)
    assert db.sql("SELECT count() AS n FROM t SETTINGS final = 0") == [{"n": 12500}]
    assert_agree(db, read, "t", 9500)
    assert_agree(db, read, "t", 0, "status IN ('gone', 'late') OR del = 1")
    assert_agree(db, read, "t", 1, "id = 5")
    db.sql(";".join(f"INSERT INTO t VALUES ({n}, 'sent', '2026-08-03', 0)" for n in range(20)))
    assert any(commit["operation"] == "OPTIMIZE" for commit in db.actions("t", "commitInfo"))
    assert_agree(db, read, "t", 9501)
    db.sql("OPTIMIZE TABLE t FINAL")
    assert_agree(db, read, "t", 9501)


def test_files_that_join_a_run_without_being_rewritten(db, read):
    db.sql("""SET threads = 1; CREATE TABLE t (id UInt64) ENGINE = ReplacingMergeTree ORDER BY id;
        INSERT INTO t FROM numbers(70000); INSERT INTO t FROM numbers(70000, 70000); OPTIMIZE TABLE t FINAL""")
    assert len(db.actions("t", "add")) == 4
    assert not db.actions("t", "remove")
    assert_agree(db, read, "t", 140000)


def test_alter_merge_restore_clone_and_rename(db, read):
    orders(db)
    db.sql("ALTER TABLE t ADD COLUMN region String DEFAULT 'eu' FIRST, RENAME COLUMN status TO state")
    assert_agree(db, read, "t", 2000, "region = 'eu' AND state = 'paid'")
    db.sql("""ALTER TABLE t ADD COLUMN note Nullable(String) AFTER id; MERGE INTO t USING numbers(10) ON id = number
        WHEN MATCHED AND id < 3 THEN DELETE WHEN MATCHED THEN UPDATE SET note = 'seen'""")
    assert_agree(db, read, "t", 9498)
    db.sql("RESTORE TABLE t TO VERSION AS OF 2")
    assert_agree(db, read, "t", 10000)
    db.sql("RESTORE TABLE t TO VERSION AS OF 3; CREATE TABLE c CLONE t; VACUUM t RETAIN 0 HOURS")
    assert_agree(db, read, "t", 9500)
    db.sql("DROP TABLE t; RENAME TABLE c TO d")
    assert_agree(db, read, "d", 9500)
