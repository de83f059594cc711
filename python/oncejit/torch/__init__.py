"""The built-in operations on PyTorch tensors, with autograd and torch.compile."""

from oncejit.torch._rope import rope

__all__ = ["rope"]
