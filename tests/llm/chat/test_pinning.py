"""Prompting and fine-tuning know a model by the same version."""

import json

import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import save_file

from complab.config.pretrained import find_checkpoint
from complab.errors import InputError
from complab.llm.client import open_model

OLD, NEW = "a" * 40, "b" * 40


def save_fixed_files(folder):
    """Written as fixed bytes, since the bytes that `transformers` saves change with its version."""
    folder.mkdir(parents=True, exist_ok=True)
    config = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}
    (folder / "config.json").write_text(json.dumps(config))
    save_file({"weight": np.zeros(2, np.float32)}, folder / "model.safetensors")
    for name in ("merges.txt", "tokenizer.model", "chat_template.jinja", "README.md"):
        (folder / name).write_text(name)


@pytest.fixture
def offline_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return tmp_path


def test_a_folders_version_is_the_one_that_stored_runs_and_replies_have(tmp_path):
    save_fixed_files(tmp_path)
    assert find_checkpoint(str(tmp_path)).reference == f"{tmp_path}@86248d43a3a128bf"
    assert open_model(str(tmp_path)).identity == {
        "sha256": "37acfbfe5399be3c8b59a3da77b1903a92bebccd924fd1344168543d2f0e8b08"
    }


def test_a_new_chat_template_gets_new_replies_and_keeps_its_runs(tmp_path):
    save_fixed_files(tmp_path)
    checkpoint, identity = find_checkpoint(str(tmp_path)), open_model(str(tmp_path)).identity
    (tmp_path / "chat_template.jinja").write_text("another")
    assert find_checkpoint(str(tmp_path)) == checkpoint
    assert open_model(str(tmp_path)).identity != identity


def test_a_name_on_the_hub_means_its_cached_commit_unless_it_gives_another(offline_cache):
    home = offline_cache / "models--lab--tiny"
    for commit in (OLD, NEW):
        save_fixed_files(home / "snapshots" / commit)
    (home / "refs").mkdir()
    (home / "refs" / "main").write_text(NEW)
    (home / "refs" / "v1").write_text(OLD)
    assert open_model("lab/tiny").identity == {"name": "lab/tiny", "revision": NEW}
    for reference, commit in (("lab/tiny", NEW), ("lab/tiny@v1", OLD), (f"lab/tiny@{OLD}", OLD)):
        found = find_checkpoint(reference)
        assert (found.reference, found.folder.name) == (f"lab/tiny@{commit}", commit)


@pytest.mark.parametrize(("find", "place"), [(open_model, "--model"), (find_checkpoint, "model.pretrained")])
def test_an_unknown_name_is_refused_where_it_was_given(offline_cache, find, place):
    with pytest.raises(InputError, match=f"^{place}: 'lab/absent' is not a folder, and Hugging Face"):
        find("lab/absent")
