"""Incremental models and data tests on 10M rows, side by side with dbt-core on DuckDB.

hindsql is timed as a whole process. For dbt the time is only that which it reports for the nodes, on one
thread, which leaves out the seconds that it takes to start. Both must end with the same rows and failures.
"""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import duckdb

from common import arguments, dbt, fresh, hindsql, report, timed
from scenarios import TOTALS, Inputs

STRATEGIES = {"append": "append", "merge": "merge", "delete_insert": "delete+insert"}
TESTS = """models:
  - name: merge
    columns:
      - {name: id, data_tests: [unique, not_null]}
      - {name: country, data_tests: [{accepted_values: {arguments: {values: [DE, US, FR, BR, IN]}}}]}
      - {name: account, data_tests: [{relationships: {arguments: {to: ref('accounts'), field: account}}}]}
      - {name: url, data_tests: [unique]}
"""


def write_project(project: Path, rows: int) -> Path:
    files = {
        "dbt_project.yml": "name: bench\nprofile: bench\ndata_tests: {+severity: warn}\n",
        "profiles.yml": "bench: {target: dev, outputs: {dev: {type: duckdb, path: db.duckdb, threads: 1}}}\n",
        "models/tests.yml": TESTS,
        "models/accounts.sql": f"{{{{ config(materialized='table') }}}} select range as account from range({rows // 20 - 1})",
    }
    for name, strategy in STRATEGIES.items():
        config = f"materialized='incremental', incremental_strategy='{strategy}', unique_key='id'"
        files[f"models/{name}.sql"] = f"{{{{ config({config}) }}}} select * from {{{{ var('rows', '') }}}}"
    (project / "models").mkdir()
    for name, text in files.items():
        (project / name).write_text(text)
    return project


def results(project: Path) -> list[dict[str, float]]:
    nodes = json.loads((project / "target/run_results.json").read_text())["results"]
    return sorted(nodes, key=lambda node: node["unique_id"])


def main() -> None:
    args = arguments(__doc__, rows=10_000_000).parse_args()
    work, binary = args.work.resolve(), str(Path(args.hindsql).resolve())
    inputs = Inputs(work / f"breadth/inputs-{args.rows}-{args.seed}", args.rows, args.seed)
    inputs.folder.mkdir(parents=True, exist_ok=True)
    ours, theirs = (write_project(fresh(work / f"project-{name}"), args.rows) for name in ["hindsql", "dbt"])

    def compare(job: str, rows: str, *words: str) -> None:
        words = (*words, "--vars", json.dumps({"rows": rows}))
        dbt(theirs, *words)
        run = partial(subprocess.run, [binary, *words], cwd=ours, check=True, capture_output=True)
        report(job, {"dbt": sum(node["execution_time"] for node in results(theirs)), "hindsql": timed(run)})
        if [node["failures"] or 0 for node in results(ours)] != [node["failures"] or 0 for node in results(theirs)]:
            sys.exit(f"the failures of '{job}' differ")

    compare("first build", inputs.base(), "run")
    for name, strategy in STRATEGIES.items():
        compare(f"1% by {strategy}", inputs.scattered(), "run", "--select", name)
    for test in [
        "unique_merge_id",
        "unique_merge_url",
        *(f"test_name:{n}" for n in ["not_null", "accepted_values", "relationships"]),
    ]:
        compare(test.removeprefix("test_name:"), inputs.scattered(), "test", "--select", test)
    with duckdb.connect(theirs / "db.duckdb") as db:
        for name in STRATEGIES:
            totals = f'SELECT {TOTALS} FROM "{name}"'
            if hindsql(binary, ours / "db.hindsql", totals) != ",".join(map(str, db.sql(totals).fetchall()[0])):
                sys.exit(f"the rows of {name} differ")


if __name__ == "__main__":
    main()
