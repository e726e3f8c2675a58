"""The benchmarks written with PyTorch."""
