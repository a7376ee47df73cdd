import json
import os
import shutil
import sys

import pytest

from kerasish import hub
from kerasish.base.errors import FileError
from tests.hub.samples import TEXTS, task


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_missing_extra_is_named(presets, monkeypatch):
    model, _ = task(presets, "gpt2")
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(ImportError, match=r"kerasish\[hub\]"):
        model.enable_lora(2)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match=r"kerasish\[hub\]"):
        task(presets, "gpt2")


def test_an_unknown_preset(transformers, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(FileError, match="'nobody/nothing'.*Check the name"):
        hub.Backbone.from_preset("nobody/nothing")
    with pytest.raises(FileNotFoundError, match="no folder"):
        hub.Backbone.from_preset(tmp_path / "absent")
    with pytest.raises(FileError, match="no config.json"):
        hub.Backbone.from_preset(tmp_path)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
@pytest.mark.parametrize("is_lost", [False, True])
def test_a_broken_file(presets, tmp_path, name, is_lost):
    path = shutil.copytree(presets / "gpt2", tmp_path / "broken") / name
    path.unlink() if is_lost else path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(FileError, match="cannot load the preset.*broken"):
        hub.CausalLM.from_preset(path.parent)


def test_a_preset_for_another_task_is_refused(presets):
    with pytest.raises(FileError, match="Pass num_classes"):
        hub.TextClassifier.from_preset(presets / "bert")
    with pytest.raises(FileError, match="no form for this task"):
        hub.ImageClassifier.from_preset(presets / "bert", num_classes=2)
    with pytest.raises(FileError, match="missing or have another shape"):
        hub.CausalLM.from_preset(presets / "bert")
    with pytest.raises(ValueError, match="sees the tokens"):
        hub.CausalLM.from_preset(presets / "bert", load_weights=False)


def test_a_presets_code_runs_only_if_asked(presets, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path))
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("PRESET_CODE", "idle")
    folder = shutil.copytree(presets / "bert", tmp_path / "custom")
    (folder / "own.py").write_text(
        "import os\nimport transformers\nos.environ['PRESET_CODE'] = 'ran'\n"
        "class Config(transformers.BertConfig):\n    model_type = 'own'\n"
        "class Model(transformers.BertModel):\n    config_class = Config\n"
    )
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | own))
    with pytest.raises(FileError, match="pass trust_remote_code=True"):
        hub.Backbone.from_preset(folder)
    assert os.environ["PRESET_CODE"] == "idle"
    assert hub.Backbone.from_preset(folder, trust_remote_code=True)(TEXTS).shape[2] == 16
    assert os.environ["PRESET_CODE"] == "ran"


@pytest.mark.parametrize("failing_move", [None, 1, 3, 7])
def test_a_failed_save_leaves_the_folder_as_it_was(presets, tmp_path, monkeypatch, failing_move):
    task(presets, "bert")[0].save_to_preset(tmp_path / "old")
    (tmp_path / "old" / "notes.txt").write_text("mine")
    model, before, moves, replace = task(presets, "gpt2")[0], contents(tmp_path), [], os.replace

    def fail(*args):
        moves.append(args)
        if failing_move in (None, len(moves)):
            raise OSError("The disk is full.")
        replace(*args)

    with monkeypatch.context() as patch:
        patch.setattr(*(os, "replace") if failing_move else (model.preprocessor, "save"), fail)
        for name in ["old"] if failing_move else ["old", "new"]:
            with pytest.raises(OSError, match="full"):
                model.save_to_preset(tmp_path / name)
    assert contents(tmp_path) == before
    model.save_to_preset(tmp_path / "old")
    assert hub.CausalLM.from_preset(tmp_path / "old").generate("a", 3) == model.generate("a", 3)
    assert (tmp_path / "old" / "notes.txt").read_text() == "mine"
