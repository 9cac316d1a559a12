"""The jobs of breadth.py. A scenario makes its inputs, and then yields jobs to run in order on one database."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import duckdb

from common import relation


@dataclass
class Job:
    """`sql` is for every engine that `peers` has nothing else for. A job with no name only sets up.

    One with a `check` writes, and runs once; that query's answers are compared. Any other only reads.
    """

    name: str
    sql: list[str]
    check: str | None = None
    peers: dict[str, list[str]] = field(default_factory=dict)
    reads_files: bool = False
    reopens: bool = False


@dataclass
class Inputs:
    folder: Path
    rows: int
    seed: int

    def file(self, name: str, query: str, options: str = "") -> str:
        """The quoted path of a file of `query`'s rows, which is written unless it is there."""
        path = self.folder / name
        if not path.exists():
            duckdb.sql(f"COPY ({query}) TO '{path}' {options}")
        return f"'{path}'"

    def events(self, day: int = 0, changed: str = "false", numbers: str = "") -> str:
        """The rows on `day`. Those whose number `i` and hash `h` meet `changed` are of that day, the rest of day 0."""
        return f"""SELECT i AS id, CAST(h % {self.rows // 20} AS BIGINT) AS account,
            ['DE', 'US', 'US', 'US', 'FR', 'BR', 'IN', 'JP'][CAST(1 + h // 3 % 8 AS INT)] AS country,
            'https://shop.example.com/catalog/department-' || h % 40 || '/items/' || md5(CAST(i AS TEXT)) AS url,
            'note ' || h // 5 % 100000 || ' of ' || v AS note, CAST(1 + h // 7 % 9 + v AS INT) AS quantity,
            CAST((h // 11 % 500000 + v) * 0.01 AS DECIMAL(12, 2)) AS price,
            TIMESTAMP '2026-01-01' + to_days(v) + to_seconds(CAST(h % 86400 AS INT)) AS updated_at
            FROM (SELECT *, CASE WHEN {changed} THEN {day} ELSE 0 END AS v
                  FROM (SELECT i, CAST(hash(i + {self.seed} * 104729) >> 2 AS BIGINT) AS h
                        FROM ({numbers or f"FROM range({self.rows})"}) t(i)))"""

    def base(self) -> str:
        return self.file("base.parquet", self.events())

    def batch(self, name: str, numbers: str, day: int = 1) -> str:
        return self.file(f"{name}.parquet", self.events(day, "true", numbers))

    def scattered(self, day: int = 1) -> str:
        """A hundredth as many rows, of which one in eleven is new."""
        keys = f"SELECT DISTINCT hash(range, {day}) % {self.rows * 11 // 10} FROM range({self.rows // 100})"
        return self.batch(f"scattered{day}", f"SELECT CAST(k AS BIGINT) FROM ({keys}) t(k)", day)

    def small_files(self, day: int = 0, changed: str = "false") -> str:
        query = f"SELECT *, id * 1000 // {self.rows} AS part FROM ({self.events(day, changed)})"
        folder = self.file(f"small{day}", query, "(FORMAT parquet, PARTITION_BY part)")
        return f"(SELECT * EXCLUDE (part) FROM {folder[:-1]}/*/*.parquet')"


Scenario = Callable[[Inputs], Iterator[Job]]
COLUMNS = ["account", "country", "url", "note", "quantity", "price", "updated_at"]
TOTALS = "count(*), sum(quantity), CAST(sum(price) * 100 AS BIGINT)"
ONE_PERCENT = "h // 13 % 100 = 0"
NESTED = """SELECT id, quantity, price, updated_at, {{'country': country, 'account': account, 'note': note}} AS buyer,
    [quantity, quantity + 1, account % 7] AS sizes, [{{'name': country, 'value': price}}] AS labels FROM ({})"""


def snapshot_jobs(days: list[str], key: list[str], checked: list[str] | None = None) -> Iterator[Job]:
    """Beside the SQL that an expert would write for DuckDB: one join, and an update by row id."""
    check = f"SELECT {TOTALS}, count(dbt_valid_to) FROM history"
    strategy = f"'check', check_cols = {checked}" if checked else "'timestamp', updated_at = 'updated_at'"
    options = f"unique_key = {key}, strategy = {strategy}, hard_deletes = 'invalidate'"
    for day, source in enumerate(days):
        now = f"TIMESTAMP '2026-02-0{day + 1}'"
        at = now if checked else "updated_at"
        versions = f"""SELECT *, md5(concat_ws('|', {", ".join(key)}, {at})) AS dbt_scd_id, {at} AS dbt_updated_at,
            {at} AS dbt_valid_from, CAST(NULL AS TIMESTAMP) AS dbt_valid_to FROM {source}"""
        refresh = f"REFRESH SNAPSHOT history AT {now} FROM (FROM {source})"
        if day == 0:
            create = f"CREATE SNAPSHOT history WITH ({options}) AS FROM {source} WITH NO DATA"
            yield Job("first load", [create, refresh], check, {"duckdb": [f"CREATE TABLE history AS {versions}"]})
            continue
        differs = " OR ".join(f"s.{c} IS DISTINCT FROM h.{c}" for c in checked or []) or "s.updated_at > dbt_valid_from"
        by_hand = f"""BEGIN; CREATE OR REPLACE TEMP TABLE delta AS
            SELECT {", ".join(f"s.{part}" for part in key)}, old_row, coalesce({"" if checked else "s.updated_at,"} {now}) AS closed_at
            FROM {source} s FULL JOIN (SELECT *, rowid AS old_row FROM history WHERE dbt_valid_to IS NULL) h
            ON {" AND ".join(f"s.{part} = h.{part}" for part in key)}
            WHERE s.{key[0]} IS NULL OR old_row IS NULL OR {differs};
            UPDATE history SET dbt_valid_to = closed_at FROM delta WHERE history.rowid = old_row;
            INSERT INTO history {versions} SEMI JOIN delta USING ({", ".join(key)}); COMMIT"""
        yield Job("refresh", [refresh], check, {"duckdb": [by_hand]})


def changed_snapshot(name: str, changed: str, key: list[str], inputs: Inputs) -> Iterator[Job]:
    later = inputs.file(f"{name}.parquet", inputs.events(1, changed.format(rows=inputs.rows)))
    return snapshot_jobs([inputs.base(), later], key)


def nested_snapshot(inputs: Inputs) -> Iterator[Job]:
    days = [inputs.file(f"nested{day}.parquet", NESTED.format(inputs.events(day, ONE_PERCENT))) for day in range(2)]
    return snapshot_jobs(days, ["id"], ["buyer", "sizes", "labels"])


def csv_snapshot(inputs: Inputs) -> Iterator[Job]:
    files = [inputs.file(f"day{day}.csv", inputs.events(day, ONE_PERCENT)) for day in range(2)]
    return snapshot_jobs([f"(SELECT * REPLACE (price::DECIMAL(12, 2) AS price) FROM {file})" for file in files], ["id"])


def small_files_snapshot(inputs: Inputs) -> Iterator[Job]:
    return snapshot_jobs([inputs.small_files(day, ONE_PERCENT) for day in range(2)], ["id"])


def accounts(inputs: Inputs) -> str:
    query = f"SELECT range AS account, 'Account ' || range AS name, range % 5 AS tier FROM range({inputs.rows // 20})"
    return inputs.file("accounts.parquet", query)


def joined_snapshot(inputs: Inputs) -> Iterator[Job]:
    days = [inputs.base(), inputs.file("usual.parquet", inputs.events(1, ONE_PERCENT))]
    return snapshot_jobs([f"(FROM {day} JOIN {accounts(inputs)} USING (account))" for day in days], ["id"])


def replacing_jobs(key: str, base: str, batches: dict[str, list[str]], others: str = "") -> Iterator[Job]:
    columns = others or "account Int64, country String, url String, note String"
    usual = "id Int64, quantity Int32, price Decimal(12, 2), updated_at DateTime"
    create = f"CREATE TABLE t ({usual}, {columns}) ENGINE = ReplacingMergeTree(updated_at) ORDER BY {key}"
    yield Job("", [create])
    for name, files in {"load": [base], **batches}.items():
        ours = [f"INSERT INTO t BY NAME FROM {file}" for file in files]
        names = ", ".join(relation(duckdb.sql(f"FROM {files[0]}")).columns)
        theirs = [f"INSERT INTO t ({names}) SELECT {names} FROM file({file})" for file in files]
        yield Job(name, ours, f"SELECT {TOTALS} FROM t", {"clickhouse": theirs})
    yield Job("sum", [f"SELECT {TOTALS} FROM t WHERE quantity > 3"])


def long_key_replacing(inputs: Inputs) -> Iterator[Job]:
    return replacing_jobs("url", inputs.base(), {"10 batches": [inputs.scattered(day) for day in range(1, 11)]})


def patterned_replacing(inputs: Inputs) -> Iterator[Job]:
    rows, size = inputs.rows, inputs.rows // 100
    hot = f"SELECT CAST({rows} * pow(hash(range, {{}}) % 1000000 / 1e6, 8) AS BIGINT) FROM range({size})"
    recent = f"FROM range({rows - size // 2} + {{0}} * {size // 2}, {rows + size // 2} + {{0}} * {size // 2})"
    batches = {
        "10 skewed batches": [inputs.batch(f"hot{day}", hot.format(day), day) for day in range(1, 11)],
        "10 clustered batches": [inputs.batch(f"recent{n}", recent.format(n), 11 + n) for n in range(10)],
        "every row again": [inputs.batch("again", f"FROM range({rows})", 30)],
    }
    return replacing_jobs("id", inputs.base(), batches)


def csv_replacing(inputs: Inputs) -> Iterator[Job]:
    batches = [inputs.file(f"scattered{day}.csv", f"FROM {inputs.scattered(day)}") for day in range(1, 11)]
    return replacing_jobs("id", inputs.file("day0.csv", inputs.events()), {"10 batches": batches})


def nested_replacing(inputs: Inputs) -> Iterator[Job]:
    select = "SELECT id, quantity, price, updated_at, [country, note] AS tags, [account, quantity] AS sizes FROM {}"
    sources = [inputs.base(), *(inputs.scattered(day) for day in range(1, 11))]
    base, *batches = (inputs.file(f"lists{n}.parquet", select.format(source)) for n, source in enumerate(sources))
    return replacing_jobs("id", base, {"10 batches": batches}, "tags Array(String), sizes Array(Int64)")


def queries(inputs: Inputs, t: str, other: str) -> Iterator[Job]:
    asked = {
        "filtered sum": f"SELECT {TOTALS} FROM {t} WHERE country = 'DE' AND quantity > 4",
        "few groups": f"SELECT country, {TOTALS} FROM {t} GROUP BY country ORDER BY country",
        "many groups": f"SELECT account, {TOTALS} FROM {t} GROUP BY account ORDER BY 3 DESC, account LIMIT 10",
        "by hour": f"SELECT hour(updated_at), {TOTALS} FROM {t} GROUP BY 1 ORDER BY 1",
        "distinct texts": f"SELECT count(DISTINCT note) FROM {t}",
        "text search": f"SELECT count(*) FROM {t} WHERE url LIKE '%/items/ab%'",
        "top rows": f"SELECT id, url, note FROM {t} ORDER BY price DESC, id LIMIT 100",
        "join": f"SELECT tier, {TOTALS} FROM {t} JOIN {other} USING (account) GROUP BY tier ORDER BY tier",
        "latest of each": f"""SELECT {TOTALS} FROM (SELECT quantity, price FROM {t}
            QUALIFY row_number() OVER (PARTITION BY account ORDER BY updated_at DESC, id) = 1)""",
        "running sum": f"""SELECT max(s), sum(s) FROM
            (SELECT sum(quantity) OVER (PARTITION BY account ORDER BY id) AS s FROM {t})""",
        "median": f"SELECT country, CAST(median(account) AS BIGINT) FROM {t} GROUP BY country ORDER BY country",
    }
    for name, sql in asked.items():
        yield Job(name, [sql], reads_files=t != "t")
    lookups = [f"SELECT url, quantity FROM {t} WHERE id = {n * 7919 % inputs.rows}" for n in range(20)]
    yield Job("20 lookups", lookups, reads_files=t != "t")


def plain_table(inputs: Inputs) -> Iterator[Job]:
    check, batch = f"SELECT {TOTALS} FROM t", inputs.scattered()
    yield Job("create", [f"CREATE TABLE t AS FROM {inputs.base()}"], check)
    yield Job("", [f"CREATE TABLE accounts AS FROM {accounts(inputs)}"])
    yield from queries(inputs, "t", "accounts")
    yield Job("fetch a tenth", [f"SELECT id, url, quantity, price FROM t WHERE id < {inputs.rows // 10}"])
    assignments = ", ".join(f"{name} = s.{name}" for name in COLUMNS)
    changes = {
        "merge": f"""MERGE INTO t USING {batch} s ON t.id = s.id
            WHEN MATCHED THEN UPDATE SET {assignments} WHEN NOT MATCHED THEN INSERT""",
        "update": "UPDATE t SET quantity = quantity + 1 WHERE id % 100 = 7",
        "delete": "DELETE FROM t WHERE account % 100 = 7",
        "append": f"INSERT INTO t FROM {batch}",
        "add a column": "ALTER TABLE t ADD COLUMN extra INT",
        "add one with a default": "ALTER TABLE t ADD COLUMN rank INT DEFAULT 1",
    }
    for name, sql in changes.items():
        yield Job(name, [sql], check)
    key = "CREATE TABLE keyed (id BIGINT PRIMARY KEY, quantity INT, price DECIMAL(12, 2))"
    yield Job(
        "load with a key",
        [key, f"INSERT INTO keyed SELECT id, quantity, price FROM {inputs.base()}"],
        f"SELECT {TOTALS} FROM keyed",
    )


def parquet_files(inputs: Inputs) -> Iterator[Job]:
    yield from queries(inputs, inputs.base(), accounts(inputs))
    yield Job("1,000 files", [f"SELECT {TOTALS} FROM {inputs.small_files()} WHERE country = 'DE'"], reads_files=True)
    nested = inputs.file("nested0.parquet", NESTED.format(inputs.events()))
    yield Job("struct field", [f"SELECT sum(buyer.account) FROM {nested} WHERE buyer.country = 'DE'"], reads_files=True)
    yield Job("unnest", [f"SELECT sum(size) FROM (SELECT unnest(sizes) AS size FROM {nested})"], reads_files=True)


def text_files(inputs: Inputs) -> Iterator[Job]:
    total = "SELECT country, count(*), sum(quantity), max(url) FROM {} GROUP BY country ORDER BY country"
    for kind in ["csv", "json"]:
        yield Job(f"read {kind}", [total.format(inputs.file(f"day0.{kind}", inputs.events()))], reads_files=True)
    for kind in ["csv", "json", "parquet"]:
        copy = f"'{inputs.folder}/copy.{kind}'"
        yield Job(f"write {kind}", [f"COPY (FROM {inputs.base()}) TO {copy}"], total.format(copy))
    copy = f"'{inputs.folder}/copy.parquet'"
    yield Job(
        "write sorted",
        [f"COPY (FROM {inputs.base()} ORDER BY account, id) TO {copy}"],
        f"SELECT id FROM {copy} LIMIT 1",
    )


def many_commits(inputs: Inputs) -> Iterator[Job]:
    yield Job("", [f"CREATE TABLE t AS SELECT id, quantity, price FROM {inputs.base()}"])
    inserts = [f"INSERT INTO t VALUES ({-n}, {n % 9}, {n}.25)" for n in range(1000)]
    yield Job("1,000 inserts", inserts, f"SELECT {TOTALS} FROM t")
    yield Job("open and sum", [f"SELECT {TOTALS} FROM t"], reopens=True)


def many_tables(inputs: Inputs) -> Iterator[Job]:
    count = min(5000, inputs.rows // 100)
    creates = [f"CREATE TABLE t{n} AS SELECT {n} AS id, 'name' AS name" for n in range(count)]
    listing = "SELECT count(*) FROM information_schema.columns WHERE table_schema = 'main'"
    yield Job("create", creates, listing)
    yield Job("open and read one", ["SELECT id FROM t77"], reopens=True)
    yield Job("open and list columns", [listing], reopens=True)
    yield Job("list again", [listing])


SKEWED = "hash(i, 5) % 1000000 / 1e6 < 0.001 * pow({rows} / (i + 1), 0.9)"
# Each has its peer. DuckDB's MERGE is thirty times slower than ClickHouse at a replacing table's batches.
SCENARIOS: dict[str, tuple[str, Scenario]] = {
    "snapshot, long text key": ("duckdb", partial(changed_snapshot, "usual", ONE_PERCENT, ["url"])),
    "snapshot, two-part key": ("duckdb", partial(changed_snapshot, "usual", ONE_PERCENT, ["country", "id"])),
    "snapshot, skewed": ("duckdb", partial(changed_snapshot, "skewed", SKEWED, ["id"])),
    "snapshot, clustered": ("duckdb", partial(changed_snapshot, "clustered", "i >= {rows} * 0.99", ["id"])),
    "snapshot, all changed": ("duckdb", partial(changed_snapshot, "all", "true", ["id"])),
    "snapshot, nested": ("duckdb", nested_snapshot),
    "snapshot, CSV": ("duckdb", csv_snapshot),
    "snapshot, 1,000 files": ("duckdb", small_files_snapshot),
    "snapshot, a join": ("duckdb", joined_snapshot),
    "replacing, long text key": ("clickhouse", long_key_replacing),
    "replacing, patterns": ("clickhouse", patterned_replacing),
    "replacing, CSV": ("clickhouse", csv_replacing),
    "replacing, lists": ("clickhouse", nested_replacing),
    "table": ("duckdb", plain_table),
    "Parquet": ("duckdb", parquet_files),
    "files": ("duckdb", text_files),
    "commits": ("duckdb", many_commits),
    "many tables": ("duckdb", many_tables),
}
