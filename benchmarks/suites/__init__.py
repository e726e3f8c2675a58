"""The cases. Each module here lists some as ``CASES``."""
