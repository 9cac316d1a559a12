"""The same jobs through the command, Python and Rust, and a snapshot of PostgreSQL beside dbt's own.

Each job is timed as a whole process, the interpreter's start included. A lookup is timed inside one.
It needs the package installed, the example `time_sql` built beside the command, and Debian's PostgreSQL.
"""

import contextlib
import glob
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from common import arguments, dbt, fresh, hindsql, report, timed
from replacing import SHAPES, make_batches, quoted
from snapshot import make_extract

OPTIONS = "unique_key = 'id', strategy = 'timestamp', updated_at = 'updated_at', hard_deletes = 'invalidate'"
PYTHON = """import sys, time, hindsql
db = hindsql.connect(sys.argv[1])
for sql in sys.stdin:
    start = time.perf_counter()
    db.sql(sql).fetchall()
    print(time.perf_counter() - start)"""


def output(*command: object, given: str | None = None) -> str:
    return subprocess.run(list(map(str, command)), input=given, stdout=subprocess.PIPE, text=True, check=True).stdout


def compare_interfaces(work: Path, binary: str, rows: int, seed: int, runs: int) -> None:
    days = [work / f"int-{rows}-{seed}-day{day}.parquet" for day in range(2)]
    for day, extract in enumerate(days):
        if not extract.exists():
            make_extract(extract, rows, day, "int", seed)
    base, *batches = make_batches(work, "serial", 2 * rows, 60, rows // 100, seed)
    jobs = {
        "first load": f"CREATE SNAPSHOT s WITH ({OPTIONS}) AS FROM {quoted(days[0])}",
        "refresh": f"REFRESH SNAPSHOT s FROM (FROM {quoted(days[1])})",
        "base load": f"{SHAPES['serial'].ddl()}; INSERT INTO orders FROM {quoted(base)}",
        "60 batches": "".join(f"INSERT INTO orders FROM {quoted(file)};" for file in batches),
    }
    db = work / "interfaces"
    programs = {
        "command": partial(output, binary, "sql", "--db", db),
        "python": partial(output, sys.executable, "-c", PYTHON, db),
        "rust": partial(output, Path(binary).parent / "examples/time_sql", db),
    }
    seconds: dict[tuple[str, str], list[float]] = {}
    for _ in range(runs):
        for name, run in programs.items():
            fresh(db)
            for job, sql in jobs.items():
                seconds.setdefault((job, name), []).append(timed(partial(run, given=" ".join(sql.split()))))
    for job in jobs:
        report(job, {name: statistics.median(seconds[job, name]) for name in programs})
    lookups = [f"SELECT amount FROM orders WHERE id = {n * 19_997 % rows}" for n in range(1000)]
    each = {name: programs[name](given="\n".join(lookups)).split()[500:] for name in ["python", "rust"]}
    report(
        "warm lookup",
        {name: statistics.median(float(line.split(",")[0]) for line in times) for name, times in each.items()},
    )


@contextlib.contextmanager
def postgres() -> Iterator[int]:
    """The port of a new server with its default settings."""
    programs, user = Path(max(glob.glob("/usr/lib/postgresql/*/bin"))), "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = int(probe.getsockname()[1])
        probe.close()
        if user:
            shutil.chown(folder, user)
        run = partial(subprocess.run, user=user, cwd=folder, stdout=subprocess.DEVNULL, check=True)
        run([programs / "initdb", "-D", "data", "-U", "bench", "-A", "trust", "-E", "UTF8", "--no-locale"])
        run([programs / "pg_ctl", "start", "-D", "data", "-o", f"-p {port} -k '' -h 127.0.0.1"])
        try:
            yield port
        finally:
            run([programs / "pg_ctl", "stop", "-D", "data", "-m", "immediate"])


def compare_with_dbt(work: Path, binary: str, rows: int, port: int) -> None:
    url = f"postgres://bench@127.0.0.1:{port}/postgres"
    psql, ours = partial(output, "psql", url, "-XAtF,", "-c"), partial(hindsql, binary, fresh(work / "live"))
    psql(f"""CREATE TABLE customers AS SELECT id, 'Name ' || md5(id::text) AS full_name, 'user' || id || '@example.com' AS email,
        (ARRAY['free', 'pro', 'team'])[1 + id % 3] AS plan, id % 9999 || ' Long Street, City ' || id % 700 AS address,
        (id % 100000 * 0.01)::numeric(12, 2) AS balance, timestamp '2025-01-01' + id * interval '1 second' AS updated_at
        FROM generate_series(1, {rows}) id; ALTER TABLE customers ADD PRIMARY KEY (id)""")
    project = fresh(work / "dbt-postgres")
    (project / "snapshots").mkdir()
    (project / "dbt_project.yml").write_text("name: bench\nprofile: bench\n")
    target = (
        f"type: postgres, host: 127.0.0.1, port: {port}, user: bench, password: '', dbname: postgres, schema: public"
    )
    (project / "profiles.yml").write_text(f"bench: {{target: dev, outputs: {{dev: {{{target}}}}}}}\n")
    (project / "snapshots/s.sql").write_text(
        f"{{% snapshot s %}}{{{{ config({OPTIONS}) }}}} select * from customers {{% endsnapshot %}}"
    )
    ours(f"ATTACH '{url}' AS shop")
    for day in range(3):
        psql("VACUUM ANALYZE")
        sql = "REFRESH SNAPSHOT s" if day else f"CREATE SNAPSHOT s WITH ({OPTIONS}) AS FROM shop.customers"
        seconds = {"hindsql": timed(partial(ours, sql)), "dbt": timed(partial(dbt, project, "snapshot"))}
        report(f"PostgreSQL, day {day}", seconds)
        summary = "SELECT count(*), count(dbt_valid_to), sum(balance) FROM s"
        if psql(summary).strip() != ours(summary):
            sys.exit("the histories differ")
        psql(f"""UPDATE customers SET balance = balance + 1, updated_at = '2026-01-0{day + 1}' WHERE id % 100 = {day};
            DELETE FROM customers WHERE id % 1000 = {day + 50}""")


def main() -> None:
    args = arguments(__doc__, rows=10_000_000).parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    compare_interfaces(args.work.resolve(), args.hindsql, args.rows, args.seed, args.runs)
    with postgres() as port:
        compare_with_dbt(args.work.resolve(), args.hindsql, args.rows // 10, port)


if __name__ == "__main__":
    main()
