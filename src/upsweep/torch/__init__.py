"""PyTorch's operators on Upsweep, for CPU and CUDA tensors, and a switch that routes to them."""

from upsweep.torch.routing import disable, enable, enabled, routed_calls

__all__ = [
    "disable",
    "enable",
    "enabled",
    "routed_calls",
]
