"""What the framework adds to the work itself."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from pytorch_lightning import Trainer
from pytorch_lightning.strategies import SingleDeviceStrategy

from benchmarks.speed.measuring import Row, spec_of, started
from complab.config.runtime import Runtime
from complab.training import module
from complab.training.datamodule import TaskDataModule
from complab.training.trainer import fit


@contextlib.contextmanager
def _timing(places: list[tuple[Any, str]]) -> Iterator[list[float]]:
    """Collects the seconds of every call to the given attributes."""
    spent: list[float] = []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments, **keywords)
            spent.append(time.perf_counter() - start)
            return result

        return wrapper

    with contextlib.ExitStack() as stack:
        for owner, name in places:
            stack.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name))))
        yield spent


def lightning(runtime: Runtime) -> Iterator[Row]:
    """A bare loop's calls are timed inside a real run. Two separate runs differ by more than 5% by chance."""
    bare = [
        (TaskDataModule, "batch"),
        (SingleDeviceStrategy, "training_step"),
        (module.TaskModule, "score"),
    ]
    saving = runtime.model_copy(update={"checkpoint_seconds": 5})
    for budget in (8, 8000):
        spec = spec_of(
            "hss",
            budget,
            {"model": "50k", "train.steps": 2000, "train.batch_size": 64, "train.stop_at": None},
        )
        with (
            _timing([(Trainer, "fit")]) as whole,
            _timing(bare) as work,
        ):
            fit(started(spec, saving))
        inside = sum(work)
        note = f"overhead {whole[0] / inside - 1:.1%}, with a checkpoint every 5 s"
        yield Row(
            f"Lightning over a bare loop, budget {budget:,}",
            "steps/s",
            2000 / inside,
            2000 / whole[0],
            inside / whole[0],
            note,
        )
