"""A change log into a large history, and then questions about time, beside DuckDB.

Each batch of events has scattered keys: 85% updates, 10% late ones that land inside a key's history,
3% new keys and 2% deletes. DuckDB writes to its own storage, and reads the same rows from Parquet.
It is timed inside this process, and hindsql as a whole process. Both must give the same answers.
"""

import statistics
import sys
from functools import partial
from pathlib import Path

import duckdb

from common import arguments, fresh, hindsql, report, timed
from snapshot import SUMMARY, make_extract, versions

COLUMNS = "id, full_name, email, status, plan, address, balance, updated_at"
AS_OF = "TIMESTAMP '2026-02-02 12:00:00'"
VALID = "{time} >= h.dbt_valid_from AND (h.dbt_valid_to IS NULL OR {time} < h.dbt_valid_to)"
BY_PLAN = "SELECT max(n), CAST(sum(s) * 100 AS BIGINT) FROM (SELECT count(*) AS n, sum({}) AS s FROM {} GROUP BY plan)"


def key_of(number: str, key: str, seed: int) -> str:
    return number if key == "int" else f"CAST(CAST(md5({number} || '-{seed}') AS UUID) AS VARCHAR)"


def make_events(path: Path, rows: int, count: int, batch: int, key: str, seed: int) -> None:
    """A key has deletes or other events, never both, so that no delete has to be remembered."""
    duckdb.sql(f"""COPY (
        SELECT {key_of("i", key, seed)} AS id, 'Name ' || h % 5000 || ' Family' || h // 7 % 90000 AS full_name,
            'user' || i || '.{batch}@example' || h % 50 || '.com' AS email, 'active' AS status,
            ['free', 'pro', 'team', 'enterprise'][CAST(1 + h // 11 % 4 AS INT)] AS plan,
            h // 13 % 9999 || ' Street ' || h // 17 % 3000 || ', City ' || h % 700 AS address,
            CAST(h // 19 % 1000000 * 0.01 AS DECIMAL(12, 2)) AS balance,
            TIMESTAMP '2026-02-01' + to_days(CASE WHEN kind < 10 AND i % 50 > 0 THEN {batch} - 3 ELSE {batch} END)
                + to_microseconds(n * (80000000000 // {count}) + {batch}) AS updated_at,
            CASE WHEN i % 50 = 0 AND i < {rows} THEN 'D' ELSE 'U' END AS op
        FROM (SELECT *, CASE WHEN kind >= 97 THEN {rows + batch * count} + n ELSE h // 100 % {rows} END AS i
              FROM (SELECT n, CAST(hash(hash(n, {seed}), {batch}) >> 2 AS BIGINT) AS h, h % 100 AS kind
                    FROM range({count}) t(n)))
        ORDER BY n) TO '{path}'""")


def duckdb_events(file: Path, events: Path) -> None:
    """Reads only the keys and times of the history, and updates by row id."""
    with duckdb.connect(file) as db:
        db.sql(f"""BEGIN;
            CREATE TEMP TABLE events AS FROM '{events}';
            CREATE TEMP TABLE points AS
            WITH old AS (
                SELECT h.rowid AS old_row, id, dbt_valid_from AS starts, dbt_valid_to AS ends FROM history h
                JOIN (SELECT id, min(updated_at) AS first FROM events GROUP BY id) USING (id)
                WHERE dbt_valid_to IS NULL OR dbt_valid_to >= first)
            SELECT *, lead(starts) OVER (PARTITION BY id ORDER BY starts) AS next FROM (
                SELECT id, starts, max(old_row) AS old_row, max(ends) AS ends, max(event) AS event FROM (
                    FROM old UNION ALL BY NAME SELECT id, ends AS starts FROM old WHERE ends IS NOT NULL
                    UNION ALL BY NAME SELECT id, updated_at AS starts, if(op = 'D', NULL, rowid) AS event FROM events)
                GROUP BY ALL);
            UPDATE history SET dbt_valid_to = next FROM points
            WHERE history.rowid = old_row AND next IS DISTINCT FROM ends;
            INSERT INTO history
            SELECT e.* EXCLUDE (op), md5(e.id || '|' || starts), starts, starts, next
            FROM events e JOIN points ON e.rowid = event WHERE old_row IS NULL;
            COMMIT""")


def questions(facts: Path) -> dict[str, tuple[str, list[str]]]:
    """For each, our query and DuckDB's, of which the fastest counts."""
    joined = f"'{facts}' f {{}} JOIN history h ON f.id = h.id AND"
    by_range = BY_PLAN.format("amount", f"{joined.format('')} {VALID.format(time='f.sold_at')}")
    by_asof = BY_PLAN.format(
        "amount",
        f"{joined.format('ASOF')} f.sold_at >= h.dbt_valid_from"
        " WHERE h.dbt_valid_to IS NULL OR f.sold_at < h.dbt_valid_to",
    )
    return {
        "as-of read": (
            BY_PLAN.format("balance", f"history FOR SYSTEM_TIME AS OF {AS_OF}"),
            [BY_PLAN.format("balance", f"history h WHERE {VALID.format(time=AS_OF)}")],
        ),
        "facts by range": (by_range, [by_range, by_asof]),
        "facts by ASOF JOIN": (by_asof, [by_range, by_asof]),
    }


def main() -> None:
    parser = arguments(__doc__, rows=10_000_000)
    parser.add_argument("--key", choices=["int", "uuid"], default="int", help="uuid is also shuffled")
    parser.add_argument("--events", type=int, default=100_000, help="in each batch")
    parser.add_argument("--batches", type=int, default=7)
    args = parser.parse_args()
    work, stem = args.work.resolve(), f"{args.key}-{args.rows}-{args.seed}"
    work.mkdir(parents=True, exist_ok=True)
    extract, facts = work / f"{stem}-day0.parquet", work / f"{stem}-facts.parquet"
    batches = [work / f"{stem}-events{args.events}-{batch}.parquet" for batch in range(args.batches)]
    if not extract.exists():
        make_extract(extract, args.rows, 0, args.key, args.seed)
    for batch, events in enumerate(batches):
        make_events(events, args.rows, args.events, batch, args.key, args.seed)
    if not facts.exists():
        duckdb.sql(f"""COPY (SELECT {key_of(f"CAST(hash(n, 1) % {args.rows} AS BIGINT)", args.key, args.seed)} AS id,
            TIMESTAMP '2026-01-25' + to_seconds(n * 14 * 86400 // {2 * args.rows}) AS sold_at,
            CAST(hash(n, 2) % 10000 * 0.01 AS DECIMAL(10, 2)) AS amount FROM range({2 * args.rows}) t(n)) TO '{facts}'""")

    file, ours = fresh(work / "duckdb") / "db.duckdb", partial(hindsql, args.hindsql, fresh(work / "hindsql"))
    with duckdb.connect(file) as db:
        db.sql(f"CREATE TABLE history AS {versions(repr(str(extract)), 'timestamp', 0)}")
    ours(f"""CREATE SNAPSHOT history WITH (unique_key = 'id', strategy = 'timestamp', updated_at = 'updated_at',
        hard_deletes = 'invalidate') AS SELECT {COLUMNS} FROM '{extract}'""")
    seconds: dict[str, list[float]] = {"duckdb": [], "hindsql": []}
    for events in batches:
        refresh = f"REFRESH SNAPSHOT history FROM CHANGES (FROM '{events}') DELETE WHEN op = 'D'"
        seconds["duckdb"].append(timed(partial(duckdb_events, file, events)))
        seconds["hindsql"].append(timed(partial(ours, refresh)))
    report(f"{args.events} events, {args.key}", {name: statistics.median(all) for name, all in seconds.items()})

    with duckdb.connect(file) as db:
        if ",".join(map(str, db.sql(SUMMARY).fetchall()[0])) != ours(SUMMARY):
            sys.exit("the histories differ")
        db.sql(f"COPY history TO '{work / 'duckdb/history.parquet'}'")

    def theirs(sql: str) -> str:
        with duckdb.connect() as db:
            db.read_parquet(str(work / "duckdb/history.parquet")).create_view("history")
            return ",".join(map(str, db.sql(sql).fetchall()[0]))

    for name, (query, rivals) in questions(facts).items():
        if ours(query) != theirs(rivals[0]):
            sys.exit(f"the answers differ: {name}")
        runs = range(args.runs)
        fastest = min(statistics.median(timed(partial(theirs, rival)) for _ in runs) for rival in rivals)
        own = statistics.median(timed(partial(ours, query)) for _ in runs)
        report(f"{name}, {args.key}", {"duckdb": fastest, "hindsql": own})


if __name__ == "__main__":
    main()
