"""The kernels for sharded weights. `tests/training/test_sharded.py` has worlds of two and three."""

from tests.backend.suite import covers
from tests.support import run_python
from tests.training.several.launch import environment, free_port


@covers("sharded save_shards shard_reader")
def test_a_sharded_tensor_in_a_world_of_one(k, tmp_path):
    script = f"""
        import numpy as np
        from kerasish.backend.selection import kernels as k

        tensor = k.sharded(k.from_numpy(np.arange(3, dtype="float32")))
        assert k.to_numpy(tensor.gather()).tolist() == [0, 1, 2]
        k.assign(tensor.part, tensor.part * 2)
        assert k.to_numpy(tensor.gather()).tolist() == [0, 2, 4]
        for value in 5, 7:
            assert k.to_numpy(tensor.reduce(k.full((3,), value, "float32"))).tolist() == [value] * 3
        k.save_shards({str(tmp_path)!r}, {{"a": (tensor.part, 3)}})
        reader = k.shard_reader({str(tmp_path)!r})
        assert (reader.size_of("a"), reader.size_of("b")) == (3, None)
        assert k.to_numpy(reader.whole("a")).tolist() == [0, 2, 4]
        assert k.to_numpy(tensor.join(reader.part("a"))).tolist() == [0, 2, 4]
    """
    world = dict(RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_port()))
    run_python(script, **environment(KERASISH_BACKEND=k.name, **world))


@covers("mark_gathered regathering is_in_backward")
def test_history_gathers_again_and_notices_changes(k):
    x, whole = k.source([1.0, 2.0]), k.tensor([3.0, 4.0])
    was_changed = k.mark_gathered(whole, lambda: k.tensor([5.0, 6.0]) * k.is_in_backward())
    with k.regathering():
        y = (x * whole[1:]).sum()
    k.assert_equal(k.gradients([y], [x])[0], [6.0, 6.0])
    assert not was_changed()
    k.assign(whole, whole + 1)
    assert was_changed()


@covers("placeholder behind_placeholder takes_placeholders")
def test_a_placeholder_reads_and_writes(k):
    import torch

    class Whole:
        shape, part, value = (2,), k.tensor([0.0]), k.tensor([1.0, 2.0])

        def read(self):
            return k.copy(self.value)

        def write(self, value):
            self.value = value

    x = k.placeholder(whole := Whole(), False)
    assert k.behind_placeholder(x) is whole and k.behind_placeholder(whole.part) is None
    x[1:].add_(1)
    k.assert_equal(x * 2, [2.0, 6.0])
    assert k.takes_placeholders(torch.nn.Linear(1, 1))
    assert not k.takes_placeholders(torch.nn.LSTM(1, 1))
