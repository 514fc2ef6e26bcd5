"""Declared ops as PyTorch functions, with autograd."""

from axisfold.torch.wrapping import wrap

__all__ = ["wrap"]
