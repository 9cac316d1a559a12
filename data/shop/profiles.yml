shop:
  target: dev
  outputs:
    dev: {type: hindsql, path: shop.hindsql, schema: dev}
    prod: {type: hindsql, path: shop.hindsql, schema: prod}
