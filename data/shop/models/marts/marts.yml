models:
  - name: orders
    columns:
      - name: status
        data_tests:
          - accepted_values:
              arguments: {values: [new, paid]}
  - name: customers
    columns:
      - name: customer_id
        data_tests: [unique]
  - name: big_orders
    columns:
      - name: customer_id
        data_tests: [not_null]
