"""As in the real torch, a question about GPUs passes through this folder."""

import torch


def is_available():
    return torch._C._cuda_getDeviceCount() > 0
