"""The library's functions under `jit`. Called bare, each of their many small operations is compiled apart."""

import jax

from pgbm_jax import energy, inference


def _jitted(function, *static):
    return jax.jit(function, static_argnames=("model", *static))


conditional = _jitted(energy.conditional, "name")
total_energy = _jitted(energy.total_energy)
exact_log_partition = _jitted(inference.exact_log_partition)
free_energy = _jitted(inference.free_energy)
free_energy_bound = _jitted(inference.free_energy_bound, "sweeps")
log_likelihood = _jitted(inference.log_likelihood, "chains", "steps", "posterior_chains", "posterior_steps", "context")
log_posterior = _jitted(inference.log_posterior, "name")
mean_field = _jitted(inference.mean_field, "sweeps")
random_state = _jitted(inference.random_state, "batch_shape", "map_shape")
