"""SQL on local files beside DuckDB: TPC-H on Parquet, a 1 GB CSV file, and starting up.

Both engines read the same files, which tpchgen writes, and must give the same answers.
DuckDB is timed inside this process. hindsql is timed as a whole process, its start and printing included.
"""

import argparse
import csv
import math
import re
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import duckdb

from common import report, timed

CSV_SCALE = 1.3
CSV_JOBS = {
    "csv: count": "SELECT count(*) FROM {lineitem}",
    "csv: group by, 4 columns": """SELECT l_returnflag, sum(l_quantity), avg(l_extendedprice) FROM {lineitem}
        WHERE l_shipdate < DATE '1998-01-01' GROUP BY ALL ORDER BY ALL""",
    "csv: all 16 columns": "SELECT max(COLUMNS(*)) FROM {lineitem}",
}


def generate(folder: Path, kind: str, scale: float, *more: str) -> Path:
    if not folder.exists():
        generator, staged = Path(sys.executable).with_name("tpchgen-cli"), folder.with_name("generating")
        subprocess.run([generator, kind, "-s", str(scale), "--output-dir", staged, *more], check=True)
        staged.rename(folder)
    return folder


def on_files(sql: str, folder: Path, ending: str) -> str:
    """`sql` with each `{table}` as the path of its file."""
    quoted = str(folder).replace("'", "''")
    return re.sub(r"\{(\w+)\}", lambda table: f"'{quoted}/{table[1]}.{ending}'", sql)


def run_hindsql(binary: str, sql: str) -> list[list[str]]:
    done = subprocess.run([binary, "sql", "--format", "csv", "-c", sql], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"hindsql failed: {done.stderr.strip()[-300:]}")
    return list(csv.reader(done.stdout.splitlines()))[1:]


def run_duckdb(database: duckdb.DuckDBPyConnection, sql: str) -> list[tuple[object, ...]]:
    return database.execute(sql).fetchall()


def is_same(ours: Sequence[Sequence[str]], theirs: Sequence[Sequence[object]]) -> bool:
    def agree(text: str, value: object) -> bool:
        if isinstance(value, float):
            return math.isclose(float(text), value, rel_tol=1e-9)
        return text == ("" if value is None else str(value))

    return [len(row) for row in ours] == [len(row) for row in theirs] and all(
        all(map(agree, a, b)) for a, b in zip(ours, theirs, strict=True)
    )


def compare(job: str, sql: str, binary: str, runs: int) -> float:
    """Times one query on each engine in turn, and returns the speed-up of the best runs."""
    database = duckdb.connect()
    engines: dict[str, Callable[[], object]] = {
        "duckdb": partial(run_duckdb, database, sql),
        "hindsql": partial(run_hindsql, binary, sql),
    }
    if not is_same(run_hindsql(binary, sql), run_duckdb(database, sql)):
        sys.exit(f"the answers to {job} differ")
    times = [{name: timed(run) for name, run in engines.items()} for _ in range(runs)]
    best = {name: min(each[name] for each in times) for name in engines}
    report(job, best)
    return best["duckdb"] / best["hindsql"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hindsql", required=True, help="the release binary")
    parser.add_argument("--work", type=Path, required=True, help="scratch folder; inputs are kept")
    parser.add_argument("--scale", type=float, default=3)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--jobs", default="tpch,csv,start")
    parser.add_argument("--only", type=int, nargs="*", help="the numbers of some TPC-H queries")
    args = parser.parse_args()
    work = args.work.resolve()
    work.mkdir(parents=True, exist_ok=True)

    if "tpch" in args.jobs:
        folder = generate(work / f"tpch-{args.scale:g}", "parquet", args.scale)
        text = re.sub(r"--.*", "", Path(__file__).with_name("tpch.sql").read_text())
        queries = text.replace("{fraction}", f"{0.0001 / args.scale:.10f}").split(";")[:-1]
        chosen = {n: on_files(sql, folder, "parquet") for n, sql in enumerate(queries, 1) if n in (args.only or [n])}
        ratios = [compare(f"Q{n}", sql, args.hindsql, args.runs) for n, sql in chosen.items()]
        print(f"TPC-H, geometric mean of {len(ratios)} speed-ups: {statistics.geometric_mean(ratios):.2f}")
    if "csv" in args.jobs:
        file = generate(work / "tpch-csv", "csv", CSV_SCALE, "--tables", "lineitem") / "lineitem.csv"
        print(f"the CSV file has {file.stat().st_size / 1e6:.0f} MB")
        for job, sql in CSV_JOBS.items():
            compare(job, on_files(sql, file.parent, "csv"), args.hindsql, args.runs)
    if "start" in args.jobs:
        seconds = statistics.median(timed(partial(run_hindsql, args.hindsql, "select 1")) for _ in range(50))
        print(f"hindsql sql -c 'select 1': {seconds * 1000:.1f} ms")


if __name__ == "__main__":
    main()
