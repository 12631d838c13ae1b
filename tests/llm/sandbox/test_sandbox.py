"""Limits and the sandbox, tried only on files and a listener that the tests set up."""

import json
import shutil
import socket
import uuid
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from complab.errors import InputError
from complab.llm import sandbox
from complab.llm.sandbox import Limits, run_program
from tests.commands import call, refusal
from tests.llm.chat.standin import serving

UNCONFINED = Limits(sandboxed=False)


@pytest.fixture
def sandboxed(bubblewrap):
    return Limits()


@pytest.fixture
def unconfined():
    return UNCONFINED


@pytest.fixture(params=["sandboxed", "unconfined"])
def either(request):
    limits = request.getfixturevalue(request.param)
    return lambda source, **changes: run_program(source, replace(limits, **changes))


@pytest.fixture(params=["is not installed", "does not work here"])
def no_sandbox(request, tmp_path, monkeypatch):
    if request.param == "does not work here":
        (tmp_path / "bwrap").symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", str(tmp_path))
    sandbox._why_unusable.cache_clear()
    yield f"bubblewrap {request.param}"
    sandbox._why_unusable.cache_clear()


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
    outcome = either(source, memory_bytes=2**27)
    assert (outcome.status, outcome.stdout) == (status, stdout)
    assert stderr in outcome.stderr


@pytest.mark.parametrize(
    "source", ["while True: pass", "import os, time\nos.closerange(1, 3)\ntime.sleep(60)"]
)
def test_a_program_that_never_ends_is_stopped(either, source):
    assert either(source, seconds=0.2).status == "time"


@pytest.mark.parametrize("source", ["while True: print('x' * 99)", "print('x' * 1000)"])
def test_output_is_cut_at_the_limit(either, source):
    outcome = either(source, output_bytes=1000)
    assert (outcome.status, len(outcome.stdout)) == ("output", 1000)


def test_children_count_towards_memory(either):
    source = "import os, time\nos.fork()\nheld = b'x' * 70 * 2**20\ntime.sleep(60)"
    assert either(source, memory_bytes=2**27).status == "memory"


@pytest.mark.parametrize("new_session", [False, True])
def test_children_end_with_the_program(either, new_session):
    mark = uuid.uuid4().hex
    source = f"""
import subprocess, sys, time
command = [sys.executable, "-S", "-c", "import time; time.sleep(60)", "{mark}"]
print(subprocess.Popen(command, start_new_session={new_session}).pid > 0)
time.sleep({0.5 * new_session})
"""
    assert either(source).stdout == "True\n"
    assert [p for p in psutil.process_iter(["cmdline"]) if mark in (p.info["cmdline"] or [])] == []


def test_each_program_starts_empty_and_hashes_alike(either, monkeypatch):
    monkeypatch.setenv("A_SECRET", "1")
    source = "import os\nprint(dict(os.environ), os.listdir(), hash('a'))\nopen('left', 'w').write('x')"
    first, second = either(source), either(source)
    assert first == second
    assert first.status == "ok"
    assert first.stdout.startswith("{} [] ")


def test_the_scratch_folder_is_removed():
    folder = run_program(
        "import os\nopen('left', 'w').write('x')\nprint(os.getcwd())", UNCONFINED
    ).stdout.strip()
    assert Path(folder).is_absolute()
    assert not Path(folder).exists()


@pytest.mark.parametrize(("kind", "reached"), [("sandboxed", False), ("unconfined", True)])
def test_only_the_sandbox_keeps_a_program_from_files_and_the_network(request, tmp_path, kind, reached):
    limits = request.getfixturevalue(kind)
    (tmp_path / "private").write_text("words")
    assert (
        run_program(f"print(open({str(tmp_path / 'private')!r}).read())", limits).stdout == "words\n"
    ) == reached
    run_program(f"open({str(tmp_path / 'planted')!r}, 'w')", limits)
    assert (tmp_path / "planted").exists() == reached
    with socket.create_server(("127.0.0.1", 0)) as listener:
        outcome = run_program(f"import socket\nsocket.socket().connect({listener.getsockname()})", limits)
    assert (outcome.status == "ok") == reached


def test_inside_the_sandbox_only_the_scratch_folder_is_writable(sandboxed):
    source = """
import os
places = ["/", "/dev", os.path.dirname(os.__file__), "."]
print([bool(os.statvfs(place).f_flag & os.ST_RDONLY) for place in places])
"""
    assert run_program(source).stdout == "[True, True, True, False]\n"


def test_without_a_sandbox_a_program_is_not_run(no_sandbox):
    with pytest.raises(InputError, match=no_sandbox):
        run_program("print(1)")


@pytest.mark.parametrize("command", ["trace", "prompt"])
def test_without_a_sandbox_commands_refuse_unless_told_to_run_unconfined(
    no_sandbox, command, tmp_path, monkeypatch
):
    monkeypatch.setattr("complab.llm.results._IMAGES", {})
    code = f"open({str(tmp_path / 'planted')!r}, 'w')\ndef f(): return 1"
    (tmp_path / "t.jsonl").write_text(json.dumps({"task_id": 11, "code": code, "test_list": ["assert f()"]}))
    with serving(lambda body: f"```python\n{code}\n```") as server:
        asking = f"--task pen --strategy cot --strategy code -n 1 --model m --base-url {server.url}".split()
        flags = [
            command,
            *(asking if command == "prompt" else [tmp_path / "t.jsonl"]),
            "--out",
            tmp_path / "o",
        ]
        assert "Add `--run-code`" in refusal(call(*flags, "--allow-unconfined"))
        message = refusal(call(*flags, "--run-code"))
        assert no_sandbox in message and "apt install bubblewrap" in message
        assert (server.seen, (tmp_path / "planted").exists(), (tmp_path / "o").exists()) == ([], False, False)
        assert call(*flags, "--run-code", "--allow-unconfined").stderr.count(no_sandbox) == 1
    assert (tmp_path / "planted").exists()


def test_allowing_unconfined_programs_does_not_switch_a_working_sandbox_off(sandboxed):
    assert sandbox.choose_sandbox(allow_unconfined=True)
