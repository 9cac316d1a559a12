"""Every kind of job, through each interface that offers it, beside its fastest peer; worst ratio first.

The engines take each job in turn, and their answers must agree. A write runs once, and a read is the best of
several. The peer runs inside this process, as the Python package does, so the ratio is taken to the first
interface named, which by default is Python. The command's times include starting it.
"""

import contextlib
import re
import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import engines
from common import arguments, fresh
from engines import Engine, Row
from scenarios import SCENARIOS, Inputs, Job

Seconds = dict[str, float]


class Runner:
    """One engine on one database. It is opened when first needed, which a job that reopens it counts."""

    def __init__(self, name: str, start: Callable[[], Engine]) -> None:
        self.name, self.start = name, start
        self.engine: Engine | None = None

    def opened(self) -> Engine:
        self.engine = self.engine or self.start()
        return self.engine

    def close(self) -> None:
        if self.engine:
            self.engine.close()
        self.engine = None

    def offers(self, job: Job) -> bool:
        return self.name != "server" or bool(job.name and not (job.check or job.reads_files or job.reopens))

    def once(self, job: Job) -> tuple[float, Row]:
        if job.reopens:
            self.close()
        else:
            self.opened()
        start = time.perf_counter()
        answer = self.opened().run(job.peers.get(self.name, job.sql))
        seconds = time.perf_counter() - start
        return seconds, self.opened().run([job.check]) if job.check else answer


def runners(names: list[str], work: Path, binary: Path) -> list[Runner]:
    """The server reads the database of the first interface."""
    starts: dict[str, Callable[[Path], Engine]] = {
        "python": engines.Python,
        "command": partial(engines.Command, binary=binary),
        "rust": partial(engines.Rust, binary=binary),
        "server": lambda _: engines.Server(work / names[0], binary),
        "duckdb": engines.DuckDb,
        "clickhouse": engines.ClickHouse,
    }
    return [Runner(name, partial(starts[name], fresh(work / name))) for name in names]


def measure(job: Job, everyone: list[Runner], runs: int) -> Seconds:
    repeats = runs if job.name and not job.check else 1
    best = {each.name: min(each.once(job) for _ in range(repeats)) for each in everyone if each.offers(job)}
    answers = {name: answer for name, (_, answer) in best.items()}
    if job.name and len(set(map(tuple, answers.values()))) > 1:
        sys.exit(f"the answers to '{job.name}' differ: {answers}")
    return {name: seconds for name, (seconds, _) in best.items()}


def main() -> None:
    parser = arguments(__doc__, rows=4_000_000)
    parser.add_argument("--interfaces", default="python,command,rust,server")
    parser.add_argument("--only", default="", help="a regular expression for the scenarios' names")
    args = parser.parse_args()
    work, interfaces = args.work.resolve() / "breadth", args.interfaces.split(",")
    inputs = Inputs(work / f"inputs-{args.rows}-{args.seed}", args.rows, args.seed)
    inputs.folder.mkdir(parents=True, exist_ok=True)
    lines, titles = {}, [title for title in SCENARIOS if re.search(args.only, title)]
    # The first is run twice, since at first the engines' own code is still being loaded.
    for title in titles[:1] + titles:
        peer, scenario = SCENARIOS[title]
        with contextlib.ExitStack() as stack:
            everyone = runners([*interfaces, peer], work / "databases", Path(args.hindsql).resolve())
            for runner in everyone:
                stack.callback(runner.close)
            for job in scenario(inputs):
                seconds = measure(job, everyone, args.runs)
                if job.name:
                    ratio = seconds[peer] / seconds[interfaces[0]]
                    times = "  ".join(f"{name} {each * 1000:.1f}" for name, each in seconds.items())
                    lines[title, job.name] = (ratio, f"{ratio:6.2f}  {f'{title}: {job.name}':<46}{times}")
                    print(lines[title, job.name][1], file=sys.stderr, flush=True)
    shutil.rmtree(work / "databases")
    print(f"Speed-up of {interfaces[0]} over the peer on {args.rows:,} rows, and milliseconds")
    print("\n".join(line for _, line in sorted(lines.values())))


if __name__ == "__main__":
    main()
