import torch
import torch.nn.functional as F

from kerasish import losses


def test_values_and_two_orders_of_gradients_are_torchs():
    logits = (5 * torch.randn(7, 1500)).requires_grad_()
    labels, weights = torch.tensor([0, 1499, 3, 3, -100, 20, 700]), torch.rand(7)

    def results(values):
        total = (values * weights).sum()
        (first,) = torch.autograd.grad(total, logits, retain_graph=True)
        (again,) = torch.autograd.grad(total, logits, create_graph=True)
        return values, first, again, *torch.autograd.grad(again.square().sum(), logits)

    ours = results(losses.sparse_categorical_crossentropy(labels, logits, True, ignore_class=-100))
    theirs = results(F.cross_entropy(logits, labels, reduction="none"))
    for found, wanted in zip(ours, theirs, strict=True):
        torch.testing.assert_close(found.as_subclass(torch.Tensor), wanted)
