"""The cache of compiled kernels, with a one-function source that compiles at once."""

import ctypes
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from complab.config.model import ModelSettings
from complab.models import kernels
from complab.models.base import make_model
from complab.training.fast_paths import take_kernels

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="compiling needs a C++ compiler")


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    (path := tmp_path / "tiny.cpp").write_text('extern "C" int answer() { return 42; }')
    monkeypatch.setattr(kernels, "_SOURCE", path)
    monkeypatch.setattr(kernels, "library", kernels.library.__wrapped__)  # each call is a new process's first
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return path


@pytest.mark.parametrize(
    "damage",
    [lambda good: good[:4096] + bytes(4096) + good[8192:], lambda good: good[:5000], lambda good: b""],
    ids=["zeroed page", "truncated", "empty"],
)
def test_a_damaged_library_is_rebuilt_and_an_intact_one_is_reused(damage, monkeypatch):
    with monkeypatch.context() as patch:
        # A library that this process had loaded would not be read from its file again.
        patch.setattr(ctypes, "CDLL", Path)
        path = kernels.library()
    path.write_bytes(damage(path.read_bytes()))
    rebuilt = kernels.library()
    assert rebuilt.answer() == 42
    stamp = Path(rebuilt._name).stat().st_mtime_ns
    assert Path(kernels.library()._name).stat().st_mtime_ns == stamp


def test_a_node_without_a_compiler_uses_the_cached_library(monkeypatch):
    kernels.library()
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert kernels.library().answer() == 42


def test_several_workers_fill_an_empty_cache_at_once(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: kernels.library().answer(), range(4))) == [42] * 4
    assert {path.suffix for path in (tmp_path / "cache/complab").iterdir()} == {".so"}


def test_a_failure_names_its_cause_and_leaves_the_model_plain(source, monkeypatch):
    def warning():
        model = make_model(ModelSettings(width=8, layers=1, heads=2, feed_forward=8), 5)
        take_kernels(model, (warnings := []).append)
        assert model.fast_path is None
        return warnings[0]

    source.write_text("#error out of order")
    assert "out of order" in (said := warning()) and "Install" not in said
    monkeypatch.setenv("XDG_CACHE_HOME", str(source))
    assert (
        f"{source}/complab cannot be used (Not a directory)" in (said := warning()) and "Install" not in said
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(source.parent))
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert "no-such-compiler cannot be run" in (said := warning()) and "Install a C++ compiler" in said
