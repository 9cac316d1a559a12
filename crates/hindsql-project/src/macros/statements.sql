{# The macros that ask the database, or say where a node lands. #}

{% macro statement(name=none, fetch_result=false, auto_begin=true, language='sql') -%}
  {%- if execute -%}
    {%- set response, table = adapter.execute(caller()) -%}
    {%- if name is not none %}{% do store_result(name, response, table) %}{% endif -%}
  {%- endif -%}
{%- endmacro %}

{% macro run_query(sql) %}{% do return(adapter.execute(sql)[1] if execute else none) %}{% endmacro %}

{% macro load_relation(relation) -%}
  {% do return(adapter.get_relation(relation.database, relation.schema, relation.identifier)) %}
{%- endmacro %}

{% macro load_cached_relation(relation) %}{% do return(load_relation(relation)) %}{% endmacro %}

{% macro should_full_refresh() -%}
  {%- set configured = config.get('full_refresh') -%}
  {%- do return(flags.FULL_REFRESH if configured is none else configured) -%}
{%- endmacro %}

{% macro is_incremental() %}{% do return(adds_to_this | default(false)) %}{% endmacro %}

{% macro default__get_columns_in_relation(relation) -%}
  {% do return(adapter.get_columns_in_relation(relation)) %}
{%- endmacro %}

{% macro default__get_columns_in_query(select_sql) -%}
  {% do return(adapter.get_column_schema_from_query(select_sql) | map(attribute='name') | list) %}
{%- endmacro %}

{% macro get_column_schema_from_query(select_sql, select_sql_header=none) -%}
  {% do return(adapter.get_column_schema_from_query(select_sql)) %}
{%- endmacro %}

{% macro default__get_empty_subquery_sql(select_sql, select_sql_header=none) -%}
select * from ({{ select_sql }}
) limit 0
{%- endmacro %}

{% macro get_quoted_csv(column_names) -%}
  {% for name in column_names %}{{ adapter.quote(name) }}{{ ', ' if not loop.last }}{% endfor %}
{%- endmacro %}

{% macro default__create_schema(relation) %}{% do adapter.create_schema(relation) %}{% endmacro %}
{% macro default__drop_schema(relation) %}{% do adapter.drop_schema(relation) %}{% endmacro %}
{% macro default__drop_relation(relation) %}{% do adapter.drop_relation(relation) %}{% endmacro %}
{% macro default__truncate_relation(relation) %}{% do adapter.truncate_relation(relation) %}{% endmacro %}
{% macro default__rename_relation(from_relation, to_relation) %}{% do adapter.rename_relation(from_relation, to_relation) %}{% endmacro %}
{% macro drop_relation_if_exists(relation) %}{% if relation %}{% do adapter.drop_relation(relation) %}{% endif %}{% endmacro %}

{% macro default__create_table_as(temporary, relation, compiled_code, language='sql') -%}
create or replace {{ 'temporary' if temporary }} table {{ relation.include(database=not temporary, schema=not temporary) }} as
{{ compiled_code }}
{% endmacro %}

{% macro default__get_create_table_as_sql(temporary, relation, sql) %}{{ create_table_as(temporary, relation, sql) }}{% endmacro %}

{% macro default__create_view_as(relation, sql) -%}
create or replace view {{ relation }} as
{{ sql }}
{% endmacro %}

{% macro default__get_create_view_as_sql(relation, sql) %}{{ create_view_as(relation, sql) }}{% endmacro %}

{% macro default__make_temp_relation(base_relation, suffix='__dbt_tmp') -%}
  {% do return(api.Relation.create(identifier=base_relation.identifier ~ suffix)) %}
{%- endmacro %}

{% macro default__make_intermediate_relation(base_relation, suffix='__dbt_tmp') -%}
  {% do return(base_relation.replace_path(identifier=base_relation.identifier ~ suffix)) %}
{%- endmacro %}

{% macro default__make_backup_relation(base_relation, backup_relation_type, suffix='__dbt_backup') -%}
  {% do return(make_intermediate_relation(base_relation, suffix).incorporate(type=backup_relation_type)) %}
{%- endmacro %}

{% macro run_hooks(hooks, inside_transaction=true) -%}
  {%- for hook in hooks if hook.transaction == inside_transaction %}{% do run_query(render(hook.sql)) %}{% endfor -%}
{%- endmacro %}

{% macro set_sql_header(config) %}{% do config.set('sql_header', caller()) %}{% endmacro %}

{% macro make_hook_config(sql, inside_transaction) %}{{ tojson({'sql': sql, 'transaction': inside_transaction}) }}{% endmacro %}
{% macro before_begin(sql) %}{{ make_hook_config(sql, false) }}{% endmacro %}
{% macro in_transaction(sql) %}{{ make_hook_config(sql, true) }}{% endmacro %}
{% macro after_commit(sql) %}{{ make_hook_config(sql, false) }}{% endmacro %}

{# A folder has neither roles nor comments, so a project's own materializations have none to set. #}
{% macro default__persist_docs(relation, model, for_relation=true, for_columns=true) %}{% endmacro %}
{% macro default__apply_grants(relation, grant_config, should_revoke=true) %}{% endmacro %}
{% macro should_revoke(existing_relation, full_refresh_mode=true) %}{% do return(false) %}{% endmacro %}

{% macro default__generate_database_name(custom_database_name=none, node=none) -%}
  {{ target.database if custom_database_name is none else custom_database_name }}
{%- endmacro %}

{% macro default__generate_schema_name(custom_schema_name=none, node=none) -%}
  {{ target.schema }}{{ '_' ~ custom_schema_name | trim if custom_schema_name is not none }}
{%- endmacro %}

{% macro generate_schema_name_for_env(custom_schema_name, node) -%}
  {{ custom_schema_name | trim if target.name == 'prod' and custom_schema_name is not none else target.schema }}
{%- endmacro %}

{% macro default__generate_alias_name(custom_alias_name=none, node=none) -%}
  {{ custom_alias_name or node.name ~ ('_v' ~ node.version | replace('.', '_') if node.version else '') }}
{%- endmacro %}

{# dbt-duckdb's: the rows go to a file, and the model is a view of it. #}
{% materialization external, default %}
  {%- set location = render(config.get('location') or '') -%}
  {%- set ending = location.rsplit('.', 1)[-1] | lower -%}
  {%- set format = config.get('format') or (ending if ending in ['csv', 'json'] else 'parquet') -%}
  {%- set location = location or target.external_root ~ '/' ~ this.identifier ~ '.' ~ format -%}
  {%- set options = dict(config.get('options', {})) -%}
  {%- if config.get('delimiter') %}{% do options.update(delimiter=config.get('delimiter')) %}{% endif -%}
  {%- set files = location ~ ('/**/*.' ~ format if options.partition_by else '') -%}
  {% do run_hooks(pre_hooks, false) %}{% do run_hooks(pre_hooks) %}
  {% call statement('main') -%}
    copy ({{ sql }}
    ) to '{{ escape_single_quotes(location) }}' (format {{ format }}
    {%- for name, value in options.items() if name != 'format' %}, {{ name }}
      {%- if name == 'partition_by' %} ({{ value.strip('()') }}){% else %} '{{ escape_single_quotes(value | string) }}'{% endif %}
    {%- endfor %})
  {%- endcall %}
  {% do drop_relation_if_exists(load_relation(this)) %}
  {% do run_query(create_view_as(this, 'select * from read_' ~ format ~ "('" ~ escape_single_quotes(files) ~ "')")) %}
  {% do run_hooks(post_hooks) %}{% do run_hooks(post_hooks, false) %}
{% endmaterialization %}
