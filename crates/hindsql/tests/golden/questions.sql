-- A script a line, which shows what no plain read does: old versions, options and private rows.
FROM counter VERSION AS OF 5
RESTORE TABLE counter TO VERSION AS OF 4; FROM counter
DESCRIBE shop.plain
INSERT INTO shop.plain (id) VALUES (3); SELECT note FROM shop.plain WHERE id = 3
INSERT INTO orders VALUES (2, 'late', 4, 0), (3, 'paid', 2, 0); OPTIMIZE TABLE orders FINAL; FROM orders ORDER BY id
REFRESH SNAPSHOT plans FROM CHANGES (FROM (VALUES (2, 'pro', DATE '2026-01-06'), (20, 'free', DATE '2026-01-06')) t(id, plan, at)); FROM plans ORDER BY ALL
REFRESH SNAPSHOT plans AT '2026-02-01'; FROM plans ORDER BY ALL
REFRESH SNAPSHOT marked AT '2026-02-01'; VACUUM RETAIN 0 HOURS; FROM marked ORDER BY ALL
