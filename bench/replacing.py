"""Change data capture into a replacing table, side by side.

A base of 20M orders, then 60 batches of 100,000 updates to random keys, one durable commit each.
Every query is repeated with different constants; the figure is the time for one.
The peers are timed inside this process, warm. hindsql is timed as a whole process, start included.
ClickHouse keeps its default of not calling fsync. Every engine must give the same answers.
"""

import hashlib
import shutil
import statistics
import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

import duckdb

from common import arguments, fresh, hindsql, megabytes, relation, report, timed


@dataclass(frozen=True)
class Shape:
    """A table's key and extra columns: each a name, a ClickHouse type, and DuckDB's SQL for order `k`."""

    key: list[tuple[str, str, str]]
    lookup: Callable[[int], str]
    extras: tuple[tuple[str, str, str], ...] = ()

    def ddl(self) -> str:
        usual = ["status String", "amount Decimal(12,2)", "updated_at DateTime"]
        key, extras = ([f"{name} {kind}" for name, kind, _ in columns] for columns in (self.key, self.extras))
        return f"""CREATE TABLE orders ({", ".join(key + usual + extras)})
            ENGINE = ReplacingMergeTree(updated_at) ORDER BY ({", ".join(name for name, _, _ in self.key)})"""


WIDE = [
    ("Int32", "CAST({} % 100000 AS INT)"),
    ("String", "'code ' || {} % 40"),
    ("Float64", "{} % 1000000 / 7"),
    ("Date", "DATE '2020-01-01' + CAST({} % 2000 AS INT)"),
]
SERIAL = [("id", "UInt64", "CAST(k AS UBIGINT)")]
SHAPES = {
    "serial": Shape(SERIAL, "id = {}".format),
    "sparse": Shape(
        [("id", "UInt64", "CAST(k * 16 + k * k % 13 AS UBIGINT)")], lambda k: f"id = {k * 16 + k * k % 13}"
    ),
    "uuid": Shape(
        [("id", "UUID", "CAST(CAST(md5(CAST(k AS TEXT)) AS UUID) AS TEXT)")],
        lambda k: f"id = '{uuid.UUID(hashlib.md5(str(k).encode()).hexdigest())}'",
    ),
    "composite": Shape(
        [("shop", "String", "'shop ' || k % 500"), *SERIAL], lambda k: f"shop = 'shop {k % 500}' AND id = {k}"
    ),
    "wide": Shape(
        SERIAL,
        "id = {}".format,
        tuple((f"extra{n}", WIDE[n % 4][0], WIDE[n % 4][1].format(f"hash(k * 100 + {n})")) for n in range(46)),
    ),
}
CENTS = "CAST(sum(amount) * 100 AS BIGINT)"


def queries(shape: Shape) -> dict[str, list[str]]:
    top = "SELECT amount FROM orders WHERE amount > {n} ORDER BY amount DESC, id LIMIT 10"
    scans = {
        "count": "SELECT count(*) + {n} FROM orders",
        "filtered sum": f"SELECT {CENTS} FROM orders WHERE status = 'paid' AND amount > {{n}}",
        "group by": f"SELECT {CENTS} FROM orders WHERE amount > {{n}} GROUP BY status ORDER BY 1 LIMIT 1",
        "top 10": f"SELECT {CENTS} FROM ({top}) t",
    }
    if shape.key == SERIAL:
        scans["top 10"] = (
            "SELECT sum(id) FROM (SELECT id FROM orders WHERE id > {n} ORDER BY amount DESC, id LIMIT 10) t"
        )
    lookups = [f"SELECT {CENTS} FROM orders WHERE {shape.lookup(n * 1009 + 5)}" for n in range(200)]
    return {job: [sql.format(n=n) for n in range(10)] for job, sql in scans.items()} | {"point lookup": lookups}


def make_batches(work: Path, name: str, rows: int, batches: int, size: int, seed: int) -> list[Path]:
    """The base, and then each batch."""
    shape = SHAPES[name]
    key, extras = ("".join(f"{sql} AS {name}, " for name, _, sql in columns) for columns in (shape.key, shape.extras))
    files = [work / f"{name}-{rows}-{size if batch else 0}-{seed}-{batch}.parquet" for batch in range(batches + 1)]
    for batch, file in enumerate(files):
        keys = f"SELECT DISTINCT hash(hash(i, {seed}), {batch}) % {rows} FROM range({size}) t(i)"
        if not file.exists():
            orders = duckdb.sql(f"""SELECT {key}
                ['paid', 'paid', 'paid', 'new', 'refunded'][CAST(1 + hash(hash(k), {batch}) % 5 AS INT)] AS status,
                CAST(hash(hash(k, {seed}), {batch + 1000}) % 200000 * 0.01 AS DECIMAL(12, 2)) AS amount,
                TIMESTAMP '2026-08-01' + to_seconds({batch} * 3600 + CAST(hash(k) % 3600 AS INT)) AS updated_at, {extras}
                FROM ({keys if batch else f"FROM range({rows})"}) t(k)""")
            relation(orders).write_parquet(str(file))
    return files


def quoted(file: Path) -> str:
    return "'" + str(file).replace("'", "''") + "'"


class Engine(Protocol):
    def insert(self, files: list[Path]) -> None: ...
    def ask(self, queries: list[str]) -> int: ...
    def close(self) -> None: ...


class ClickHouse:
    def __init__(self, folder: Path, shape: Shape, _binary: str) -> None:
        from chdb.session import Session  # type: ignore[import-not-found, unused-ignore]

        self.db = Session(str(folder))
        self.db.query(shape.ddl())
        self.db.query("SET final = 1")

    def insert(self, files: list[Path]) -> None:
        for file in files:
            self.db.query(f"INSERT INTO orders SELECT * FROM file({quoted(file)})")

    def ask(self, queries: list[str]) -> int:
        return [int(str(self.db.query(query, "CSV")).strip().strip('"')) for query in queries][-1]

    def close(self) -> None:
        self.db.close()


class DuckDb:
    """MERGE into DuckDB's own storage, so that its reads pay nothing for duplicates."""

    def __init__(self, folder: Path, shape: Shape, _binary: str) -> None:
        self.db = duckdb.connect(folder / "db.duckdb")
        self.on = " AND ".join(f"orders.{name} = s.{name}" for name, _, _ in shape.key)
        changed = ["status", "amount", "updated_at", *(name for name, _, _ in shape.extras)]
        self.assignments = ", ".join(f"{name} = s.{name}" for name in changed)

    def insert(self, files: list[Path]) -> None:
        for file in files:
            if not self.db.sql("SHOW TABLES").fetchall():
                self.db.sql(f"CREATE TABLE orders AS FROM {quoted(file)}")
                continue
            self.db.sql(f"""MERGE INTO orders USING {quoted(file)} s ON {self.on}
                WHEN MATCHED AND s.updated_at >= orders.updated_at THEN UPDATE SET {self.assignments}
                WHEN NOT MATCHED THEN INSERT""")
        self.db.sql("CHECKPOINT")

    def ask(self, queries: list[str]) -> int:
        return [int(self.db.execute(query).fetchall()[0][0]) for query in queries][-1]

    def close(self) -> None:
        self.db.close()


class HindSql:
    def __init__(self, folder: Path, shape: Shape, binary: str) -> None:
        self.run = partial(hindsql, binary, folder)
        self.run(shape.ddl())

    def insert(self, files: list[Path]) -> None:
        self.run(";".join(f"INSERT INTO orders SELECT * FROM {quoted(file)}" for file in files))

    def ask(self, queries: list[str]) -> int:
        return int(self.run(";".join(queries)))

    def close(self) -> None:
        stored = self.run("SELECT count(), round(100 * sum(dead_rows) / sum(rows), 1) FROM system.parts")
        print("hindsql has {} parts, of whose rows {}% are dead".format(*stored.split(",")))


ENGINES: dict[str, Callable[[Path, Shape, str], Engine]] = {
    "clickhouse": ClickHouse,
    "duckdb": DuckDb,
    "hindsql": HindSql,
}


class Results:
    """Each job's time and answer, by engine."""

    def __init__(self) -> None:
        self.seconds: dict[str, dict[str, float]] = {}
        self.answers: dict[str, dict[str, int]] = {}

    def note(self, job: str, engine: str, seconds: float) -> None:
        self.seconds.setdefault(job, {})[engine] = seconds

    def ask(self, job: str, name: str, engine: Engine, queries: list[str], runs: int) -> None:
        self.answers.setdefault(job, {})[name] = engine.ask(queries)
        self.note(job, name, statistics.median(timed(partial(engine.ask, queries)) for _ in range(runs)) / len(queries))

    def report(self) -> None:
        for job, by_engine in self.answers.items():
            if len(set(by_engine.values())) > 1:
                sys.exit(f"the answers to '{job}' differ: {by_engine}")
        for job, seconds in self.seconds.items():
            report(job, seconds)


def main() -> None:
    parser = arguments(__doc__, rows=20_000_000)
    parser.add_argument("--shape", choices=SHAPES, default="serial")
    parser.add_argument("--batches", type=int, default=60)
    parser.add_argument("--batch-rows", type=int, default=100_000)
    parser.add_argument("--peers", default="clickhouse", help="any of clickhouse,duckdb")
    args = parser.parse_args()
    work, shape = args.work.resolve(), SHAPES[args.shape]
    work.mkdir(parents=True, exist_ok=True)
    files = make_batches(work, args.shape, args.rows, args.batches, args.batch_rows, args.seed)

    results, sizes = Results(), {}
    for name in args.peers.split(",") + (["hindsql"] if args.hindsql else []):
        folder = fresh(work / name)
        engine = ENGINES[name](folder, shape, args.hindsql)
        results.note("base load", name, timed(partial(engine.insert, files[:1])))
        results.note("all batches", name, timed(partial(engine.insert, files[1:])))
        for job, asked in queries(shape).items():
            results.ask(job, name, engine, asked, args.runs)
        engine.close()
        sizes[name] = megabytes(folder)
        shutil.rmtree(folder)
    print(f"MB on disk: {sizes}")
    results.report()


if __name__ == "__main__":
    main()
