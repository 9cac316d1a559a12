"""hindsql's four interfaces and the embedded peers, each as something that runs SQL and gives its last row."""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

import duckdb

Row = list[str]


class Engine(Protocol):
    def run(self, statements: list[str]) -> Row: ...
    def close(self) -> None: ...


def as_text(row: Iterable[object]) -> Row:
    return [str(cell) for cell in row]


class Command:
    """A new process for each call, so its times include starting."""

    def __init__(self, folder: Path, binary: Path) -> None:
        self.command = [str(binary), "sql", "--db", str(folder), "--format", "csv"]

    def run(self, statements: list[str]) -> Row:
        done = subprocess.run(self.command, input=";".join(statements), capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(f"hindsql failed: {done.stderr.strip()[-600:]}")
        return (done.stdout.splitlines() or [""])[-1].split(",")

    def close(self) -> None:
        pass


class Python:
    def __init__(self, folder: Path) -> None:
        import hindsql  # type: ignore[import-not-found, unused-ignore]

        self.db = hindsql.connect(folder)

    def run(self, statements: list[str]) -> Row:
        return as_text([self.db.sql(sql).fetchall()[-1:] or [()] for sql in statements][-1][0])

    def close(self) -> None:
        del self.db


class Rust:
    """The example `time_sql`, which is built beside the command."""

    def __init__(self, folder: Path, binary: Path) -> None:
        command = [binary.parent / "examples/time_sql", folder]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def run(self, statements: list[str]) -> Row:
        assert self.process.stdin and self.process.stdout
        print(";".join(statements).replace("\n", " "), file=self.process.stdin, flush=True)
        return (self.process.stdout.readline() or sys.exit("time_sql failed")).strip().split(",")[1:]

    def close(self) -> None:
        self.process.communicate()


class Server:
    """psycopg on `hindsql serve`. It only reads, and cannot name a file."""

    def __init__(self, folder: Path, binary: Path) -> None:
        import psycopg

        command = [str(binary), "serve", "--db", str(folder), "--listen", "127.0.0.1:0"]
        environment = {**os.environ, "HINDSQL_SERVE_PASSWORD": "bench"}
        self.process = subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)
        assert self.process.stderr
        port = int(self.process.stderr.readline().rpartition(":")[2])
        self.connection = psycopg.connect(host="127.0.0.1", port=port, user="bench", password="bench", autocommit=True)

    def run(self, statements: list[str]) -> Row:
        return as_text([self.connection.execute(sql.encode()).fetchall()[-1] for sql in statements][-1])

    def close(self) -> None:
        self.connection.close()
        self.process.terminate()
        self.process.communicate()


class DuckDb:
    def __init__(self, folder: Path) -> None:
        self.db = duckdb.connect(folder / "db.duckdb")

    def run(self, statements: list[str]) -> Row:
        return as_text([self.db.execute(sql).fetchall()[-1:] or [()] for sql in statements][-1][0])

    def close(self) -> None:
        self.db.close()


class ClickHouse:
    """With `final = 1`, and its default of no fsync."""

    def __init__(self, folder: Path) -> None:
        from chdb.session import Session  # type: ignore[import-not-found, unused-ignore]

        self.db = Session(str(folder))
        self.db.query("SET final = 1, use_structure_from_insertion_table_in_table_functions = 1")

    def run(self, statements: list[str]) -> Row:
        lines = [str(self.db.query(sql, "TSV") or "") for sql in statements][-1].splitlines()
        return lines[-1].split("\t") if lines else []

    def close(self) -> None:
        self.db.close()
