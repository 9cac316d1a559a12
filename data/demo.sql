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
