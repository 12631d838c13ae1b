"""Every test runs on a file system that, like NFS, has no `flock` and cannot swap two files."""

import contextlib
import errno
import fcntl
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from filelock._filesystem import _exchange

from complab.storage.claims import LAPSE_SECONDS, MARKER, ClaimedError, claim, holder

HOLD = """
import pathlib, signal, sys
from complab.storage import claims
claims.TOUCH_SECONDS = 0.02
signal.signal(signal.SIGINT, signal.default_int_handler)
with claims.claim(pathlib.Path(sys.argv[1])):
    input("held\\n")
"""


@pytest.fixture(autouse=True)
def _like_nfs(monkeypatch):
    monkeypatch.delattr(fcntl, "flock")
    monkeypatch.setattr(_exchange, "_rename_call", lambda: (lambda *_: errno.EINVAL, 2))


@contextlib.contextmanager
def held_by_another(folder):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-uc", HOLD, folder], **pipes) as other:
        try:
            assert other.stdout.readline() == b"held\n"
            yield other
        finally:
            other.kill()


def left_behind(folder, **changes):
    with claim(folder):
        text = (folder / MARKER).read_text()
    for key, value in changes.items():
        text = re.sub(f"(?m)^{key}=.*", f"{key}={value}", text)
    (folder / MARKER).write_text(text)
    return folder / MARKER


def age(marker):
    os.utime(marker, (0, time.time() - LAPSE_SECONDS - 1))


def is_free(folder):
    with contextlib.suppress(ClaimedError), claim(folder):
        return True
    return False


def test_a_claim_holds_until_its_process_is_killed_even_if_nobody_collects_it(tmp_path):
    with held_by_another(tmp_path) as other:
        with pytest.raises(ClaimedError, match=f"^process {other.pid} on {socket.gethostname()}$"):
            claim(tmp_path).__enter__()
        other.kill()
        os.waitid(os.P_PID, other.pid, os.WEXITED | os.WNOWAIT)
        assert not holder(tmp_path) and (tmp_path / MARKER).exists()  # it only looked
        assert is_free(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_suspended_process_on_this_host_keeps_its_claim(tmp_path):
    with held_by_another(tmp_path) as other:
        psutil.Process(other.pid).suspend()
        os.waitid(os.P_PID, other.pid, os.WSTOPPED)
        age(tmp_path / MARKER)
        assert holder(tmp_path) and not is_free(tmp_path)


def test_a_holder_keeps_its_claim_fresh_and_stops_if_it_loses_it(tmp_path):
    with held_by_another(tmp_path) as other:
        age(tmp_path / MARKER)
        while time.time() - (tmp_path / MARKER).stat().st_mtime > LAPSE_SECONDS:
            assert other.poll() is None
        (tmp_path / MARKER).unlink()  # as another host does after a lapse
        with claim(tmp_path):
            assert other.wait(60) == -signal.SIGINT
            assert holder(tmp_path).startswith(f"process {os.getpid()} ")


def test_racing_claimants_never_hold_it_together_even_over_a_dead_owner(tmp_path):
    inside = []

    def contend(number):
        with contextlib.suppress(ClaimedError), claim(tmp_path):
            inside.append(number)
            time.sleep(0.01)
            together = len(inside)
            inside.remove(number)
            return together
        return 0

    with ThreadPoolExecutor(6) as pool:
        for _ in range(20):
            age(left_behind(tmp_path, host="another"))
            assert max(pool.map(contend, range(6))) == 1


@pytest.mark.parametrize(
    "owner",
    [
        {"host": "another", "pid": 2**22 + 1},
        {"host": f"{socket.gethostname()}?pidns-1", "pid": 2**22 + 1},  # another container
        {},  # our own process id, as if it had been reused
        {"pid": "damaged"},
    ],
)
def test_a_claim_whose_owner_cannot_be_seen_holds_until_it_goes_untouched(tmp_path, owner):
    marker = left_behind(tmp_path, **owner)
    assert holder(tmp_path) and not is_free(tmp_path)
    age(marker)
    assert not holder(tmp_path) and is_free(tmp_path)


def test_empty_markers_left_by_a_power_cut_lapse(tmp_path):
    for name in (MARKER, f"{MARKER}.guard"):
        (tmp_path / name).touch()
        age(tmp_path / name)
    assert is_free(tmp_path) and not list(tmp_path.iterdir())


def test_a_clock_ahead_of_the_file_servers_does_not_break_a_claim(tmp_path, monkeypatch):
    left_behind(tmp_path, host="another")
    later = time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: later)
    assert not is_free(tmp_path)


def test_a_claim_file_of_the_first_release_holds_nothing(tmp_path):
    owner = {"format_version": 1, "host": "another", "table": "", "user": 0, "pid": 7, "started": 1.0}
    (tmp_path / "claim.0123456789ab.json").write_text(json.dumps(owner))
    assert not holder(tmp_path) and is_free(tmp_path)
