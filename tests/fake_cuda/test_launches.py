"""The default CUDA paths on fake tensors: their devices, dtypes, kernel launches and waits for the device."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("c++") or torch.backends.cuda.is_built(),
    reason="the stand-in device needs Linux, a C++ compiler and a torch that was built without CUDA",
)
HERE = Path(__file__).parent
PROGRAM = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); from tests.fake_cuda.counting import main; main()"


@pytest.fixture(scope="module")
def counts(tmp_path_factory):
    scratch, installed = tmp_path_factory.mktemp("fake-cuda"), Path(torch.__file__).parent
    library, lib = scratch / "device.so", installed / "lib"
    compiler = ["c++", "-std=c++20", "-shared", "-fPIC", f"-I{installed / 'include'}", HERE / "device.cpp"]
    subprocess.run(
        [*compiler, f"-L{lib}", f"-Wl,-rpath,{lib}", "-lc10", "-ltorch_cpu", "-o", library], check=True
    )
    command = [sys.executable, "-c", PROGRAM, library, scratch]
    printed = subprocess.run(command, cwd=HERE.parents[1], stdout=subprocess.PIPE, check=True).stdout
    return {name: Counter(found) for name, found in json.loads(printed).items()}


def test_no_path_launches_more_or_waits_more_often_than_it_should(counts):
    """With `-s` this prints the counts of docs/gpu.md."""
    limits = {
        "130k, 2 runs": (1450, 0),
        "options, 2 runs": (870, 0),
        "50k, 2 runs": (1080, 0),
        "50k, 4 runs": (1080, 0),
        "50k, 1 run": (980, 0),
        "around a replay": (3, 0),
        "chunk": (350, 1),
        "validation": (260, 1),
        "single step": (950, 0),
        "decoding": (140, 1),
    }
    for name, found in counts.items():
        launches = found.total() - found["wait"]
        print(f"{name}: {launches} launches, {found['wait']} waits")
        assert 0 < launches <= limits[name][0] and found["wait"] == limits[name][1], (name, found)
    assert counts["chunk"]["replay"] == 100


def test_an_ensemble_launches_the_same_kernels_for_more_runs_and_a_lone_run_fewer(counts):
    lone, two, four = (counts[f"50k, {runs}"] for runs in ("1 run", "2 runs", "4 runs"))
    assert two == four and two["_scaled_dot_product_flash_attention_backward"] == 2
    assert lone.total() < two.total()
