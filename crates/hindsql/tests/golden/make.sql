-- What each golden database was made by. Statements can be added only with a new format.
CREATE SCHEMA shop;
CREATE TABLE shop.plain (
    id INT PRIMARY KEY, big UBIGINT, price DECIMAL(12, 2), ratio DOUBLE, note TEXT DEFAULT 'none', raw BLOB, day DATE,
    at TIMESTAMP, zoned TIMESTAMPTZ, clock TIME, span INTERVAL, uid UUID, doc JSON, tags TEXT[], point STRUCT(x INT, y INT)
);
INSERT INTO shop.plain SELECT range, 18446744073709551615, 1.25, 'NaN', 'é' || range, 'ab', '2026-01-01', '9999-12-31', '2026-01-01 10:00:00+02',
    '10:30:00', INTERVAL 36 HOUR, '00000000-0000-4000-8000-000000000001', '{"a": 1}', ['x', NULL], {'x': 1, 'y': 2} FROM range(10);
DELETE FROM shop.plain WHERE id = 3;
ALTER TABLE shop.plain ADD COLUMN later INT;
CREATE VIEW shop.ids AS SELECT id FROM plain;
CREATE TABLE twin CLONE shop.plain;

CREATE TABLE orders (id UInt64, status String, ver UInt32, gone UInt8) ENGINE = ReplacingMergeTree(ver, gone) ORDER BY id;
INSERT INTO orders SELECT number, 'new', 1, 0 FROM numbers(20);
INSERT INTO orders VALUES (1, 'paid', 2, 0), (2, '', 5, 1);

CREATE SNAPSHOT plans WITH (unique_key = 'id', strategy = 'check', check_cols = ['plan'], updated_at = 'at', hard_deletes = 'invalidate')
AS SELECT range AS id, 'free' AS plan, DATE '2026-01-01' AS at FROM range(10) WITH NO DATA;
REFRESH SNAPSHOT plans AT '2026-01-02';
REFRESH SNAPSHOT plans AT '2026-01-05' FROM (SELECT range AS id, if(range = 1, 'pro', 'free') AS plan, DATE '2026-01-04' AS at FROM range(9));
REFRESH SNAPSHOT plans FROM CHANGES (FROM (VALUES (2, 'free', DATE '2026-01-08'), (20, NULL, DATE '2026-01-08')) t(id, plan, at)) DELETE WHEN plan IS NULL;
CREATE SNAPSHOT marked WITH (unique_key = 'id', strategy = 'timestamp', updated_at = 'at', hard_deletes = 'new_record', dbt_valid_to_current = '9999-12-31')
AS SELECT range AS id, DATE '2026-01-01' AS at FROM range(2) WITH NO DATA;
REFRESH SNAPSHOT marked AT '2026-01-02';
REFRESH SNAPSHOT marked AT '2026-01-03' FROM (SELECT 0 AS id, DATE '2026-01-01' AS at);

-- Past a checkpoint, and in the folder of a table that was dropped.
CREATE TABLE counter AS SELECT 'dropped' AS n;
DROP TABLE counter;
CREATE TABLE counter AS SELECT 0 AS n;
UPDATE counter SET n = n + 1;
UPDATE counter SET n = n + 1;
UPDATE counter SET n = n + 1;
UPDATE counter SET n = n + 1;
UPDATE counter SET n = n + 1;
UPDATE counter SET n = n + 1;
UPDATE counter SET n = n + 1;
UPDATE counter SET n = n + 1;
