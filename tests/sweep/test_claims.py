import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from complab.storage.claims import LAPSE_SECONDS, ClaimedError, claim, holder

HOLD = """
import pathlib, sys
from complab.storage.claims import claim
with claim(pathlib.Path(sys.argv[1])):
    input("held\\n")
"""


def left_behind(folder, **changes):
    with claim(folder):
        owner = json.loads(next(folder.glob("claim.*.json")).read_text())
    path = folder / "claim.other.json"
    path.write_text(json.dumps(owner | changes))
    return path


def test_a_claim_holds_until_its_process_is_killed(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", HOLD, tmp_path], **pipes) as other:
        other.stdout.readline()
        with pytest.raises(ClaimedError, match=f"process {other.pid}"), claim(tmp_path):
            pass
        other.kill()
    with claim(tmp_path):
        assert len(list(tmp_path.iterdir())) == 1
    assert not list(tmp_path.iterdir())


def test_racing_claimants_never_hold_it_together(tmp_path):
    inside = []

    def contend(number):
        try:
            with claim(tmp_path):
                inside.append(number)
                time.sleep(0.01)
                together = len(inside)
                inside.remove(number)
                return together
        except ClaimedError:
            return 0

    with ThreadPoolExecutor(6) as pool:
        assert max(pool.map(contend, range(24))) == 1


@pytest.mark.parametrize("elsewhere", [{"host": "another"}, {"table": "another container"}])
def test_a_claim_from_elsewhere_holds_until_it_goes_untouched(tmp_path, elsewhere):
    path = left_behind(tmp_path, pid=2**22 + 1, **elsewhere)
    assert holder(tmp_path)
    os.utime(path, (0, time.time() - LAPSE_SECONDS - 1))
    assert not holder(tmp_path)


def test_a_clock_ahead_of_the_file_servers_does_not_break_a_claim(tmp_path, monkeypatch):
    left_behind(tmp_path, host="another")
    later = time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(ClaimedError), claim(tmp_path):
        pass


def test_a_reused_process_id_or_a_damaged_claim_holds_nothing(tmp_path):
    path = left_behind(tmp_path, started=1.0)
    assert not holder(tmp_path)
    path.write_text("{")
    assert not holder(tmp_path)
