"""Databases, sources and targets on a real S3 server, and what a faulty one is told and shown."""

import json
import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from conftest import KEY, SECRET, aws_environment
from deltalake import DeltaTable, QueryBuilder

REPOSITORY = Path(__file__).parent.parent


def hindsql(environment, *arguments):
    command = [os.environ["HINDSQL"], *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.fixture
def sql(minio, request):
    """Runs SQL on a database of the test's own. Gives the last rows, or the error that it `fails` with."""

    def run(text, fails=False):
        done = hindsql(minio[0], "sql", "--db", f"s3://lake/{request.node.name}", "--format", "json", "-c", text)
        assert bool(done.returncode) == fails, done.stderr
        rows = json.loads((done.stdout.splitlines() or ["[]"])[-1])
        return done.stderr if fails else [tuple(row.values()) for row in rows]

    return run


def test_the_sql_tests_pass(minio):
    def run(topic):
        return hindsql(minio[0], "slt", "--db", f"s3://lake/slt/{topic}", REPOSITORY / "sqllogic" / topic)

    with ThreadPoolExecutor(3) as pool:
        for done in pool.map(run, ["snapshot", "replacing", "tables"]):
            assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]


def test_racing_writers_lose_and_double_nothing(sql):
    sql("""CREATE TABLE t AS SELECT -1 AS writer, 0 AS n;
        CREATE TABLE r (k UInt32, ver UInt8) ENGINE = ReplacingMergeTree(ver) ORDER BY k;
        CREATE SNAPSHOT s WITH (unique_key = 'k', strategy = 'check', check_cols = 'all') AS SELECT k FROM r""")

    def write(writer):
        step = f"""UPDATE t SET n = n + 1 WHERE writer = -1; INSERT INTO t VALUES ({writer}, 1);
            INSERT INTO r SELECT number, {writer} FROM numbers({{}} * 50, 100); REFRESH SNAPSHOT s;"""
        sql("".join(map(step.format, range(6))))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert sql("SELECT writer, sum(n) FROM t GROUP BY 1 ORDER BY 1") == [(-1, 24), (0, 6), (1, 6), (2, 6), (3, 6)]
    assert sql("SELECT count(*), min(ver), (SELECT count(*) FROM s) FROM r") == [(350, 3, 350)]
    sql("VACUUM RETAIN 0 HOURS; CHECK TABLE t; CHECK TABLE r; CHECK TABLE s")


def test_any_name_is_a_key_and_other_engines_read_the_table(sql, minio, request):
    for name in ["..", "a/b c", "名前 100%"]:
        sql(f'CREATE TABLE "{name}" AS FROM range(9); DELETE FROM "{name}" WHERE range = 0')
        assert sql(f'VACUUM RETAIN 0 HOURS; CREATE OR REPLACE TABLE c CLONE "{name}"; SELECT count(*) FROM c') == [(8,)]
    assert len(sql("SHOW TABLES")) == 4
    options = {name: value for name, value in minio[0].items() if name.startswith("AWS_")}
    options |= {"AWS_ALLOW_HTTP": "true", "AWS_REGION": "us-east-1"}
    table = DeltaTable(f"s3://lake/{request.node.name}/main/c", storage_options=options)
    assert QueryBuilder().register("c", table).execute("SELECT * FROM c").read_all().num_rows == 8


@pytest.mark.parametrize("ending", ["parquet", "csv", "csv.gz", "json"])
def test_a_file_is_written_and_read_back(sql, ending):
    # The CSV takes several requests each way.
    count, url = 400_000 if ending == "csv" else 20_000, f"s3://lake/files/a b.{ending}"
    sql(f"COPY (SELECT range AS k, repeat('x', 40) || range AS v FROM range({count})) TO '{url}'")
    assert sql(f"SELECT count(*), sum(k), min(v) FROM '{url}'") == [(count, sum(range(count)), "x" * 40 + "0")]


def test_partitions_and_patterns(sql):
    copy = "COPY (SELECT range AS k, 'p ' || range % {} AS p FROM range(6)) TO 's3://lake/hive' (FORMAT parquet, PARTITION_BY (p){})"
    groups = "SELECT p, count(*) FROM 's3://lake/hive/**/*.parquet' GROUP BY p ORDER BY p"
    sql(copy.format(3, ""))
    assert "is not empty" in sql(copy.format(3, ""), fails=True)
    assert sql(f"{copy.format(3, ', APPEND')}; {groups}") == [("p 0", 4), ("p 1", 4), ("p 2", 4)]
    assert sql(f"{copy.format(2, ', OVERWRITE')}; {groups}") == [("p 0", 3), ("p 1", 3)]
    assert "no file matches" in sql("FROM 's3://lake/hive/*.parquet'", fails=True)
    assert "there is no file" in sql("FROM 's3://lake/absent.csv'", fails=True)
    assert "NoSuchBucket" in sql("FROM 's3://pond/*.csv'", fails=True)


def test_a_project_builds_into_a_bucket_and_follows_its_files(sql, minio, tmp_path):
    project = shutil.copytree(REPOSITORY / "data/shop", tmp_path / "shop", ignore=shutil.ignore_patterns("*.hindsql"))
    profile = project / "profiles.yml"
    profile.write_text(profile.read_text().replace("shop.hindsql", "s3://lake/project/shop"))
    (project / "models/remote.sql").write_text("{{ config(materialized='table') }} from 's3://lake/raw/*.csv'")

    def ran():
        done = hindsql(minio[0], "build", "--project-dir", project)
        assert done.returncode == 0, done.stderr
        results = json.loads((project / "target/run_results.json").read_text())["results"]
        return [node["unique_id"] for node in results if node["adapter_response"].get("code") != "UNCHANGED"]

    sql("COPY (SELECT 1 AS n) TO 's3://lake/raw/1.csv'")
    assert len(ran()) == 11
    assert ran() == []
    sql("COPY (SELECT 2 AS n) TO 's3://lake/raw/1.csv'")
    assert ran() == ["model.shop.remote"]
    written = [file for folder in [project, minio[1] / "lake"] for file in folder.rglob("*") if file.is_file()]
    assert not [file for file in written if SECRET.encode() in file.read_bytes() or KEY.encode() in file.read_bytes()]


@pytest.fixture
def careless():
    """A store that is empty, takes every put, and quotes the requests for the bucket `locked` back."""
    puts = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = (200, "<ListBucketResult/>") if "list-type" in self.path else (404, "")
            if self.path.startswith("/locked"):
                status = 403
                body = f"<Error><Code>Denied</Code><Message>No {KEY}</Message><Request>{self.headers}</Request></Error>"
            elif self.command == "PUT":
                status = 200
                puts.append(self.path)
            self.send_response(status)
            self.send_header("ETag", '"1"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode() if self.command != "HEAD" else b"")

        do_GET = do_PUT = do_HEAD = do_POST = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield aws_environment(server.server_port) | {"AWS_SESSION_TOKEN": "test-token-0123"}, puts
        server.shutdown()


def test_a_store_that_ignores_conditional_puts_is_not_written(careless):
    environment, puts = careless
    for write in ["CREATE TABLE t AS SELECT 1", "CREATE TABLE t (n INT)", "CREATE SCHEMA s"]:
        error = hindsql(environment, "sql", "--db", "s3://lake/db", "-c", write).stderr
        assert "ignores conditional puts" in error and "may or may not" not in error
    assert set(puts) == {"/lake/db/_hindsql/database"}


def test_credentials_reach_no_message(careless):
    for db, text, cause in [
        ("s3://locked/db", "FROM t", "Denied"),
        ("s3://lake/db", "FROM 's3://locked/*.csv'", "Denied"),
        ("s3://lake/db", "COPY (SELECT 1) TO 's3://locked/a.csv'", "Denied"),
        (f"s3://{KEY}:{SECRET}@lake/db", "FROM t", "no credentials"),
    ]:
        error = hindsql(careless[0], "sql", "--db", db, "-c", text).stderr
        assert cause in error and "test-" not in error, error
    error = hindsql(careless[0] | {"AWS_SESSION_TOKEN": "test-token\r"}, "sql", "-c", "FROM 's3://lake/a.csv'").stderr
    assert "AWS_SESSION_TOKEN holds" in error and "test-" not in error
