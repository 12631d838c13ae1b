"""Capture, its check and its fallback, with a stand-in for CUDA graphs that runs on a CPU."""

import contextlib

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from complab.network import advance
from complab.training import ensemble, graphs
from tests.specs import finish_ensemble, spec_of, start_run
from tests.training.test_ensemble import PEN, fresh_process  # noqa: F401


class Tape(TorchDispatchMode):
    """Like a CUDA graph, it repeats operators on the very tensors that it saw, with none of our Python."""

    def __init__(self):
        super().__init__()
        self.calls, self.shared_pool = [], None

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator is not torch.ops.aten._local_scalar_dense.default, "a capture cannot read a value"
        result = operator(*args, **(kwargs or {}))
        if not operator.is_view:
            self.calls.append((operator, args, kwargs or {}, result))
        return result

    def replay(self):
        for operator, args, kwargs, result in self.calls:
            for old, new in zip(tree_leaves(result), tree_leaves(operator(*args, **kwargs)), strict=True):
                if old is not None and old is not new:
                    old.data.copy_(new)

    def pool(self):
        return self.shared_pool or id(self)


@pytest.fixture
def tapes(monkeypatch):
    captured = []

    @contextlib.contextmanager
    def capture(tape, pool, stream, capture_error_mode):
        tape.shared_pool = pool
        captured.append(tape)
        with contextlib.ExitStack() as undo:  # a real capture runs nothing
            for own in ensemble._ensembles.values():
                undo.enter_context(graphs.restoring(own.stacked.changed_by_step(own.stacked.slots)))
            with tape:
                yield

    monkeypatch.setattr(graphs, "has_graphs", lambda device: True)
    stand_ins = {"CUDAGraph": Tape, "graph": capture, "Stream": object, "stream": contextlib.nullcontext}
    for name, stand_in in (stand_ins | {"synchronize": lambda: None}).items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    return captured


def train(root, compile):
    """Runs of two vocabularies and many rates, with dropout. They number 4, 3, 1, 2 and 1 in turn."""
    settings = {"model.layers": 1, "model.dropout": 0.1, "train.eval_every": 2}
    specs = [
        spec_of(
            settings | {"train.steps": steps, "train.learning_rate": 1e-3 * steps},
            seed=seed,
            **PEN,
            arms={"own": {"subtasks": 10} if seed == 0 else {}},
        )
        for seed, steps in enumerate([10, 2, 4, 4, 2])
    ]
    runs = [start_run(spec, root, stack=8, compile=compile) for spec in specs]
    for _ in range(3):
        advance([run for run in runs[:4] if not run.ended])
    folders = finish_ensemble(runs)
    return [folder.weights.read_bytes() for folder in folders], [n for f in folders for n in f.read_notices()]


@pytest.fixture(scope="module")
def eager(tmp_path_factory):
    return train(tmp_path_factory.mktemp("eager"), "off")[0]


def test_each_size_is_captured_once_in_one_pool_and_replays_the_eager_steps(tapes, eager, tmp_path):
    assert train(tmp_path, "auto") == (eager, [])
    assert len(tapes) == 3 and len({tape.pool() for tape in tapes}) == 1


def test_a_replay_that_differs_is_not_used(tapes, eager, tmp_path, monkeypatch):
    replay = Tape.replay

    def without_its_last_kernels(tape):
        tape.calls = tape.calls[:-10]
        replay(tape)

    monkeypatch.setattr(Tape, "replay", without_its_last_kernels)
    weights, (notice,) = train(tmp_path, "auto")
    assert weights == eager and len(tapes) == 1 and "a replay and an eager step differ in `model." in notice


def test_a_failure_after_a_step_has_changed_the_weights_harms_no_run(tapes, eager, tmp_path, monkeypatch):
    replay = Tape.replay

    def failing_for_a_lone_run(tape):
        replay(tape)
        if len(tapes) == 2:
            raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(Tape, "replay", failing_for_a_lone_run)
    weights, (notice,) = train(tmp_path, "auto")
    assert weights == eager and notice.endswith("Capture failed: OutOfMemoryError: CUDA out of memory.")
