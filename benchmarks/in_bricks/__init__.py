"""The benchmarks written with Bricks."""
