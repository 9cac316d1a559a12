select plan, count(*) as orders, sum(cents) as cents
from {{ ref('orders') }}
join {{ ref('customers') }} using (customer_id)
where status = 'paid'
group by plan
