"""A finished run is reused exactly while its tasks give the same samples."""

import sys

import pytest

import complab
from complab import api
from complab.data.digests import check_unchanged
from complab.sweep.driver import Driver
from complab.sweep.folder import SweepFolder
from complab.sweep.launch import opened
from complab.sweep.planning.reuse import pin_samples, was_tested_on_seen
from complab.tasks.hss import HighestSubsequenceSum
from tests.specs import TINY, spec_of, study_of, train_here

FAMILY = """
import pathlib, sys, complab
HERE = pathlib.Path(__file__).parent
sys.path.insert(0, str(HERE / "lib"))
import reuse_far, reuse_near
LETTERS = (HERE / "letters.txt").read_text()

class Words(complab.Task):
    name = "words"

    def generate(self, rng):
        body = "".join(rng.choices(LETTERS, k=reuse_near.LENGTH))
        return body, reuse_far.answer(body)

family = complab.Family("words", composed=Words, subtasks=[])
"""
EDITS = {"lib/reuse_far.py": "def answer(body): return body[::-1]", "letters.txt": "abcdefgz"}


@pytest.fixture
def family(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/reuse_far.py").write_text("def answer(body): return body")
    (tmp_path / "letters.txt").write_text("abcdefgh")
    (tmp_path / "reuse_near.py").write_text("LENGTH = 5")
    (tmp_path / "words.py").write_text(FAMILY)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield str(tmp_path / "words.py")
    for name in ("reuse_far", "reuse_near"):
        sys.modules.pop(name, None)


def planned(out, **changes):
    study = study_of(**changes)
    pin_samples(study, SweepFolder(out))
    return study.curves[-1].spec(64, 0, 0, {})


def test_a_notebook_that_has_imported_the_helpers_trains_again_after_each_edit(family, tmp_path):
    sys.path += [str(tmp_path), str(tmp_path / "lib")]
    __import__("reuse_near"), __import__("reuse_far")

    def run_id():
        table = complab.run({**TINY, "family": family}, tmp_path / "out", quiet=True, stack=2).table
        assert table.status.item() == "done"
        return table.run_id.item()

    first = run_id()
    (tmp_path / "lib/reuse_far.py").write_text(EDITS["lib/reuse_far.py"])
    assert run_id() != first
    (tmp_path / "lib/reuse_far.py").write_text("def answer(body): return body  # as before")
    assert planned(tmp_path / "out", family=family).id == first


@pytest.mark.parametrize("with_digests", [True, False])
@pytest.mark.parametrize("name", EDITS)
def test_stored_runs_are_reused_until_their_samples_change(family, tmp_path, name, with_digests):
    spec = planned(tmp_path, family=family) if with_digests else spec_of(family=family)
    train_here(spec, tmp_path)
    assert planned(tmp_path, family=family).id == spec.id == spec_of(family=family).id
    (tmp_path / name).write_text(EDITS[name])
    assert planned(tmp_path, family=family).id != spec.id


def test_an_edit_of_a_built_in_task_changes_only_the_runs_that_it_touches(tmp_path, monkeypatch):
    arms = [{"a": {}}, {"a": {"format": "scratchpad"}}, {"a": {"model": {"aux_heads": True}}}]
    before = [planned(tmp_path, arms=arm) for arm in arms]
    for spec in before:
        SweepFolder(tmp_path).run(spec.id).prepare(spec)
    monkeypatch.setattr(HighestSubsequenceSum, "steps", classmethod(lambda cls, body: ["y1"]))
    after = [planned(tmp_path, arms=arm) for arm in arms]
    assert [old.id == new.id for old, new in zip(before, after, strict=True)] == [True, False, True]
    with pytest.raises(complab.InputError, match="has been edited since this run was planned"):
        check_unchanged(before[1])


def test_a_family_that_workers_would_draw_differently_is_refused(family, tmp_path):
    (tmp_path / "words.py").write_text(FAMILY.replace("rng.choices(LETTERS", "rng.choices([*set(LETTERS)]"))
    with pytest.raises(complab.InputError, match="another process draws other samples"):
        complab.run({**TINY, "family": family}, tmp_path / "out")


@pytest.mark.parametrize(("family", "leaked"), [("perm", True), ("pen", False)])
def test_a_run_stored_without_digests_is_distrusted_only_if_it_had_seen_its_problems(
    tmp_path, family, leaked
):
    spec = spec_of({"data.relabel": True}, family=family)
    folder = SweepFolder(tmp_path).run(spec.id)
    folder.prepare(spec)
    assert was_tested_on_seen(folder, spec) == leaked
    folder.prepare(planned(tmp_path, settings={"data.relabel": True}, family=family))
    assert not was_tested_on_seen(folder, spec)


def test_sweeps_in_two_folders_are_not_pooled_if_a_task_changed_between_them(tmp_path, monkeypatch):
    climbs = TINY | {"measure_subtasks": False, "arms": {"climber": {"learner": "climber"}}}
    for out in "ab":
        plan, _ = api.prepare(climbs, tmp_path / out, {"seeds": [ord(out)]}, {})
        with opened(tmp_path / out) as folder:
            driver = Driver(plan, folder, None, None)
            driver.planner.advance({})
            folder.write_manifest(driver._manifest())
        monkeypatch.setattr(HighestSubsequenceSum, "tag", "another")
    with pytest.raises(complab.InputError, match="other samples in one source"):
        complab.analyze([tmp_path / "a", tmp_path / "b"])
