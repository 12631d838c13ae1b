from types import SimpleNamespace

import pytest

from complab.config.runtime import Runtime
from complab.training import checkpoint


@pytest.mark.parametrize(("runs", "save_seconds"), [(1, 0.01), (1, 13), (64, 0.3)])
def test_checkpoints_come_every_minute_unless_they_would_take_5_percent(runs, save_seconds, monkeypatch):
    now, saves, hours = 0.0, 0, 2
    monkeypatch.setattr(checkpoint, "time", SimpleNamespace(monotonic=lambda: now))

    def save():
        nonlocal now, saves
        now, saves = now + save_seconds, saves + 1

    timers = [checkpoint.CheckpointTimer(Runtime(stack=runs)) for _ in range(runs)]
    while (now := now + 2) < 3600 * hours:
        for timer in timers:
            if timer.is_due:
                timer.save(save)
    assert saves * save_seconds / now < 0.05
    assert saves * save_seconds / now > 0.03 or saves > 55 * hours
