"""The commands of pgbm-jax. Each module has a `main` that reads flags, and a `run` that takes a config."""
