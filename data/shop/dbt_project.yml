name: shop
version: "1.0.0"
profile: shop

vars:
  big_order_cents: 5000

models:
  shop:
    staging: {+materialized: view}
    marts: {+materialized: table}
