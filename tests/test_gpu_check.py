"""The check of a GPU node keeps its results whatever its parts do."""

import json
import time

import pytest

from benchmarks.gpu_check import Check, run_parts


def test_it_goes_on_after_a_failed_part_and_keeps_what_it_had_when_interrupted(tmp_path):
    def interrupted():
        raise KeyboardInterrupt

    check, out = Check("cpu", None, tmp_path, time.monotonic() + 300), tmp_path / "new" / "results.json"
    parts = {
        "refused": lambda: check._sweep({"family": "no-such-family"}),
        "late": lambda: Check("cpu", None, tmp_path, time.monotonic()).part("ensemble", 0.1),
        "slow": lambda: {"notices": ["Capture failed"]},
        "sound": lambda: {"runs": 1},
    }
    with pytest.raises(KeyboardInterrupt):
        run_parts(parts | {"last": interrupted}, {}, out)
    found = json.loads(out.read_text())["parts"]
    statuses = ["failed", "out of time", "fell back", "passed", "unfinished"]
    assert [part["status"] for part in found.values()] == statuses
    assert "no-such-family" in " ".join(found["refused"]["error"])
    assert [run_parts({name: parts[name]}, {}, out) for name in ("slow", "sound")] == [False, True]
