"""Plain torch tensors, whose gradients can be compared between Keras and kerasish."""

import torch

from kerasish.backend.torch.devices import current_device


def leaf(values):
    """On the device in use. Floats record their gradient."""
    x = torch.tensor(values, device=current_device())
    return x.requires_grad_(x.is_floating_point())
