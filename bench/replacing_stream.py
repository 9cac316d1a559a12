"""A long stream of small batches into a replacing table: does anything slow down?

2,000 batches of 100 rows go into replacing.py's 20M orders, timed 200 at a time, with queries after each 200.
Then hindsql alone takes one batch a process, into that table and into one a twentieth of its size.
"""

import shutil
import statistics
from functools import partial

from common import arguments, fresh, megabytes, timed
from replacing import ENGINES, SHAPES, HindSql, Results, make_batches, queries

BLOCK = 200
SINGLE_BATCHES = 40


def main() -> None:
    parser = arguments(__doc__, rows=20_000_000)
    parser.add_argument("--shape", choices=SHAPES, default="serial")
    parser.add_argument("--batches", type=int, default=2000)
    args = parser.parse_args()
    work, shape = args.work.resolve(), SHAPES[args.shape]
    work.mkdir(parents=True, exist_ok=True)
    base, *batches = make_batches(work, args.shape, args.rows, args.batches, 100, args.seed)

    results = Results()
    for name in ["clickhouse", "hindsql"]:
        folder = fresh(work / name)
        engine = ENGINES[name](folder, shape, args.hindsql)
        engine.insert([base])
        for first in range(0, len(batches), BLOCK):
            block = batches[first : first + BLOCK]
            done = first + len(block)
            results.note(f"a batch, up to {done}", name, timed(partial(engine.insert, block)) / len(block))
            for job in ["filtered sum", "point lookup"]:
                results.ask(f"{job} after {done}", name, engine, queries(shape)[job], 1)
        engine.close()
        print(f"MB on disk: {name} {megabytes(folder)}")
        shutil.rmtree(folder)
    results.seconds = dict(sorted(results.seconds.items(), key=lambda job: job[0].rstrip("0123456789")))
    results.report()

    for rows in [args.rows // 20, args.rows]:
        base, *batches = make_batches(work, args.shape, rows, SINGLE_BATCHES, 100, args.seed)
        alone = HindSql(fresh(work / "hindsql"), shape, args.hindsql)
        alone.insert([base])
        seconds = statistics.median(timed(partial(alone.insert, [batch])) for batch in batches)
        print(f"a batch in a process of its own, {rows:,} rows: {seconds:.4f}s")
    shutil.rmtree(work / "hindsql")


if __name__ == "__main__":
    main()
