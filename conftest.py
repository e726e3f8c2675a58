# Without this, pytest would load the first module with doctests twice, and so define its primitives twice.
import bricks.tensor  # noqa: F401
