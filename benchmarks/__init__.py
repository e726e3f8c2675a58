"""Bricks against JAX and PyTorch. Run it as ``python -m benchmarks [NAME ...]``."""
