import collections
import os

import numpy as np
import pytest

from kerasish import Layer, utils
from kerasish.base import atomic, naming, nest, registry, seeds

Point = collections.namedtuple("Point", "x y")


def random_nest(rng, depth=0):
    kind = rng.integers(5) if depth < 3 else 0
    if not kind:
        return rng.random()
    a, b = random_nest(rng, depth + 1), random_nest(rng, depth + 1)
    return [[a, b], (a, b), {"b": a, "a": b}, Point(a, b)][kind - 1]


def test_flatten_pack_and_paths_agree(rng):
    for _ in range(100):
        structure = random_nest(rng)
        leaves = nest.flatten(structure)
        assert repr(nest.pack(structure, leaves)) == repr(structure)
        for path, leaf in zip(nest.paths(structure), leaves, strict=True):
            found = structure
            for key in path:
                found = found[key]
            assert found == leaf
    assert nest.flatten({"b": 1, "a": 2}) == [2, 1]


def test_snake_case_is_kerass(keras):
    from keras.src.utils.naming import to_snake_case

    for name in [*dir(keras.layers), *dir(keras.optimizers), "My_Block", "_Inner", "VAE2dModel"]:
        assert naming.snake_case(name) == to_snake_case(name)


def test_a_class_is_found_by_scope_or_registration_and_never_imported():
    class Mine(Layer):
        def __init__(self, *sizes, table=None):
            super().__init__()
            self.sizes = sizes

    config = registry.serialize(Mine(1, 2, table=np.arange(2)))
    with pytest.raises(ValueError, match="Unknown custom object 'Mine'"):
        registry.revive(config)
    with utils.custom_object_scope({"Mine": Mine}):
        assert registry.serialize(registry.revive(config)) == config
    utils.register_keras_serializable("test")(Mine)
    try:
        assert registry.revive(registry.serialize(Mine(3))).sizes == (3,)
    finally:
        del utils.get_custom_objects()["test>Mine"]
    with pytest.raises(ValueError, match="Unknown custom object 'system'"):
        registry.revive({"module": "os", "class_name": "function", "config": "system"})


def test_seed_streams_are_reproducible_and_distinct():
    first, again, other = (seeds.SeedGenerator(seed) for seed in (1, 1, 2))
    draws = [[stream.next() for _ in range(1000)] for stream in (first, again, other)]
    assert draws[0] == draws[1] and len({*draws[0], *draws[2]}) == 2000


@pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")
def test_an_atomic_write_keeps_links_permissions_and_other_writers_files(tmp_path):
    target, link = tmp_path / "file", tmp_path / "link"
    target.write_bytes(b"old")
    target.chmod(0o600)
    link.symlink_to(target)
    with pytest.raises(KeyboardInterrupt), atomic.atomic_write(link) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert target.read_bytes() == b"old"
    with atomic.atomic_write(link) as slow:
        slow.write(b"slow")
        with atomic.atomic_write(link) as quick:
            quick.write(b"quick")
    assert link.is_symlink() and target.read_bytes() == b"slow"
    assert target.stat().st_mode & 0o777 == 0o600 and len(os.listdir(tmp_path)) == 2
