from complab.data.run_data import build_data
from complab.tasks.lookup import Lookup, SingleLookup
from tests.specs import spec_of
from tests.tasks.traces import draw, trace_text


def facts_in(samples):
    """What single lookups show of the tables, by table and symbol."""
    return {
        (body[-1], symbol): value
        for body, answer in samples
        for symbol, value in zip(body[:-2], answer, strict=True)
    }


def test_a_small_budget_of_single_lookups_shows_every_fact_and_they_decide_every_chain():
    spec = spec_of(family="lookup", arms={"one": {"task": "single-lookup"}}, budget=128)
    trained = build_data(spec).train_probes[0]
    facts = facts_in(zip(trained.bodies, trained.answers, strict=True))
    assert len(facts) == 64 == len({(table, value) for (table, _), value in facts.items()})
    for body, answer in draw(Lookup(depth=(2, 5), length=(1, 6)), 200):
        string, *tables = body.split()
        strings = [string := "".join(facts[table, symbol] for symbol in string) for table in tables]
        assert strings[-1] == answer and Lookup.combination(body) == tuple(tables)
        assert [Lookup.labels(head, body) for head in Lookup.aux_heads] == [[*strings[0]], [*strings[-2]]]


def test_the_steps_restate_what_remains_and_spell_out_each_stretch():
    body = "07 c a b"
    first = SingleLookup.solve("07 c")
    second = SingleLookup.solve(f"{first} a")
    assert f"[CALL] {first} a b [RETURN] [SEP] [CALL] {second} b [RETURN]" in trace_text(Lookup(), body)
    sub_chains = {"07 c", "07 c a", f"{first} a", f"{first} a b", f"{second} b"}
    assert set(Lookup().spelled_out([body], True)) == sub_chains and not Lookup().spelled_out([body], False)
