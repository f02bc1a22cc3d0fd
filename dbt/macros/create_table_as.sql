{#
  Adds a model's layout to the statement that makes its table. Tables, incremental models and snapshots all come
  through here. A temporary relation is read once and dropped, so laying it out would only cost time.
#}
{% macro postgres__create_table_as(temporary, relation, sql) -%}
  {%- set layout = '' if temporary else staddle.layout_clauses() -%}
  {%- if not layout -%}
    {{ return(dbt.postgres__create_table_as(temporary, relation, sql)) }}
  {%- endif -%}

  {{ config.get('sql_header') or '' }}

  {% if config.get('contract').enforced -%}
    {{ get_assert_columns_equivalent(sql) }}
    create table {{ relation }} {{ get_table_columns_and_constraints() }} {{ layout }};
    insert into {{ relation }} ({{ adapter.dispatch('get_column_names', 'dbt')() }}) (
      {{ get_select_subquery(sql) }}
    );
  {%- else -%}
    create table {{ relation }} {{ layout }} as (
      {{ sql }}
    );
  {%- endif %}
{%- endmacro %}
