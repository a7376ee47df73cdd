import copy
import operator
import pickle
import sys

import pytest
import torch
from torch import nn

import kerasish
from kerasish import layers
from tests.support import assert_close, floats


def make():
    stack = [layers.Dense(4), layers.BatchNormalization(), layers.TorchModuleWrapper(nn.PReLU())]
    model = kerasish.Sequential([kerasish.Input((3,)), *stack, layers.Dense(1)])
    model.compile(kerasish.optimizers.SGD(0.1), "mse")
    return model


@pytest.fixture
def data(rng):
    return torch.tensor(floats(rng, 8, 3)), torch.tensor(floats(rng, 8, 1))


def step(module, x, y):
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    optimizer.zero_grad()
    nn.functional.mse_loss(module(x), y).backward()
    optimizer.step()


def assert_shared(module, model):
    tensors = module.state_dict(keep_vars=True).values()
    assert list(map(id, tensors)) == [id(v.storage) for v in model.weights]


def test_keys_are_paths_and_statistics_are_buffers():
    module = make().as_torch_module()
    statistics = ["layers.1.moving_mean", "layers.1.moving_variance"]
    assert list(module.state_dict()) == [
        *("layers.0.kernel", "layers.0.bias", "layers.1.gamma", "layers.1.beta", *statistics),
        *("layers.2.module.weight", "layers.3.kernel", "layers.3.bias"),
    ]
    assert [name for name, _ in module.named_buffers()] == statistics


def test_attribute_names_that_a_module_has_too():
    model = kerasish.Model()
    model.forward, model.training = kerasish.Variable(1.0), {"a.b": kerasish.Variable(2.0)}
    assert model.as_torch_module().state_dict() == {"forward": 1, "training.a%2Eb": 2}


def test_a_torch_optimizer_gives_what_fit_gives(data):
    model = make()
    twin, module = copy.deepcopy(model), model.as_torch_module()
    for _ in range(3):
        step(module, *data)
        twin.train_on_batch(*data)
    for ours, theirs in zip(model.get_weights(), twin.get_weights(), strict=True):
        assert_close(ours, theirs)


def test_it_follows_train_and_eval_and_gives_plain_tensors(data):
    model = make()
    module, mean = model.as_torch_module(), model.layers[1].moving_mean
    y = module.eval()(data[0])
    assert type(y) is torch.Tensor and not mean.numpy().any()
    assert_close(y.detach(), model.predict(data[0], verbose=0))
    nn.Sequential(module).train()(data[0])
    assert mean.numpy().any()


def test_gradients_reach_earlier_torch_modules_but_no_frozen_layer(data):
    model, first = make(), nn.Linear(3, 3)
    module = nn.Sequential(first, model.as_torch_module())
    step(module, *data)
    model.layers[0].trainable = model.layers[2].trainable = False
    step(module, *data)
    names = [name for name, p in module.named_parameters() if p.grad is None]
    assert names == ["1.layers.0.kernel", "1.layers.0.bias", "1.layers.2.module.weight"]
    assert all(p.requires_grad for p in module.parameters())


def test_it_stays_shared_whoever_changes_the_weights(data):
    model, other = make(), make()
    module = model.as_torch_module()
    model.fit(*data, verbose=0)
    assert_shared(module, model)
    other.as_torch_module().load_state_dict(module.state_dict())
    assert_close(other(data[0]), model(data[0]))
    model.set_weights(make().get_weights())
    module.to("cpu").float()
    assert_shared(module, model)
    for twin in copy.deepcopy(module), pickle.loads(pickle.dumps(module)):
        assert twin.kerasish_model is not model
        assert_shared(twin, twin.kerasish_model)


@pytest.mark.parametrize("how", ["assign", "functional_call"])
def test_torch_may_swap_the_tensors(how, data):
    model, other = make(), make()
    other.fit(*data, verbose=0)
    other.layers[2].module.weight.data.fill_(0.25)
    module, state = model.as_torch_module().eval(), other.as_torch_module().state_dict()
    with pytest.raises(RuntimeError, match="belongs to a torch module"):
        module.load_state_dict({"layers.2.module.weight": torch.ones(1)}, False, assign=True)
    del state["layers.2.module.weight"]
    if how == "assign":
        module.load_state_dict(state, strict=False, assign=True)
        assert_close(model(data[0]), other(data[0]))
    else:
        before = model(data[0])
        assert_close(torch.func.functional_call(module, state, data[0]).detach(), other(data[0]))
        assert_close(model(data[0]), before)


def test_refusals():
    with pytest.raises(ValueError, match="not built yet"):
        kerasish.Sequential([layers.Dense(1)]).as_torch_module()
    with pytest.raises(TypeError, match="a layer's dtype is fixed"):
        make().as_torch_module().double()


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = kerasish.Sequential([layers.Dense(4), layers.BatchNormalization()])
        self.head = nn.Sequential(layers.Dense(2), nn.Linear(2, 1))

    def forward(self, x):
        return self.head(self.body(x, training=self.training))


def test_a_torch_module_has_the_weights_of_the_layers_on_it(data):
    (x, y), net, other = data, Holder(), Holder()
    net(x), other(x)
    assert isinstance(net.body, kerasish.Sequential) and net.head[0].units == 2
    assert (len([*net.parameters()]), len([*net.buffers()])) == (8, 2)
    before = copy.deepcopy(net.state_dict())
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    nn.functional.mse_loss(net(x), y).backward()
    optimizer.step()
    assert not torch.equal(net.body.layers[0].kernel.value, before["body.layers/0/kernel"])
    other.load_state_dict(net.state_dict())
    for twin in other, copy.deepcopy(net), pickle.loads(pickle.dumps(net)):
        assert_close(twin.eval()(x), net.eval()(x))
        assert next(twin.parameters()) is twin.body.layers[0].kernel.storage
    assert not net.body.layers[0].training and net.train().body.layers[0].training
    net.body.trainable = net.head[0].trainable = False
    assert sum(p.requires_grad for p in net.parameters()) == 2
    assert net.to("cpu").float() is net


def test_a_layer_leaves_a_torch_module_as_a_module_does():
    net = nn.Module()
    for after in None, 3, nn.ReLU():
        net.part = make()
        net.part = after
        assert net.part is after and not [*net.parameters()]
    net.part = make()
    del net.part
    assert not hasattr(net, "part") and not [*net.parameters()]


def test_layers_in_a_module_in_a_model_count_once(data, tmp_path):
    model, other = (
        kerasish.Sequential([kerasish.Input((3,)), layers.TorchModuleWrapper(Holder())])
        for _ in range(2)
    )
    model.compile("sgd", "mse")
    model.fit(*data, verbose=0)
    model.save_weights(tmp_path / "m.weights.h5")
    other.load_weights(tmp_path / "m.weights.h5")
    assert len(model.weights) == 10
    assert_close(other(data[0]), model(data[0]))


def test_torchs_data_parallel_takes_a_model_itself(data, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    model, twin = make(), make()
    twin.set_weights(model.get_weights())
    assert list(model.modules()) == [model, *model.layers]
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        for runs in nn.parallel.DistributedDataParallel(model), twin:
            optimizer = torch.optim.SGD(runs.parameters(), 0.1)
            for _ in range(2):
                optimizer.zero_grad()
                nn.functional.mse_loss(runs(data[0]), data[1]).backward()
                optimizer.step()
    finally:
        torch.distributed.destroy_process_group()
    assert_close(model.get_weights(), twin.get_weights())


def test_an_optimizer_that_was_made_before_a_layers_weights_is_refused(data):
    def step(layer):
        net = nn.Sequential(nn.Linear(3, 2), layer)
        optimizer = torch.optim.Adam(net.parameters())
        net(data[0]).sum().backward()
        optimizer.step()

    step(layers.ReLU())
    with pytest.raises(RuntimeError, match="Adam was made before Dense 'late' had weights"):
        step(layers.Dense(1, name="late"))


def test_torch_on_a_symbolic_tensor_names_the_fix_and_operators_still_work():
    x = kerasish.Input((2,))
    for function in torch.relu, nn.Linear(2, 2), lambda x: torch.cat([x, x]):
        with pytest.raises(TypeError, match="got a symbolic tensor.*Lambda"):
            function(x)
    names = "add sub mul truediv floordiv mod pow matmul lt ge eq ne iadd imul"
    for tensor in torch.ones(2, 2), kerasish.ops.ones((2, 2)):
        for name in names.split():
            assert isinstance(getattr(operator, name)(tensor.clone(), x), kerasish.KerasTensor)
