-- An order comes again whenever it changes, and its latest row wins.
{{ config(materialized='replacing', unique_key='order_id', version='updated_at') }}

select * from {{ ref('stg_orders') }}
