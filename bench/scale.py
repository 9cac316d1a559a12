"""Ten times the data under one memory limit: how much longer each job takes, and its peak memory.

Every job is a process of its own. The counts that each returns are checked against its input.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import duckdb

from common import arguments, fresh, relation
from replacing import SHAPES, make_batches, quoted
from snapshot import make_extract

# A job's name, its SQL, and the last line that it must print.
Job = tuple[str, str, str]


def snapshot_jobs(work: Path, rows: int, seed: int) -> Iterator[Job]:
    days = [work / f"strided-{rows}-{seed}-day{day}.parquet" for day in range(2)]
    for day, extract in enumerate(days):
        if not extract.exists():
            make_extract(extract, rows, day, "uuid", seed, by_stride=True)
    options = "unique_key = 'id', strategy = 'timestamp', updated_at = 'updated_at', hard_deletes = 'invalidate'"
    yield (
        "first load",
        f"CREATE SNAPSHOT s WITH ({options}) AS FROM {quoted(days[0])}; SELECT count(*) FROM s",
        f"{rows}",
    )
    live = relation(duckdb.sql(f"SELECT count(*) FROM {quoted(days[1])}")).fetchall()[0][0]
    count = "SELECT count(*) FROM s WHERE dbt_valid_to IS NULL"
    yield "refresh", f"REFRESH SNAPSHOT s FROM (FROM {quoted(days[1])}); {count}", f"{live}"


def replacing_jobs(work: Path, rows: int, seed: int) -> Iterator[Job]:
    base, *batches = make_batches(work, "serial", 2 * rows, 20, rows // 100, seed)
    count = "SELECT count(*) FROM orders"
    yield "base load", f"{SHAPES['serial'].ddl()}; INSERT INTO orders FROM {quoted(base)}; {count}", f"{2 * rows}"
    yield "20 batches", "".join(f"INSERT INTO orders FROM {quoted(file)};" for file in batches) + count, f"{2 * rows}"
    yield "OPTIMIZE FINAL", f"OPTIMIZE TABLE orders FINAL; {count}", f"{2 * rows}"


def measured(command: list[str], expected: str) -> tuple[float, float]:
    """The seconds and the peak gigabytes."""
    start = time.perf_counter()
    # Through a small process, since a child's peak counts what its parent held when it was made.
    peak = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    done = subprocess.run([sys.executable, "-S", "-c", peak, *command], capture_output=True, text=True, check=False)
    if done.stdout.splitlines()[-2:-1] != [expected]:
        sys.exit(f"expected {expected}: {done.stdout[-200:]} {done.stderr[:600]}")
    return time.perf_counter() - start, int(done.stdout.splitlines()[-1]) * 1024 / 10**9


def main() -> None:
    kinds: dict[str, Callable[[Path, int, int], Iterator[Job]]] = {
        "snapshot": snapshot_jobs,
        "replacing": replacing_jobs,
    }
    parser = arguments(__doc__, rows=100_000_000)
    parser.add_argument("--memory-limit", default="2GB")
    parser.add_argument("--kinds", default=",".join(kinds))
    args = parser.parse_args()
    work = args.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    duckdb.execute("SET temp_directory = ?", [str(work / "duckdb-spill")])
    for kind in args.kinds.split(","):
        results: dict[str, list[tuple[float, float]]] = {}
        for rows in [args.rows // 10, args.rows]:
            jobs, db = list(kinds[kind](work, rows, args.seed)), fresh(work / "scale")
            command = [args.hindsql, "sql", "--db", str(db), "--format", "csv", "--memory-limit", args.memory_limit]
            for name, sql, expected in jobs:
                os.sync()
                results.setdefault(name, []).append(measured([*command, "-c", sql], expected))
            shutil.rmtree(db)
        for name, ((small, small_peak), (large, large_peak)) in results.items():
            print(
                f"{kind} {name:<16}a tenth {small:.2f}s {small_peak:.2f} GB  all {large:.1f}s {large_peak:.2f} GB"
                f"  {large / small:.1f} times as long",
                flush=True,
            )


if __name__ == "__main__":
    main()
