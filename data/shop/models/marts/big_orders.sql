select order_id, customer_id, cents
from {{ ref('orders') }}
where cents >= {{ var('big_order_cents') }}
