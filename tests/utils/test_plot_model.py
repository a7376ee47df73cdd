import re
import shutil
from xml.etree import ElementTree

import pytest
from PIL import Image

import kerasish
from kerasish import Input, Model, Sequential, layers
from kerasish.utils import model_to_dot, plot_model

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")


def nested_model():
    a, b = Input((3,), name="a"), Input((3,), name="b")
    left, right = layers.Dense(2, name="left")(a), layers.Dense(2, name="right")(b)
    inner = Model({"p": a, "q": b}, [left, right], name="inner")
    x, y = Input((3,), name="x"), Input((3,), name="y")
    shared = layers.Dense(3, "relu", name="shared", trainable=False)
    first, second = inner({"q": shared(shared(x)), "p": y})
    return Model([x, y], [layers.Dense(1, name="head")(first), second])


def drawn(model, tmp_path, **options):
    """The text of each box by its name, and the arrows between names."""
    plot_model(model, tmp_path / "m.dot", show_layer_names=True, **options)
    source = (tmp_path / "m.dot").read_text()
    labels = re.findall(r"^(\d+) \[.*label=<(.*)>\];$", source, re.M)
    texts = {number: " ".join(re.sub("<.*?>", " ", label).split()) for number, label in labels}
    names = {number: text.split()[0] for number, text in texts.items()}
    arrows = {f"{names[a]}>{names[b]}" for a, b in re.findall(r"^(\d+) -> (\d+);$", source, re.M)}
    return {names[number]: text for number, text in texts.items()}, arrows


def test_arrows_follow_the_graph(tmp_path):
    _, arrows = drawn(nested_model(), tmp_path)
    assert arrows == {"x>shared", "shared>shared", "shared>inner", "y>inner", "inner>head"}
    _, arrows = drawn(nested_model(), tmp_path, expand_nested=True)
    assert arrows == {
        "x>shared", "shared>shared", "shared>b", "y>a", "a>left", "b>right", "left>head",
    }  # fmt: skip


def test_each_option_adds_its_fact(tmp_path):
    assert drawn(nested_model(), tmp_path)[0]["shared"] == "shared (Dense)"
    options = ["show_shapes", "show_dtype", "show_layer_activations", "show_trainable"]
    boxes, _ = drawn(nested_model(), tmp_path, **dict.fromkeys(options, True))
    assert boxes["shared"] == (
        "shared (Dense) Activation: relu Input: (None, 3) Output: (None, 3) Dtype: float32 "
        "Non-trainable"
    )


def test_other_kinds_of_model(tmp_path):
    class Custom(Model):
        def __init__(self):
            super().__init__(name="custom")
            self.part = layers.Dense(1, name="part")

        def call(self, x):
            return self.part(x)

    stack = Sequential([Input((2,), name="x"), layers.Dense(2, name="one"), custom := Custom()])
    assert drawn(stack, tmp_path)[1] == {"x>one", "one>custom"}
    assert list(drawn(custom, tmp_path)[0]) == ["custom"]
    assert list(drawn(custom, tmp_path, expand_nested=True)[0]) == ["part"]
    middle = stack.layers[0].output
    boxes, (arrow,) = drawn(Model(middle, kerasish.ops.abs(middle)), tmp_path)
    assert re.fullmatch(r"Input>abs\w*", arrow) and len(boxes) == 2


@needs_dot
def test_it_writes_a_picture(tmp_path):
    for rankdir in "TB", "LR":
        plot_model(nested_model(), tmp_path / "m.png", rankdir=rankdir, expand_nested=True, dpi=40)
        with Image.open(tmp_path / "m.png") as image:
            assert (image.height > image.width) == (rankdir == "TB")
    with pytest.raises(ValueError, match="could not draw the model as 'pgn'"):
        plot_model(nested_model(), tmp_path / "m.pgn")


@needs_dot
@pytest.mark.parametrize("name", ['<b>"x" & y &amp; z>];', "a\\N\\n b\\", "{été|猫}:'1'"])
def test_names_stay_text(tmp_path, name):
    inner = Sequential([Input((2,)), layers.Dense(1, name=name)], name=name)
    model = Sequential([Input((2,)), inner])
    plot_model(model, tmp_path / "m.svg", show_layer_names=True, expand_nested=True)
    texts = {node.text for node in ElementTree.parse(tmp_path / "m.svg").iterfind(".//{*}text")}
    assert {f"{name} (Dense)", f"{name} (Sequential)"} <= texts


def test_model_to_dot_gives_a_pydot_graph():
    assert len(model_to_dot(nested_model()).get_edges()) == 5


def test_errors_say_what_to_do(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="not built yet"):
        plot_model(Sequential([layers.Dense(1)]), tmp_path / "m.png")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ImportError, match="apt install graphviz"):
        plot_model(nested_model(), tmp_path / "m.png")
    assert not list(tmp_path.iterdir())
