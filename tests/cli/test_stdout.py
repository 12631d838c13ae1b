"""Only a command's own output reaches stdout."""

import json

from tests.commands import call, spawn
from tests.specs import TINY, spec_of, train_here

TALKATIVE = """
import logging, os, sys
import complab, rich, torch

print("said on import")
logging.getLogger("talk").addHandler(logging.StreamHandler(sys.stdout))

class Echo(complab.Task):
    name = "echo"
    def generate(self, rng):
        print("said by the task")
        return (body := "".join(rng.choices("abcd", k=6))), body[0]

class Model(torch.nn.Embedding):
    def __init__(self, vocabulary):
        super().__init__(vocabulary, vocabulary)
        rich.print("said by the model")
        os.write(1, b"said by native code\\n")

class Descent(torch.optim.SGD):
    def step(self):
        logging.getLogger("talk").warning("said by the optimiser")
        super().step()

family = complab.Family("talk", Echo, [])
"""


def test_what_users_code_prints_goes_to_stderr(tmp_path):
    (path := tmp_path / "talk.py").write_text(TALKATIVE)
    train = TINY["train"] | {"optimizer": {"class": f"{path}:Descent"}}
    own = {"family": str(path), "model": {"class": f"{path}:Model"}, "train": train}
    (tmp_path / "e.yaml").write_text(json.dumps(TINY | own))
    planned = spawn("run", "e.yaml", "--dry-run", "--json", cwd=tmp_path)
    assert json.loads(planned.stdout)
    for speaker in ("on import", "by the task", "by the model", "by native code", "by the optimiser"):
        assert f"said {speaker}" in planned.stderr

    sampled = call("sample", "echo", "--family", path, "-n", 3)
    assert [json.loads(line)["task"] for line in sampled.stdout.splitlines()] == ["echo"] * 3
    result, folder = train_here(spec_of(**own), tmp_path)
    assert json.loads(call("eval", folder.path, "--json").stdout)["rows"][0]["accuracy"] == result.accuracy
