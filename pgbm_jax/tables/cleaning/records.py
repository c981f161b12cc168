"""What a selector stores of its columns."""

from pgbm_jax.tables.schema.columns import Schema

for_selector = Schema.digested
