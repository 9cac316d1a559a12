select order_id, customer_id, status, cents, updated_at
from {{ source('raw', 'orders') }}
