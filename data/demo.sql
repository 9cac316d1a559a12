-- Three nightly extracts of a made-up customers table become one history. Run from the repository's root.
CREATE SNAPSHOT customers_history WITH (
    unique_key = 'customer_id',
    strategy = 'timestamp',
    updated_at = 'updated_at',
    hard_deletes = 'invalidate'
) AS SELECT * FROM 'data/customers_day1.csv' WITH NO DATA;

REFRESH SNAPSHOT customers_history AT TIMESTAMP '2026-01-10 02:00:00';
-- Ada upgrades, and Emeka joins.
REFRESH SNAPSHOT customers_history AT TIMESTAMP '2026-01-11 02:00:00' FROM (SELECT * FROM 'data/customers_day2.csv');
-- Chen leaves.
REFRESH SNAPSHOT customers_history AT TIMESTAMP '2026-01-12 02:00:00' FROM (SELECT * FROM 'data/customers_day3.csv');

SELECT customer_id, name, plan, dbt_valid_from, dbt_valid_to FROM customers_history ORDER BY customer_id, dbt_valid_from;

SELECT customer_id, name, plan FROM customers_history FOR SYSTEM_TIME AS OF '2026-01-09' ORDER BY customer_id;

-- 10,000 orders and 2,000 updates are still 10,000 orders, with or without FINAL.
CREATE TABLE orders (id UInt64, status String, amount Decimal(12,2), updated_at DateTime)
ENGINE = ReplacingMergeTree(updated_at) ORDER BY id;

INSERT INTO orders SELECT number, 'new', 1000, toDateTime('2026-08-01 00:00:00') FROM numbers(10000);
INSERT INTO orders SELECT number, 'paid', 1000, toDateTime('2026-08-02 00:00:00') FROM numbers(2000);

SELECT
    (SELECT count() FROM orders) AS orders,
    (SELECT count() FROM orders FINAL) AS with_final,
    (SELECT count() FROM orders SETTINGS final = 0) AS stored;
