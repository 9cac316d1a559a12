"""`hindsql serve`, with psql and psycopg."""

import contextlib
import datetime as dt
import os
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import hindsql
import psycopg
import pytest
from conftest import SECRET, certificate


def serve_command(folder, *flags):
    return [os.environ["HINDSQL"], "serve", "--db", folder, *flags]


@contextlib.contextmanager
def serving(folder, *flags):
    command, environment = (
        serve_command(folder, "--listen", "127.0.0.1:0", *flags),
        os.environ | {"HINDSQL_SERVE_PASSWORD": SECRET},
    )
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield f"host=127.0.0.1 port={int(server.stderr.readline().rsplit(':', 1)[1])} user=bi password={SECRET} dbname=shop"
        finally:
            server.kill()


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served") / "shop"
    (folder.parent / "rates.csv").write_text("rate\n2\n")
    sql = """CREATE TABLE orders (id UInt64, status String, ver UInt32) ENGINE = ReplacingMergeTree(ver) ORDER BY id;
        INSERT INTO orders VALUES (1, 'new', 1), (2, 'new', 1); INSERT INTO orders VALUES (1, 'paid', 2);
        CREATE VIEW rates AS FROM read_csv(?)"""
    hindsql.connect(folder).sql(sql, [folder.parent / "rates.csv"])
    return folder


@pytest.fixture(scope="module")
def address(shop):
    with serving(shop) as found:
        yield found


def test_psql(address):
    def psql(command):
        done = subprocess.run(["psql", address, "-XAt", "-c", command], capture_output=True, text=True, check=False)
        return done.stdout + done.stderr

    assert psql("FROM orders ORDER BY id; SELECT 7 / 2, true, NULL -- ;") == "1|paid|2\n2|new|1\n3.5|t|\n"
    assert psql(r"\dt").startswith("main|orders|table|") and psql(r"\dv").startswith("main|rates|view|")
    assert "status|text" in psql(r"\d orders")
    assert psql("SELECT 1; FROM order_s; SELECT 2") == "1\nERROR:  there is no table order_s; did you mean orders?\n"
    assert psql("select version()").startswith("PostgreSQL 16")
    assert psql("select current_setting('server_version'), current_user is not null") == "16.0|t\n"
    assert psql("select 1 as pg_class from rates") == "1\n"


VALUES = [
    None, True, -5, 2**40, 2**64 - 1, 0.1, float("-inf"), "it's $1 \\ é", b"\0\xff", Decimal("-1234567890123456789012345678.0123456789"), Decimal("0.00001"),
    Decimal(10000), dt.date(1999, 12, 31), dt.time(1, 2, 3, 4), dt.datetime.fromisoformat("9999-12-31 01:02:03.000004"),
    dt.datetime(2026, 7, 1, tzinfo=dt.timezone(dt.timedelta(hours=2))),
]  # fmt: skip


@pytest.mark.parametrize("binary", [False, True])
def test_psycopg_gets_back_its_parameters(address, binary):
    mark, key = "%b" if binary else "%t", uuid.UUID(int=255)
    with psycopg.connect(address) as client:
        for value, expected in [*zip(VALUES, VALUES, strict=True), (key, str(key) if binary else key.hex)]:
            assert client.execute(f"SELECT {mark} AS v", [value], binary=binary, prepare=True).fetchall() == [
                (expected,)
            ]
        sql = f"SELECT status FROM orders WHERE id = ANY({mark}) AND ver > {mark} LIMIT {mark}"
        assert client.execute(sql, [[1, 2], 1, 5], binary=binary).fetchall() == [("paid",)]
        sql = f"SELECT id FROM orders WHERE status = ANY({mark})"
        assert client.execute(sql, [["paid", "a,b"]], binary=binary).fetchall() == [(1,)]
        with pytest.raises(psycopg.errors.UndefinedTable):
            client.execute("FROM nowhere")


def test_it_is_read_only_and_names_no_file(address, shop):
    with psycopg.connect(address, autocommit=True) as client:
        assert client.execute("FROM rates").fetchall() == [(2,)]
        for sql, cause in [
            ("DELETE FROM orders", "read-only"),
            (f"COPY orders TO '{shop}.csv'", "read-only"),
            (f"FROM '{shop.parent}/rates.csv'", "a file cannot be used"),
            (f"SELECT * FROM pg_catalog.pg_class, '{shop.parent}/rates.csv'", "not found"),
            ("SELECT * FROM pg_catalog.pg_class, orders", "cannot name both"),
        ]:
            with pytest.raises(psycopg.Error, match=cause):
                client.execute(sql)
    with pytest.raises(psycopg.OperationalError, match="(?i)password"):
        psycopg.connect(address, password="wrong")


def test_writes_can_be_allowed_but_not_rolled_back(tmp_path):
    with serving(tmp_path, "--allow-writes") as address, psycopg.connect(address, autocommit=True) as client:
        client.execute("CREATE TABLE t (n INT)")
        assert client.execute("INSERT INTO t VALUES (%s), (%s)", [1, 2]).rowcount == 2
        with pytest.raises(psycopg.Error, match="autocommit"), client.transaction():
            client.execute("DELETE FROM t")
        assert client.execute("SELECT count(*) FROM t").fetchall() == [(2,)]


def test_a_query_can_be_cancelled(address):
    with psycopg.connect(address, autocommit=True) as client:
        threading.Timer(0.5, client.cancel).start()
        with pytest.raises(psycopg.errors.QueryCanceled):
            client.execute("SELECT sum(range % 7) FROM range(1000000000000000)")
        assert client.execute("SELECT 1").fetchall() == [(1,)]


def test_it_does_not_start_unguarded(shop):
    for flags, password, cause in [
        ([], {}, "HINDSQL_SERVE_PASSWORD"),
        (["--listen", "0.0.0.0:0"], {"HINDSQL_SERVE_PASSWORD": SECRET}, "needs TLS"),
    ]:
        done = subprocess.run(
            serve_command(shop, *flags), env=password, capture_output=True, text=True, check=False, timeout=60
        )
        assert done.returncode == 1 and cause in done.stderr


def test_with_a_certificate_only_tls_is_taken(shop, tmp_path):
    authority, signed, key = certificate(tmp_path)
    with serving(shop, "--tls-cert", signed, "--tls-key", key) as address:
        with psycopg.connect(address, sslmode="verify-full", sslrootcert=authority) as client:
            assert client.execute("SELECT 1").fetchall() == [(1,)]
        with pytest.raises(psycopg.OperationalError, match="only TLS"):
            psycopg.connect(address, sslmode="disable")


def test_fifty_clients_beside_a_writer_each_see_whole_commits(tmp_path):
    db, is_done, all_in = hindsql.connect(tmp_path), threading.Event(), threading.Barrier(50)
    db.sql(
        "CREATE TABLE t ENGINE = ReplacingMergeTree(ver) ORDER BY id AS SELECT range AS id, 0 AS ver FROM range(100)"
    )

    def write():
        while not is_done.is_set():
            db.sql("INSERT INTO t SELECT id, ver + 1 FROM t")

    def read(_):
        with psycopg.connect(address) as client:
            all_in.wait(120)
            return [
                client.execute("SELECT count(*), min(ver), max(ver) FROM t WHERE id >= %s", [0]).fetchone()
                for _ in range(4)
            ]

    with serving(tmp_path) as address, ThreadPoolExecutor(51) as pool:
        writer = pool.submit(write)
        try:
            seen = list(pool.map(read, range(50)))
        finally:
            is_done.set()
        writer.result()
    assert all(rows == sorted(rows) and all(count == 100 and low == high for count, low, high in rows) for rows in seen)
    assert len({row for rows in seen for row in rows}) > 1
