"""Tasks from a benchmark's own splits, on a small command language with a held-out primitive."""

import itertools
import json
import re
from collections import Counter

import numpy as np
import pytest

from complab import InputError, api
from complab.data.leakage import draw_for
from complab.data.run_data import build_data, digests_of
from tests.specs import TINY, spec_of, start_run, study_of, train_here

VERBS = ("hop", "sit", "nod", "bow", "dig")
PHRASES = [f"{verb}{how}" for verb in (*VERBS, "dax") for how in ("", " up", " down", " fast")]
COMMANDS = [*PHRASES, *(f"{a} then {b}" for a, b in itertools.product(PHRASES, repeat=2))]
PLAIN = [command for command in COMMANDS if "dax" not in command]
WITH_DAX = [command for command in COMMANDS if "dax" in command and command != "dax"]
TRAIN = [*PLAIN, *["dax"] * 60]


def saved(folder, name, commands, line="IN: {} OUT: {}\n", encoding="utf-8"):
    text = "".join(line.format(command, command.upper()) for command in commands)
    (folder / name).write_bytes(text.encode(encoding))
    return str(folder / name)


def family(folder, **files):
    return {"name": "f", "composed": {"do": {key: saved(folder, key, own) for key, own in files.items()}}}


def whole(settings=None, **changes):
    """A run on every training row, with the default sizes of the held-out sets."""
    curve = study_of(settings, **{"budgets": ["all"], "data": {"tokenizer": "word"}, **changes}).curves[-1]
    return curve.spec(curve.budgets[-1], 0, 0, {})


def trained(spec, number=0):
    chunks = draw_for(spec, spec.tasks()[number], "train", spec.sources[number].budget)
    return [body for bodies, _ in chunks for body in bodies]


def presented(spec, folder, steps):
    """How often the first steps show each prompt, without its frame."""
    run = start_run(spec, folder)
    corpus, samples = run.datamodule.augmented(run.datamodule.draw(steps))
    pieces = run.data.tokenizer.pieces
    return Counter(" ".join(pieces[token] for token in corpus.prompt(sample)[1:-1]) for sample in samples)


def test_each_file_is_its_split_and_is_used_whole(tmp_path):
    spec = whole(family=family(tmp_path, train=PLAIN[30:], validation=PLAIN[:30], test=WITH_DAX))
    data = build_data(spec)
    assert sorted(trained(spec)) == sorted(PLAIN[30:])
    assert sorted(data.validation[0].bodies) == sorted(PLAIN[:30])
    assert sorted(data.test[0].bodies) == sorted(WITH_DAX)
    assert [body.upper() for body in data.test[0].bodies] == data.test[0].answers
    assert len(build_data(whole({"data.test_size": 7}, family=spec.family.model_dump())).test[0].bodies) == 7


def test_a_test_file_is_used_whole_beyond_the_default_size(tmp_path):
    many = [f"dax {n}" for n in range(1100)]
    assert len(build_data(whole(family=family(tmp_path, train=PLAIN, test=many))).test[0].bodies) == 1100


def test_neither_the_form_nor_the_saving_of_the_files_changes_the_run_id(tmp_path):
    def id_of(make):
        files = {"train": make("train", TRAIN), "test": make("test", WITH_DAX)}
        return whole(family={"name": "f", "composed": {"do": files}}).id

    ways = [
        lambda name, own: saved(tmp_path, f"{name}.1", own),
        lambda name, own: saved(tmp_path, f"{name}.2", own[::-1], "\r\nIN: {} OUT: {}\r\n", "utf-8-sig"),
        lambda name, own: saved(tmp_path, f"{name}.3", own, "{}\t{}\tcategory\n"),
        lambda name, own: saved(tmp_path, f"{name}.4", own, '{{"prompt": "{}", "answer": "{}"}}\n'),
        lambda name, own: {
            "source": saved(tmp_path, f"{name}.in", own, "{0}\n"),
            "target": saved(tmp_path, f"{name}.out", own, "{1}\n"),
        },
    ]
    (same,) = set(map(id_of, ways))
    assert id_of(lambda name, own: saved(tmp_path, f"{name}.5", [*own, own[-1]])) != same


def test_validation_comes_out_of_the_training_file(tmp_path):
    spec = whole(family=family(tmp_path, train=TRAIN, test=WITH_DAX))
    validation = build_data(spec).validation[0].bodies
    assert len(validation) == 52  # an eighth of the 415 prompts of several words
    assert sorted([*validation, *trained(spec)]) == sorted({*TRAIN})


@pytest.mark.parametrize("kind", ["repeated", "shortest", "only row with a tested word", "rare tested pair"])
def test_validation_never_takes_a_row_that_the_benchmark_depends_on(tmp_path, kind):
    """There are 60 such rows, so that an eighth at random would not miss them all."""
    long = [command for command in PLAIN if len(command.split()) == 5]
    needed, test = {
        "repeated": (long[:60] * 2, ["dax"]),
        "shortest": ([f"fact {n}" for n in range(60)], ["dax"]),
        "only row with a tested word": (
            [f"hop up then w{n} up" for n in range(60)],
            [f"w{n}" for n in range(60)],
        ),
        "rare tested pair": (
            [f"up dig {command[4:]}" for command in long[:30]]
            + [f"{command[:-5]} up dig" for command in long[2:90:3]],
            [f"up dig {n}" for n in range(9)],
        ),
    }[kind]
    filler = [f"{n} {command}" for n in range(3) for command in long[60:]]
    spec = whole(
        family=family(
            tmp_path, train=[*needed, *long[60:], *filler, *["go on now"] * (kind != "shortest")], test=test
        )
    )
    assert len(set(needed)) > 40 and set(needed) <= set(trained(spec))


def test_a_repeated_row_keeps_its_weight_and_counts_once(tmp_path):
    files = family(tmp_path, train=TRAIN, validation=WITH_DAX[:9], test=WITH_DAX[9:])
    spec = whole(family=files)
    assert spec.budget == len(PLAIN) + 1
    assert presented(spec, tmp_path, len(TRAIN) // 8) == Counter(TRAIN)
    smaller = [presented(spec.with_budget(100, seed), tmp_path, 60) for seed in range(5)]
    assert {len(counts) for counts in smaller} == {100}
    assert np.mean([counts["dax"] / 480 for counts in smaller]) == pytest.approx(60 / len(TRAIN), abs=0.03)


def test_one_table_with_a_header_counts_a_repeated_row_once_and_keeps_its_released_id(tmp_path):
    path = saved(tmp_path, "all.jsonl", TRAIN, '{{"prompt": "{}", "answer": "{}"}}\n')
    spec = whole(
        family={"name": "f", "composed": {"do": path}},
        data={"validation_size": 9, "test_size": 9, "tokenizer": "word"},
    )
    assert spec.sources[0].version == "38e4cf69a02e"  # as version 0.1 hashes it
    assert set(presented(spec, tmp_path, spec.budget).values()) == {8}


def test_a_prompt_in_the_train_and_the_test_file_is_only_tested(tmp_path):
    spec = whole(
        family=family(tmp_path, train=PLAIN, validation=PLAIN[:20], test=PLAIN[10:30] + PLAIN[10:12])
    )
    data = build_data(spec)
    assert sorted(trained(spec)) == sorted(PLAIN[30:]) and sorted(data.validation[0].bodies) == sorted(
        PLAIN[:10]
    )
    assert Counter(data.test[0].bodies) == Counter(PLAIN[10:30] + PLAIN[10:12])


@pytest.mark.parametrize("split", ["disjoint", "iid"])
def test_a_split_column_without_validation_rows_runs(tmp_path, split):
    rows = [
        {"prompt": f"twice {n}", "answer": str(2 * n), "split": "train" if n < 90 else "test"}
        for n in range(110)
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = build_data(
        spec_of({"data.split": split}, family={"name": "f", "composed": {"a": str(tmp_path / "a.jsonl")}})
    )
    assert data.overlap == 0 and sorted(int(body[6:]) for body in data.test[0].bodies) == [*range(90, 110)]
    assert len({body for body in data.validation[0].bodies if int(body[6:]) < 90}) == 12


def given_parts(folder):
    composed, parts = saved(folder, "with-dax", WITH_DAX), {"train": saved(folder, "parts", TRAIN)}
    return {"name": "f", "tag": "do", "composed": {"dax": composed}, "subtasks": {"parts": parts}}


@pytest.mark.parametrize("order", ["together", "subtasks-first-then-together"])
def test_a_few_composed_samples_beside_a_sub_task_that_is_all_training_data(tmp_path, order):
    arms = {"mixed": {"subtasks": "all", "order": order}}
    experiment = {"family": given_parts(tmp_path), "budgets": [8], "measure_subtasks": False, "arms": arms}
    api.prepare(TINY | experiment, tmp_path / "out", {}, {})
    spec = whole(**experiment)
    data = build_data(spec)
    assert set(trained(spec, 1)) == set(TRAIN) and {task.tag for task in spec.tasks()} == {"do"}
    used = [*trained(spec), *data.validation[0].bodies, *data.test[0].bodies]
    assert len(set(used)) == len(used) > 20 and set(used) <= set(WITH_DAX)
    for stage in reversed(spec.stages):
        result, folder = train_here(stage, tmp_path)
    assert result.columns["other_samples"] == len(PLAIN) + 1
    # The first stage's few steps cannot have fitted it.
    assert result.columns["first_stage_cut"] == len(spec.stages) - 1
    assert "mixed.parts" not in result.columns and folder.read_spec().tasks() == spec.tasks()


def test_mixing_by_samples_counts_the_repeats(tmp_path):
    arms = {"mixed": {"subtasks": "all", "mixing": "samples"}}
    spec = whole(family=given_parts(tmp_path), budgets=[120], measure_subtasks=False, arms=arms)
    counts = presented(spec, tmp_path, 300)
    assert sum(counts[command] for command in WITH_DAX) == pytest.approx(
        2400 * 120 / (120 + len(TRAIN)), abs=3
    )


def test_any_other_key_is_a_named_test_set_that_can_be_added_without_training(tmp_path):
    before = whole(family=family(tmp_path, train=PLAIN[40:], test=PLAIN[:20]))
    spec = whole(family=family(tmp_path, train=PLAIN[40:], test=PLAIN[:20], more=PLAIN[20:40]))
    assert spec.id == before.id and [test.name for test in spec.tests] == ["more"]
    assert spec.tasks()[0].test_sets() == {"more": [(body, body.upper()) for body in sorted(PLAIN[20:40])]}
    with_new_words = whole(family=family(tmp_path, train=PLAIN[40:], test=PLAIN[:20], more=["dax"]))
    assert with_new_words.id != before.id and "DAX" in build_data(with_new_words).tokenizer.pieces


@pytest.mark.parametrize("tokenizer", ["char", "word"])
def test_new_words_of_known_letters_change_only_runs_that_read_words(tmp_path, tokenizer):
    def digests(**more):
        files = family(tmp_path, train=PLAIN[40:], test=PLAIN[:20], **more)
        spec = whole(family=files, data={"tokenizer": tokenizer})
        return spec.id, digests_of(spec)

    assert (digests() == digests(more=["hopsit"])) == (tokenizer == "char")


def test_many_short_prompts_are_shared_out_like_the_long_ones(tmp_path):
    sums = [f"{a} + {b}" for a in range(40) for b in range(40)] + [f"1 + 2 + {c}" for c in range(160)]
    tested = build_data(whole(family=family(tmp_path, train=sums))).test[0].bodies
    assert len(tested) == len(sums) // 8 and 0.8 < np.mean([body.count("+") == 1 for body in tested]) < 1


def test_without_a_test_file_the_usual_test_set_comes_out_of_training(tmp_path):
    spec = whole(family=family(tmp_path, train=TRAIN, dax=WITH_DAX + PLAIN))
    data = build_data(spec)
    assert sorted([*trained(spec), *data.validation[0].bodies, *data.test[0].bodies]) == sorted({*TRAIN})
    assert not {body for body, _ in spec.tasks()[0].test_sets()["dax"]} & set(data.validation[0].bodies)


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        ({"test": PLAIN}, {}, "family.composed.do: `train` is missing"),
        ({"train": PLAIN, "dev": WITH_DAX}, {}, "`dev` would name a test set. Write `validation`"),
        ({"train": PLAIN, "a.b": WITH_DAX}, {}, "'a.b' cannot name a test set"),
        ({"train": PLAIN, "test": PLAIN}, {}, "train: another file holds out all its prompts"),
        ({"train": ["hop"], "test": PLAIN[1:]}, {}, "none to spare for a validation split"),
        (
            {"train": TRAIN, "test": WITH_DAX},
            {"budgets": [480]},
            "only 369 distinct problems in its train split, since 59 train rows repeat a prompt and 52 train "
            "prompts make the missing validation split, but 480 are asked for. Lower the budget, as `all`",
        ),
    ],
)
def test_mistakes_in_the_splits_are_named(tmp_path, files, settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        api.prepare(TINY | {"family": family(tmp_path, **files)}, tmp_path / "out", settings, {})


def test_other_mistakes_are_named(tmp_path):
    with pytest.raises(InputError, match="task hss is generated"):
        study_of(budgets=["all"])
    with pytest.raises(InputError, match=r"task parts has only training rows.*`measure_subtasks: false`"):
        study_of(family=given_parts(tmp_path))
    clashing = given_parts(tmp_path)
    saved(tmp_path, "parts", ["dax up"], "IN: {} OUT: other\n")
    with pytest.raises(InputError, match="tasks dax and parts give 'dax up' different answers"):
        study_of(family=clashing)
