"""The Python package."""

import datetime as dt
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
import uuid
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import hindsql
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

VALUES = [
    None, True, -(2**63), 2**64 - 1, 0.1, float("inf"), "it's ? \\ é", b"\0\xff", Decimal("-1234567890123456789012345678.0123456789"),
    dt.date(9999, 12, 31), dt.time(1, 2, 3, 4), dt.datetime.fromisoformat("9999-12-31 01:02:03.000004"),
    dt.datetime(2026, 7, 1, tzinfo=ZoneInfo("Europe/Oslo")), dt.timedelta(days=-2, microseconds=5), [1, None], [], {"a b": [{"c": "x"}]},
]  # fmt: skip


@pytest.mark.parametrize("value", VALUES, ids=repr)
def test_a_parameter_comes_back_as_it_went(value):
    [(found,)] = hindsql.connect().sql("CREATE TABLE t AS SELECT ? AS v; FROM t", [value]).fetchall()
    assert (found, type(found)) == (value, type(value))


def test_other_parameters():
    db, key = hindsql.connect(), uuid.UUID(int=1)
    assert db.sql("SELECT ?, ?, ?", [np.int8(1), np.array([0.5]), key]).fetchall() == [(1, [0.5], str(key))]
    for params in [[object()], [np.datetime64("2026-01-01T00:00:00.000000001")], "a", {"a": 1}]:
        with pytest.raises(TypeError):
            db.sql("SELECT ?", params)


def test_frames_go_in_and_out():
    db = hindsql.connect()
    rows = {"id": [1, 2], "kind": ["a", None], "at": [dt.datetime(2026, 1, 1, tzinfo=dt.UTC)] * 2}
    frames = [
        pl.DataFrame(rows),
        pl.DataFrame(rows).cast({"kind": pl.Categorical}),
        pd.DataFrame(rows),
        pd.DataFrame(rows).astype({"kind": "category"}),
        pa.table(rows),
    ]
    db.register("frame", frames[0])
    db.sql("CREATE SNAPSHOT s WITH (unique_key = 'id', strategy = 'check', check_cols = 'all') AS FROM frame")
    for frame in frames:
        db.register("frame", frame)
        assert db.sql("REFRESH SNAPSHOT s").fetchall() == [(0, 0, 0, 2)]
        result = db.sql("FROM frame WHERE upper(kind) = 'A' OR kind IS NULL ORDER BY id")
        assert result.to_polars().to_dict(as_series=False) == result.to_arrow().to_pydict() == rows
        assert list(result.to_pandas()["id"]) == [1, 2]
    assert db.sql("FROM frame WHERE false").to_polars().columns == list(rows)
    assert db.sql("CREATE TABLE t AS FROM frame").rows_written == 2
    db.register("frame", pl.DataFrame({"id": [1], "kind": [None]}))
    assert db.sql("SELECT id, coalesce(kind, 'none') FROM frame").fetchall() == [(1, "none")]
    with pytest.raises(TypeError, match="not list"):
        db.register("frame", [1])


def test_nothing_is_copied():
    db, table = hindsql.connect(), pa.table({"n": np.arange(1000)})
    db.register("t", table)
    assert db.sql("FROM t").to_arrow()["n"].chunk(0).buffers()[1].address == table["n"].chunk(0).buffers()[1].address


def test_the_manuals_example_needs_no_pyarrow(tmp_path):
    example = re.search(
        r"```python\n(.*?)```", (Path(__file__).parent.parent / "docs/library.md").read_text(), re.DOTALL
    )[1]
    program = f"import sys; sys.modules['pyarrow'] = None\n{example}"
    assert (
        "team"
        in subprocess.run(
            [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True
        ).stdout
    )


def test_a_notebook_is_shown_text():
    html = hindsql.connect().sql("""SELECT '<script>&' AS "<b>" FROM range(50)""")._repr_html_()
    assert html.count("<td>&lt;script&gt;&amp;</td>") == 20 and "&lt;b&gt;" in html and "50 rows" in html


def test_errors_have_kinds(tmp_path):
    with pytest.raises(hindsql.InvalidError, match="no function uper"):
        hindsql.connect().sql("SELECT uper('a')")
    with pytest.raises(FileNotFoundError):
        hindsql.connect(tmp_path / "absent", read_only=True)
    with pytest.raises(hindsql.ReadOnlyError):
        hindsql.connect(tmp_path, read_only=True).sql("CREATE TABLE t (n INT)")


def test_other_threads_run_and_ctrl_c_cancels():
    db = hindsql.connect()
    # The timer is a Python thread, so it can fire only if the GIL is released.
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        db.sql("CREATE TABLE t AS SELECT sum(range % 7) FROM range(1000000000000000)")
    assert db.sql("SHOW TABLES").fetchall() == []


def count(rows):
    return len(hindsql.connect().sql("FROM range(?)", [rows]))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_connect():
    assert count(1) == 1
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(count, [2]).get(60) == 2


def test_the_package_has_the_command():
    command = [Path(sys.executable).with_name("hindsql"), "sql", "--format", "csv", "-c", "SELECT 1 AS a; FROM nowhere"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (1, "a\n1\n")
