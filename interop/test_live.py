"""PostgreSQL and MariaDB as sources."""

import contextlib
import datetime as dt
import socket
import threading
from decimal import Decimal
from urllib.parse import urlsplit

import hindsql
import pytest
from conftest import SECRET

SNAPSHOT = (
    "CREATE SNAPSHOT s WITH (unique_key = 'id', strategy = 'check', check_cols = 'all', hard_deletes = 'invalidate') AS"
)


@pytest.fixture(params=["postgres", "mariadb"])
def source(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def attach(tmp_path, monkeypatch):
    def attached(url):
        monkeypatch.setenv("HINDSQL_PASSWORD_SHOP", SECRET)
        hindsql.connect(tmp_path).sql("ATTACH OR REPLACE ? AS shop", [url])
        return hindsql.connect(tmp_path)

    return attached


def fill(source, table, count):
    numbers = f"generate_series(1, {count})" if source.url.startswith("postgres") else f"seq_1_to_{count}"
    source.run(f"CREATE TABLE {table} AS SELECT seq AS id, repeat('x', 50) AS v FROM {numbers} seq")


@contextlib.contextmanager
def relay(url, on_bytes):
    """A URL that leads to the same server. `on_bytes` sees each piece, and cuts the line by returning true."""
    server = urlsplit(url)

    def pipe(reader, writer, is_answer):
        with contextlib.suppress(OSError):
            while (data := reader.recv(1 << 16)) and not on_bytes(data, is_answer):
                writer.sendall(data)
        for end in (reader, writer):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", server.port))
                for arguments in [(near, far, False), (far, near, True)]:
                    threading.Thread(target=pipe, args=arguments, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield url.replace(f":{server.port}/", f":{listener.getsockname()[1]}/")


def test_postgres_types(postgres, attach):
    postgres.run(r"""CREATE TABLE "Odd ""Name" AS SELECT 12345678901234567890123456.123456789012::numeric(38, 12) AS exact,
        1 / 3::numeric AS free, timestamptz '2026-01-01 09:00:00.000001+09' AS zoned, timestamp '9999-12-31 01:02:03' AS plain,
        date '2026-02-03' AS day, time '10:11:12.5' AS clock, 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'::uuid AS uid,
        '{"a": [1]}'::jsonb AS doc, '\x00ff'::bytea AS raw, 0.1::float8 + 0.2::float8 AS sum, '-Infinity'::real AS low, true AS flag,
        ARRAY[1, NULL] AS list, 'é'::char(3) AS "a""b", NULL::smallint AS nothing""")
    db = attach(postgres.url)
    expected = (
        Decimal("12345678901234567890123456.123456789012"), "0.33333333333333333333", dt.datetime(2026, 1, 1, 0, 0, 0, 1, dt.UTC),
        dt.datetime.fromisoformat("9999-12-31 01:02:03"), dt.date(2026, 2, 3), dt.time(10, 11, 12, 500000), "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        '{"a": [1]}', b"\0\xff", 0.1 + 0.2, float("-inf"), True, "{1,NULL}", "é", None,
    )  # fmt: skip
    assert db.sql('CREATE TABLE copy AS FROM shop.public."odd ""name"; FROM copy').fetchall() == [expected]
    for name, value in zip(db.sql("FROM copy").columns[:-2], expected, strict=False):
        assert len(db.sql(f'FROM shop."Odd ""Name" WHERE "{name}" = ?', [value])) == 1, name
    assert db.sql("""SELECT doc->>'$.a[0]' FROM shop."Odd ""Name" """).fetchall() == [("1",)]

    postgres.run("CREATE TABLE hosts AS SELECT '10.0.0.1'::inet AS ip")
    assert db.sql("FROM shop.hosts WHERE ip = '10.0.0.1'").fetchall() == [("10.0.0.1",)]

    postgres.run("CREATE TABLE endless AS SELECT 'infinity'::timestamp AS ends")
    with pytest.raises(hindsql.InvalidError, match="column ends"):
        db.sql("FROM shop.endless")


def test_mysql_types(mariadb, attach):
    mariadb.run("""CREATE TABLE `a``b` (big BIGINT UNSIGNED, tiny TINYINT UNSIGNED, exact DECIMAL(38, 10), huge DECIMAL(65, 0),
            zoned TIMESTAMP(6), plain DATETIME(6), uid UUID, doc JSON, raw VARBINARY(4), bits BIT(9), single FLOAT, kind ENUM('x', 'y'),
            old VARCHAR(4) CHARACTER SET latin1, span TIME);
        INSERT INTO `a``b` VALUES (18446744073709551615, 255, 1234567890123456789012345678.0123456789, 1, '2026-01-01 09:00:00.000001',
            '9999-12-31 01:02:03', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"a": "😀"}', x'00ff', 257, 16777216, 'y', 'é', '-100:00:00')""")
    db = attach(mariadb.url)
    expected = (
        2**64 - 1, 255, Decimal("1234567890123456789012345678.0123456789"), "1", dt.datetime(2026, 1, 1, 0, 0, 0, 1, dt.UTC),
        dt.datetime.fromisoformat("9999-12-31 01:02:03"), "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", '{"a": "😀"}', b"\0\xff", 257, 16777216.0,
        "y", "é", "-100:00:00",
    )  # fmt: skip
    assert db.sql('CREATE TABLE copy AS FROM shop."a`b"; FROM copy').fetchall() == [expected]
    for name, value in zip(db.sql("FROM copy").columns, expected, strict=True):
        assert len(db.sql(f'FROM shop."a`b" WHERE "{name}" = ?', [value])) == 1, name
    mariadb.run("CREATE TABLE years (y YEAR); INSERT INTO years VALUES (2026), (1999)")
    assert len(db.sql("FROM shop.years WHERE y > 50")) == 2


def test_filters_are_sent_and_mean_what_they_do_here(source, attach):
    source.run(
        "CREATE TABLE words (id INT, w VARCHAR(9)); INSERT INTO words VALUES (1, 'a'), (2, 'A'), (3, 'a '), (4, 'it''s'), (5, NULL)"
    )
    sent = []
    with relay(source.url, lambda data, is_answer: not is_answer and sent.append(data)) as url:
        db = attach(url)
        db.sql("CREATE TABLE words AS FROM shop.words")
        for condition, is_sent in [
            ("w = 'a'", True),
            ("w = 'it''s' OR id < 2", True),
            ("id IN (1, 2, 3, 5) AND w IS NOT NULL", True),
            ("w <> 'a'", False),
            ("w < 'a'", False),
            (r"w = 'a\'", False),
        ]:
            sent.clear()
            there, here = (db.sql(f"FROM {table} WHERE {condition} ORDER BY id") for table in ["shop.words", "words"])
            assert there.fetchall() == here.fetchall(), condition
            assert (b" WHERE " in b"".join(sent).rsplit(b"SELECT", 1)[1]) == is_sent, condition


def test_a_statement_reads_one_moment(source, attach):
    fill(source, "moving", 30_000)
    scans = []

    def delete_between_scans(data, is_answer):
        if not is_answer and b"moving" in data and b"SELECT" in data:
            scans.append(data)
            source.run(f"DELETE FROM moving WHERE id = {len(scans) + 1}")

    with relay(source.url, delete_between_scans) as url:
        sql = "SELECT count(a.id), count(b.id) FROM shop.moving a FULL JOIN shop.moving b ON a.id = b.id AND a.v = b.v"
        assert attach(url).sql(sql).fetchall() == [(30_000, 30_000)]
    assert len(scans) == 2


def test_a_connection_lost_midway_commits_nothing(source, attach):
    fill(source, "big", 50_000)
    db = attach(source.url)
    db.sql(f"{SNAPSHOT} FROM shop.big")
    source.run("DELETE FROM big WHERE id = 7")
    received = []
    cut = relay(source.url, lambda data, is_answer: received.append(len(data)) or sum(received) > 2_000_000)
    with cut as url, pytest.raises(hindsql.ResourceError, match="big"):
        attach(url).sql("REFRESH SNAPSHOT s")
    assert len(db.sql("DESCRIBE HISTORY s")) == 1
    assert attach(source.url).sql("REFRESH SNAPSHOT s").fetchall() == [(0, 0, 1, 49_999)]


def test_a_password_is_used_and_never_kept(source, tmp_path):
    fill(source, "few", 3)
    db = hindsql.connect(tmp_path)
    db.sql(f"ATTACH '{source.url.replace('@', f':{SECRET}@')}' AS shop")
    assert len(db.sql("FROM shop.few")) == 3
    assert SECRET not in str(db.sql("FROM system.query_log").fetchall())
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()]
    with pytest.raises(hindsql.Error, match="HINDSQL_PASSWORD_SHOP"):
        hindsql.connect(tmp_path).sql("FROM shop.few")
    with pytest.raises(hindsql.Error, match="can only be queried"):
        db.sql("DELETE FROM shop.few")
    with pytest.raises(hindsql.Error, match="there is no schema shop"):
        db.sql("DETACH shop; FROM shop.few")


def test_a_certificate_is_checked(source, attach, monkeypatch):
    with pytest.raises(hindsql.ResourceError, match="certificate"):
        attach(f"{source.url}?sslmode=require")
    monkeypatch.setenv("SSL_CERT_FILE", str(source.authority))
    attach(f"{source.url}?sslmode=verify-full")
