"""Numbers and sizes in experiment files, as people write them."""

import pytest

from complab import InputError, api
from complab.config.document import parse_setting


def plan(tmp_path, text):
    (tmp_path / "e.yaml").write_text(f"family: hss\nmodel: 50k\n{text}\n")
    return api.prepare(tmp_path / "e.yaml", tmp_path / "out", {}, {"device": "cpu"})[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("budgets: [2,500, 7,750]", "line 3: `2,500` is ambiguous. Write 2500 for one"),
        ("budgets: [500, 64,128]", "`64,128` is ambiguous"),
        ("budgets: [12,500]", "`12,500` is ambiguous"),
        ("budgets: [16,000]", "`16,000` is ambiguous"),
        ("budgets: [8]\ntrain: {steps: 2,500}", "line 4: `2,500` is ambiguous"),
        ("budgets: [8]\ntrain: {clip: 0,5}", "Write 0.5 for one number"),
        ("budgets: [8]\naxes: {train.clip: [0,5, 0,25]}", "`0,5` is ambiguous"),
        ("budgets: [2.000, 20.000]", "budgets.0: 2.000 is ambiguous. Write 2000"),
        ("budgets: [1.500.000]", "Write 1500000"),
        ("budgets: [8]\ntrain: {steps: 4.000}", "train.steps: 4.000 is ambiguous"),
        ("budgets: [8]\nsizes: {digits: 5.000}", "sizes.digits: 5.000 is ambiguous"),
        ("budgets: [1.500]", "not a whole number"),
        ("budgets:\n  - 1,500", "not a whole number"),
    ],
)
def test_a_doubtful_number_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        plan(tmp_path, text)


def test_plain_lists_and_rates_read_as_written(tmp_path):
    curve = plan(tmp_path, "budgets: [1,2,50,200,800]\nseeds: [0,1]\ntrain: {clip: 2.000}").study.curves[0]
    assert (curve.budgets, curve.seeds, curve.template.train.clip) == ((1, 2, 50, 200, 800), (0, 1), 2)
    assert parse_setting("budgets=[8,128]") == ("budgets", [8, 128])


MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40))
OVERSIZED = {
    "brackets": ("budgets: " + "[" * 50_000, "limit of 32 levels"),
    "dashes": ("budgets:\n" + "- " * 5000 + "1", "limit of 32 levels"),
    "cycle": ("budgets: &a [*a]", "limit of 32 levels"),
    "values": ("budgets: [" + "1," * 400_000 + "]", "limit of 100,000 values"),
    "merges": (MERGES, "limit of 100,000 values"),
    "context": ("budgets: [8]\nsizes: {digits: 9000}", "model.context: samples reach"),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_oversized_input_is_refused(tmp_path, name):
    with pytest.raises(InputError, match=OVERSIZED[name][1]):
        plan(tmp_path, OVERSIZED[name][0])


def test_an_oversized_trace_is_refused_before_it_is_tokenised(tmp_path):
    experiment = {"family": "mul", "budgets": [8], "sizes": {"digits": 450, "first_digits": 450}}
    with pytest.raises(InputError, match="over 1,000,000 characters"):
        api.prepare(experiment | {"arms": {"a": {"format": "pencil"}}}, tmp_path, {}, {})
