{# The clauses of CREATE TABLE that the current model's configs ask for, or an empty string. #}
{% macro layout_clauses() %}
  {% set clauses = [] %}
  {% if config.get('dist') %}
    {% do clauses.append(staddle.distribution_clause(config.get('dist'))) %}
  {% endif %}
  {% if config.get('partition_by') %}
    {% do clauses.append('partition by ' ~ staddle.partition_expression(config.get('partition_by'))) %}
  {% endif %}
  {% if config.get('cluster_by') %}
    {% do clauses.append('cluster by ' ~ staddle.key_columns(config.get('cluster_by'))) %}
  {% endif %}
  {{ return(clauses | join(' ')) }}
{% endmacro %}


{% macro key_columns(columns) %}
  {{ return('(' ~ (columns if columns is string else columns | join(', ')) ~ ')') }}
{% endmacro %}


{# The styles have the names that dbt-redshift gives them. #}
{% macro distribution_clause(dist) %}
  {% set styles = {'all': 'replicated', 'even': 'randomly', 'auto': 'randomly'} %}
  {% set style = styles.get(dist | lower) if dist is string else none %}
  {{ return('distributed ' ~ (style or 'by ' ~ staddle.key_columns(dist))) }}
{% endmacro %}


{# A mapping is read as dbt-bigquery reads it: a time is cut to its granularity, and a number to its range's step. #}
{% macro partition_expression(partition_by) %}
  {% if partition_by is string %}
    {{ return(partition_by) }}
  {% elif partition_by is not mapping and partition_by is sequence and partition_by | length == 1 %}
    {{ return(staddle.partition_expression(partition_by[0])) }}
  {% elif partition_by is not mapping or not partition_by.get('field') %}
    {% do exceptions.raise_compiler_error(
      'partition_by must be one expression or a mapping with a "field", not ' ~ partition_by
    ) %}
  {% endif %}

  {% set field, steps = partition_by['field'], partition_by.get('range') %}
  {% if steps %}
    {{ return('floor((' ~ field ~ ' - (' ~ steps['start'] ~ '))::numeric / ' ~ steps['interval'] ~ ')') }}
  {% elif partition_by.get('data_type', 'date') | lower in ('date', 'datetime', 'timestamp', 'timestamptz') %}
    {{ return("date_trunc('" ~ partition_by.get('granularity', 'day') | lower ~ "', " ~ field ~ ')') }}
  {% endif %}
  {{ return(field) }}
{% endmacro %}
