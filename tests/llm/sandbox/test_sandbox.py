"""Limits and walls, tried only on files and a listener that the tests set up."""

import shutil
import socket
import uuid
from pathlib import Path

import psutil
import pytest

from complab.llm.sandbox import Limits, bubblewrap, run_program


@pytest.fixture
def asked_afresh():
    bubblewrap._working_program.cache_clear()
    yield
    bubblewrap._working_program.cache_clear()


@pytest.fixture
def walled(asked_afresh, tmp_path):
    if not bubblewrap.walls(tmp_path, 2**20):
        pytest.skip("bubblewrap is missing, or does not work here")


@pytest.fixture
def bare(asked_afresh, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.fixture(params=["walled", "bare"])
def either(request):
    request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    ("source", "status", "stdout", "stderr"),
    [
        ("import math, sys\nprint('é', math.isqrt(49), repr(sys.stdin.read()))", "ok", "é 7 ''\n", ""),
        ("if __name__ == '__main__':\n    print(1)\n    exit()", "ok", "1\n", ""),
        ("print(1)\nx = 1 / 0", "error", "1\n", "x = 1 / 0"),
        ("def f(:", "error", "", "SyntaxError"),
        ("raise SystemExit(96)", "error", "", ""),
        ("import numpy", "error", "", "ModuleNotFoundError"),
        ("x = []\nwhile True: x.append(bytes(2**24))", "memory", "", ""),
        ("open('big', 'wb', 0).writelines(bytes(2**20) for _ in range(40))", "output", "", "OSError"),
    ],
)
def test_each_ending_gets_its_status(either, source, status, stdout, stderr):
    outcome = run_program(source, Limits(memory_bytes=2**27))
    assert (outcome.status, outcome.stdout) == (status, stdout)
    assert stderr in outcome.stderr


@pytest.mark.parametrize(
    "source", ["while True: pass", "import os, time\nos.closerange(1, 3)\ntime.sleep(60)"]
)
def test_a_program_that_never_ends_is_stopped(either, source):
    assert run_program(source, Limits(seconds=0.2)).status == "time"


@pytest.mark.parametrize("source", ["while True: print('x' * 99)", "print('x' * 1000)"])
def test_output_is_cut_at_the_limit(either, source):
    outcome = run_program(source, Limits(output_bytes=1000))
    assert (outcome.status, len(outcome.stdout)) == ("output", 1000)


def test_children_count_towards_memory(either):
    source = "import os, time\nos.fork()\nheld = b'x' * 70 * 2**20\ntime.sleep(60)"
    assert run_program(source, Limits(memory_bytes=2**27)).status == "memory"


@pytest.mark.parametrize("new_session", [False, True])
def test_children_end_with_the_program(either, new_session):
    mark = uuid.uuid4().hex
    source = f"""
import subprocess, sys, time
command = [sys.executable, "-S", "-c", "import time; time.sleep(60)", "{mark}"]
print(subprocess.Popen(command, start_new_session={new_session}).pid > 0)
time.sleep({0.5 * new_session})
"""
    assert run_program(source).stdout == "True\n"
    assert [p for p in psutil.process_iter(["cmdline"]) if mark in (p.info["cmdline"] or [])] == []


def test_each_program_starts_empty_and_hashes_alike(either, monkeypatch):
    monkeypatch.setenv("A_SECRET", "1")
    source = "import os\nprint(dict(os.environ), os.listdir(), hash('a'))\nopen('left', 'w').write('x')"
    first, second = run_program(source), run_program(source)
    assert first == second
    assert first.status == "ok"
    assert first.stdout.startswith("{} [] ")


def test_the_scratch_folder_is_removed(bare):
    folder = run_program("import os\nopen('left', 'w').write('x')\nprint(os.getcwd())").stdout.strip()
    assert Path(folder).is_absolute()
    assert not Path(folder).exists()


@pytest.mark.parametrize(("kind", "reached"), [("walled", False), ("bare", True)])
def test_only_walls_keep_a_program_from_files_and_the_network(request, tmp_path, kind, reached):
    request.getfixturevalue(kind)
    (tmp_path / "private").write_text("words")
    assert (run_program(f"print(open({str(tmp_path / 'private')!r}).read())").stdout == "words\n") == reached
    run_program(f"open({str(tmp_path / 'planted')!r}, 'w')")
    assert (tmp_path / "planted").exists() == reached
    with socket.create_server(("127.0.0.1", 0)) as listener:
        outcome = run_program(f"import socket\nsocket.socket().connect({listener.getsockname()})")
    assert (outcome.status == "ok") == reached


def test_inside_the_walls_only_the_scratch_folder_is_writable(walled):
    source = """
import os
places = ["/", "/dev", os.path.dirname(os.__file__), "."]
print([bool(os.statvfs(place).f_flag & os.ST_RDONLY) for place in places])
"""
    assert run_program(source).stdout == "[True, True, True, False]\n"


@pytest.mark.parametrize(("installed", "words"), [(False, "is not installed"), (True, "does not work here")])
def test_missing_walls_are_reported_once(asked_afresh, tmp_path, monkeypatch, capsys, installed, words):
    if installed:
        (tmp_path / "bwrap").symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [run_program("print(1)").stdout for _ in range(2)] == ["1\n", "1\n"]
    assert capsys.readouterr().err.count(f"bubblewrap {words}") == 1
