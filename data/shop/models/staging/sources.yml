# Made-up data. A file of orders arrives each day, and the customers' file is replaced each week.
sources:
  - name: raw
    config: {loaded_at_field: updated_at}
    tables:
      - name: orders
        config:
          tags: [daily]
          meta: {external_location: "raw/orders/*.csv"}
          freshness: {warn_after: {count: 1, period: day}}
      - name: customers
        config:
          tags: [weekly]
          meta: {external_location: "raw/customers.csv"}
          freshness: {warn_after: {count: 7, period: day}}
