"""The CUDA back end: printing a schedule's kernels, building them with NVRTC, and replaying them as graphs."""

from .device import describe_device
from .driver import DeviceError

__all__ = ["DeviceError", "describe_device"]
