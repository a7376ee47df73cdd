import pytest
import torch

from kerasish.backend.torch import onednn
from tests.support import assert_close, floats


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("shape", [(6, 4), (2, 3, 4)])
@pytest.mark.parametrize("strided", [False, True])
def test_it_gives_the_plain_products_values_and_two_derivatives(rng, shape, strided):
    leaves = [torch.tensor(floats(rng, *s), requires_grad=True) for s in (shape, (4, 10), (10,))]
    results = []
    for linear in onednn.linear, lambda x, kernel, bias: x @ kernel + bias:
        y = linear(leaves[0], *(leaf[..., :: 1 + strided] for leaf in leaves[1:]))
        first = torch.autograd.grad(y.sum() + y.sin().sum(), leaves, create_graph=True)
        second = torch.autograd.grad(sum(g.square().sum() for g in first), leaves)
        results.append([y, first, second])
    assert_close(*results, 1e-3)
