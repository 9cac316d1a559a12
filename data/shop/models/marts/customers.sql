select customer_id, name, plan, monthly_cents
from {{ ref('customers_history') }}
join {{ ref('plans') }} using (plan)
where dbt_valid_to is null
