# yaml-language-server: $schema=blueprint.schema.json
#
# One blueprint is one Airflow DAG. Only `name` and `source` are needed. To try this one:
#
#   export AIRFLOW_CONN_SOURCE_DB=postgresql://USER:PASSWORD@HOST:5432/DATABASE
#   headrace validate example --connect
#   headrace run example

name: example  # The DAG's id. Tables are named after it, as in formatted_example.orders.

source:
  type: postgres
  connection: source_db  # An Airflow connection.
#  include: ["public.*"]
#  exclude: ["*.tmp_*"]

# Without a schedule, the DAG runs on demand.
#schedule: "*/15 * * * *"
#timezone: Europe/Oslo
#airflow: {owner: data-platform, tags: [sales], retries: 3}

# Every table is copied as it is. Name only the exceptions.
#tables:
#  orders:
#    partition_by: ["month(ordered_at)"]
#  customers:
#    columns:
#      password_hash: {exclude: true}

#transforms:
#  daily_orders:
#    sql: SELECT ordered_at::date AS day, count(*) AS orders FROM formatted_example.orders GROUP BY day

#publish:
#  daily_orders:
#    from: transformed_example.daily_orders

#verify: {schedule: "@weekly"}
#notify:
#  - smtp: {to: data-platform@example.com}
