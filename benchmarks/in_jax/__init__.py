"""The benchmarks written with JAX."""
