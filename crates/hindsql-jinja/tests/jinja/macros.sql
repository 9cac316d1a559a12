{% macro same(x) %}ignored{{ return(x) }}{% endmacro %}
{% macro push(list, item) %}{% do list.append(item) %}{% endmacro %}
{% macro fresh(list=[]) %}{% do list.append(1) %}{{ list }}{% endmacro %}
{% macro defaults(a, b=a ~ '!', c=none) %}{{ a }}|{{ b }}|{{ c }}{% endmacro %}
{% macro rest(a) %}{{ a }}{{ varargs }}{{ kwargs }}{% endmacro %}
{% macro wrap(tag='b') %}<{{ tag }}>{{ caller() }}</{{ tag }}>{% endmacro %}
{% macro each(items) %}{% for item in items %}{{ caller(item) }}{% endfor %}{% endmacro %}
{% macro maybe() %}{{ caller() if caller else 'alone' }}{% endmacro %}
{% macro relay() %}{% set body = caller %}{% call wrap('i') %}{{ body() }}{% endcall %}{% endmacro %}
{% macro returns_in_call() %}{% call wrap() %}{{ return('early') }}{% endcall %}after{% endmacro %}
{% macro first_over(limit) %}
  {% for x in xs %}{% set kept %}{% if x > limit %}{% do return(x) %}{% endif %}{% endset %}{% endfor %}
  {{ return(none) }}
{% endmacro %}
{% macro factorial(k) %}{{ return(1 if k < 2 else k * factorial(k - 1)) }}{% endmacro %}
{% macro typed(a: str, b: Dict[str, int] = {'k': 1}) %}{{ a }}{{ b }}{% endmacro %}
{% macro first_name(row) %}{{ row.names[0] }}{% endmacro %}
{% macro broken() %}{{ nothing.here }}{% endmacro %}
{%- macro spaced() -%}
  tight
{%- endmacro -%}
{% test positive(model, column='id') %}
select {{ column }} from {{ model }}
{% endtest %}
