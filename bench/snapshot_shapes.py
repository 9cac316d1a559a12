"""Snapshots in the shapes that snapshot.py leaves out: tiny, wide, half changed, and after 100 runs.

Also the peak memory of snapshot.py's own jobs. DuckDB is timed inside this process and hindsql as a
whole process, and where both run they must end with the same history.
"""

import shutil
import statistics
import sys
from functools import partial
from pathlib import Path

import duckdb

import snapshot
from common import arguments, fresh, hindsql, megabytes, relation, report, timed
from snapshot import ENGINES, HindSql, make_extract, run_at


def compare(job: str, extracts: list[Path], strategy: str, work: Path, binary: str) -> None:
    first, refresh, summaries = {}, {}, set()
    for name in ["duckdb", "hindsql"]:
        engine = ENGINES[name](fresh(work / name), strategy, binary)
        seconds = [timed(partial(engine.take, extract, day)) for day, extract in enumerate(extracts)]
        first[name], refresh[name] = seconds[0], statistics.median(seconds[1:])
        summaries.add(engine.summary())
    if len(summaries) > 1:
        sys.exit(f"the histories differ: {summaries}")
    report(f"first load {job}", first)
    report(f"refresh {job}", refresh)


def usual_extracts(work: Path, rows: int, key: str, seed: int, days: int) -> list[Path]:
    extracts = [work / f"{key}-{rows}-{seed}-day{day}.parquet" for day in range(days)]
    for day, extract in enumerate(extracts):
        if not extract.exists():
            make_extract(extract, rows, day, key, seed)
    return extracts


def derived(work: Path, name: str, sources: list[Path], select: str) -> list[Path]:
    """For each of `sources`, the file that `select` makes of it; `{day}` in it is the file's number."""
    extracts = [work / f"{name}-{source.name}" for source in sources]
    for day, (source, extract) in enumerate(zip(sources, extracts, strict=True)):
        if not extract.exists():
            rows = duckdb.read_parquet(str(source)).query("source", select.format(day=day))
            relation(rows).write_parquet(str(extract))
    return extracts


def tiny(work: Path, rows: int, seed: int, binary: str) -> None:
    compare("1,000 rows", usual_extracts(work, 1000, "int", seed, 30), "timestamp", work, binary)


def wide(work: Path, rows: int, seed: int, binary: str) -> None:
    forms = [
        "CAST({} % 100000 AS INT)",
        "'code ' || {} % 40",
        "{} % 1000000 / 7",
        "DATE '2020-01-01' + CAST({} % 2000 AS INT)",
    ]
    columns = [forms[n % 4].format(f"hash(id * 100 + {n})") + f" AS extra{n}" for n in range(92)]
    sources = usual_extracts(work, rows // 10, "int", seed, 4)
    extracts = derived(work, "wide", sources, f"SELECT *, {', '.join(columns)} FROM source")
    compare("100 columns", extracts, "timestamp", work, binary)
    usual = snapshot.CHECKED
    snapshot.CHECKED = usual + [f"extra{n}" for n in range(92)]
    compare("100 checked", extracts, "check", work, binary)
    snapshot.CHECKED = usual


def half(work: Path, rows: int, seed: int, binary: str) -> None:
    later = (
        "CASE WHEN {day} > 0 AND hash(id) % 2 = 0 THEN TIMESTAMP '2026-03-01' + INTERVAL {day} DAY ELSE updated_at END"
    )
    sources = usual_extracts(work, rows, "int", seed, 4)
    extracts = derived(work, "half", sources, f"SELECT * REPLACE ({later} AS updated_at) FROM source")
    compare("50% changed", extracts, "timestamp", work, binary)


def aged(work: Path, rows: int, seed: int, binary: str) -> None:
    """Each row changes every 50 to 150 days, and each day 0.1% vanish and 0.1% are new.

    Only the timed runs read a file of their own; the others compute their day from one base file.
    """
    base = usual_extracts(work, rows + rows // 10, "int", seed, 1)[0]
    folder, extract = fresh(work / "hindsql"), work / "aged.parquet"
    engine, seconds = HindSql(folder, "timestamp", binary), {}
    scatter = "(id * 2654435761 % 4294967291)"
    for day in range(101):
        changed = f"({day} - ({day} + {scatter} // 101) % (50 + {scatter} % 101))"
        later = f"to_timestamp_ntz(1770000000 + {changed} * 86400 + id % 80000)"
        source = f"""SELECT * REPLACE (CASE WHEN {changed} > 0 THEN {later} ELSE updated_at END AS updated_at)
            FROM '{base}' WHERE id < {rows + day * rows // 1000} AND {scatter} // 7 % 1000 >= {day} ORDER BY id"""
        if day <= 4 or day >= 96:
            hindsql(binary, folder, f"COPY ({source}) TO '{work / 'sorted.parquet'}'")
            duckdb.read_parquet(str(work / "sorted.parquet")).write_parquet(str(extract))
            seconds[day] = timed(partial(engine.take, extract, day))
        else:
            source = source.removesuffix("ORDER BY id")
            hindsql(binary, folder, f"REFRESH SNAPSHOT history AT TIMESTAMP '{run_at(day)}' FROM ({source})")
    early, late = [seconds[day] for day in range(1, 5)], [seconds[day] for day in range(96, 101)]
    print(f"refresh 2: {seconds[2]:.3f}s  refresh 100: {seconds[100]:.3f}s  ratio {seconds[100] / seconds[2]:.2f}")
    early_mean, late_mean = statistics.mean(early), statistics.mean(late)
    print(f"mean of 1-4: {early_mean:.3f}s  mean of 96-100: {late_mean:.3f}s  ratio {late_mean / early_mean:.2f}")
    print(f"MB on disk, with the superseded files of all 100 runs: {megabytes(folder)}")
    shutil.rmtree(folder)


def memory(work: Path, rows: int, seed: int, binary: str) -> None:
    # A child inherits its parent's peak, so a small process in between measures it.
    log, measured = work / "peak.txt", work / "measured"
    measured.write_text(f"""#!{sys.executable}
import resource, subprocess, sys
code = subprocess.call([{binary!r}, *sys.argv[1:]])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 // 10**6, file=open({str(log)!r}, "a"))
sys.exit(code)
""")
    measured.chmod(0o755)
    for key, strategy in [("int", "timestamp"), ("int", "check"), ("uuid", "timestamp"), ("uuid", "check")]:
        log.unlink(missing_ok=True)
        engine = HindSql(fresh(work / "hindsql"), strategy, str(measured))
        for day, extract in enumerate(usual_extracts(work, rows, key, seed, 3)):
            engine.take(extract, day)
        first, *later = map(int, log.read_text().split())
        print(f"peak MB {key}/{strategy}: first load {first}  refresh {max(later)}", flush=True)


def main() -> None:
    shapes = {shape.__name__: shape for shape in [tiny, wide, half, aged, memory]}
    parser = arguments(__doc__, rows=10_000_000)
    parser.add_argument("--shapes", default=",".join(shapes), help="any of " + ",".join(shapes))
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    for name in args.shapes.split(","):
        shapes[name](args.work.resolve(), args.rows, args.seed, str(Path(args.hindsql).resolve()))


if __name__ == "__main__":
    main()
