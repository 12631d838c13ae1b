import pytest
from hypothesis import given
from hypothesis import strategies as st

from complab.climber.machines import CLIMBABLE, END, MACHINES, AnswerPrefix, machine_for
from complab.climber.problems import draw_train
from complab.climber.program import Interpreter, Program
from complab.errors import InputError
from complab.tasks.registry import COMPOSITIONS, TASKS, sized

PEN = "do rl ax4pf gq6sn pf0at rl3ea gd6rs gq7sn do0fs ea0gq fs0gd rl5ea ep2ax ea7gq tp2ep ya0ki"
PERM = "abcd efgh cdef xyzz | abcd"
PRIMITIVES = {
    "pen": {"MATCH", "LEFT", "RIGHT"},
    "perm": {"MATCH", "MULTICOUNT", "REVERSE"},
    "hss": {"STEP", "BEST"},
    "mul": {"MULTIPLY", "ADD", "SHIFT"},
}


def act(machine, action):
    return getattr(machine, action.lower().replace("-", "_"))()


def word_after(task, body, actions, written=()):
    machine = MACHINES[task](body)
    machine.begin(AnswerPrefix(len(written), *reversed(written[-2:])))
    for action in actions.split():
        act(machine, action)
    return machine.output()


def program_of(task, *chains):
    """Each chain is outcomes in order. Every two decide the action of the third."""
    kind = MACHINES[task]
    outcomes = Interpreter(kind).outcomes
    table = [0] * len(outcomes) ** 2
    for chain in map(str.split, chains):
        for older, newer, following in zip(chain, chain[1:], chain[2:], strict=False):
            entry = outcomes.index(older) * len(outcomes) + outcomes.index(newer)
            table[entry] = kind.actions.index(following.partition(":")[0])
    return Program(kind, tuple(table))


def test_the_pen_table_is_the_papers():
    interpreter = Interpreter(MACHINES["pen"])
    assert (len(MACHINES["pen"].actions), len(interpreter.outcomes), interpreter.entries) == (8, 11, 121)


def test_a_pen_pass_runs_at_most_twelve_actions():
    endless = program_of("pen", "BOS BOS LAST-OUTPUT LAST-OUTPUT LAST-OUTPUT")
    answer, entries = endless.trace(PEN)
    assert (answer, len(entries)) == ("?", 12)


@pytest.mark.parametrize(
    ("task", "body", "written", "actions", "word"),
    [
        ("pen", PEN, [], "", None),
        ("pen", PEN, [], "RIGHT", None),
        ("pen", PEN, [], "LAST-OUTPUT", "do"),
        ("pen", PEN, [], "LAST-OUTPUT LEFT", None),
        ("pen", PEN, [], "LAST-OUTPUT MATCH", "do0fs"),
        ("pen", PEN, ["rl"], "LAST-OUTPUT MATCH", "rl3ea"),
        ("pen", PEN, ["rl"], "LAST-OUTPUT LEFT MATCH RIGHT", "ea0gq"),
        ("pen", PEN, ["gq7sn"], "LAST-OUTPUT LEFT MATCH", None),
        ("pen", PEN, ["ya0ki"], "LAST-OUTPUT RIGHT", None),
        ("pen", PEN, ["absent"], "LAST-OUTPUT", None),
        ("pen", PEN, [], "EOS", END),
        ("perm", PERM, [], "LAST-OUTPUT MATCH", "cdef"),
        ("perm", PERM, [], "REVERSE LAST-OUTPUT MULTICOUNT", "efgh.2"),
        ("perm", PERM, ["efgh.2"], "REVERSE LAST-OUTPUT MATCH MULTICOUNT", "cdef.0"),
        ("perm", PERM, ["abcd.0"], "REVERSE LAST-OUTPUT MATCH", None),
        ("perm-pe", "abab xyzz | abab", [], "LAST-OUTPUT MATCH", None),
        ("sse", "5 5 0", ["y5"], "LAST-OUTPUT STEP", "n5"),
        ("sse", "5 7 8", ["y5", "y7"], "LAST-OUTPUT STEP", "y13"),
        ("sse", "5 7 8", ["y²", "nonsense"], "LAST-OUTPUT STEP", "y8"),
        ("hss", "5 7 8", [], "STEP STEP BEST", "7"),
        ("hss", "5", [], "STEP STEP", None),
        ("mul", "12*34", [], "MULTIPLY ADD", "68"),
        ("mul", "12*34", [], "MULTIPLY ADD SHIFT MULTIPLY ADD", "408"),
        ("add", "12+34", [], "FIRST ADD SECOND ADD", "46"),
    ],
)
def test_actions(task, body, written, actions, word):
    assert word_after(task, body, actions, written) == word


REFERENCE_PROGRAMS = {
    "pen": [
        "BOS BOS LAST-OUTPUT IS-START:yes RIGHT OUTPUT",
        "LAST-OUTPUT IS-START:no LEFT MATCH IS-ERROR:no RIGHT OUTPUT",
        "MATCH IS-ERROR:yes EOS OUTPUT",
    ],
    "perm": [
        "BOS BOS REVERSE LAST-OUTPUT IS-START:yes MULTICOUNT OUTPUT",
        "LAST-OUTPUT IS-START:no MATCH IS-ERROR:no MULTICOUNT OUTPUT",
        "MATCH IS-ERROR:yes EOS OUTPUT",
    ],
    "sse": ["BOS BOS LAST-OUTPUT STEP IS-ERROR:no OUTPUT", "STEP IS-ERROR:yes EOS OUTPUT"],
    "hss": ["BOS BOS STEP IS-ERROR:no STEP IS-ERROR", "STEP IS-ERROR:yes BEST OUTPUT"],
    "mul": ["BOS BOS MULTIPLY IS-ERROR:no ADD SHIFT MULTIPLY IS-ERROR", "MULTIPLY IS-ERROR:yes OUTPUT"],
}


@pytest.mark.parametrize("scale", ["laptop", "paper"])
@pytest.mark.parametrize("name", REFERENCE_PROGRAMS)
def test_the_intended_program_agrees_with_the_generator(name, scale):
    samples = draw_train(sized(TASKS[name], scale, {}), 200, seed=0)
    assert samples.right(program_of(name, *REFERENCE_PROGRAMS[name])) == 200


def test_a_program_that_fails_to_stop_is_not_right():
    unstopped = program_of(
        "pen", REFERENCE_PROGRAMS["pen"][0], "LAST-OUTPUT IS-START:no LEFT MATCH RIGHT OUTPUT"
    )
    assert unstopped.answer(PEN) == "rl ea0gq rl5ea gq7sn ?"
    assert program_of("sse", "BOS BOS LAST-OUTPUT STEP OUTPUT").answer("5 7") == "y5y7?"


def reachable_words(kind, body, written, actions):
    """What any sequence of `actions` within the limit can write, which covers every table."""
    machine = kind(body)
    machine.begin(written)
    # The registers are the attributes that can be hashed. The rest is the problem.
    names = [name for name, value in vars(machine).items() if value.__hash__]
    seen, frontier, words = set(), {tuple(getattr(machine, name) for name in names)}, set()
    for _ in range(machine.action_limit):
        seen |= frontier
        following = set()
        for state in frontier:
            for action in actions:
                vars(machine).update(zip(names, state, strict=True))
                if action == "OUTPUT":
                    words.add(machine.output())
                else:
                    act(machine, action)
                    following.add(tuple(getattr(machine, name) for name in names))
        frontier = following - seen
    return words


def can_write(task, body, actions):
    kind, written = MACHINES[task], AnswerPrefix()
    for word in kind.split(TASKS[task].solve(body)):
        if word not in reachable_words(kind, body, written, actions):
            return False
        written = written.then(word)
    return True


@pytest.mark.parametrize(
    ("task", "primitive"), [(task, name) for task, names in PRIMITIVES.items() for name in sorted(names)]
)
def test_no_single_primitive_solves_a_composed_task(task, primitive):
    # Keys of the chain lie far apart, so that LEFT or RIGHT alone cannot walk there.
    body = {"pen": draw_train(TASKS["pen"](), 1, 0).bodies[0], "perm": PERM, "hss": "5 7 8", "mul": "87*96"}
    others = [action for action in MACHINES[task].actions if action not in PRIMITIVES[task]]
    assert not can_write(task, body[task], [*others, primitive])


@pytest.mark.parametrize(("task", "body"), [("pen", PEN), ("perm", PERM), ("hss", "5 7 8")])
def test_all_primitives_together_reach_the_answer(task, body):
    assert can_write(task, body, MACHINES[task].actions)


@pytest.mark.parametrize("name", CLIMBABLE)
def test_any_table_answers_within_its_limits(name):
    kind, bodies = MACHINES[name], draw_train(sized(TASKS[name], "laptop", {}), 5, 0).bodies
    entries = Interpreter(kind).entries

    @given(st.binary(min_size=entries, max_size=entries), st.sampled_from(bodies))
    def check(raw, body):
        answer, read = Program(kind, tuple(byte % len(kind.actions) for byte in raw)).trace(body)
        machine = kind(body)
        assert END not in answer
        assert len(read) <= machine.action_limit * (machine.word_limit + 1)

    check()


def test_a_total_too_long_to_print_is_an_error():
    assert word_after("mul", "2*3", "SHIFT " * 5000 + "MULTIPLY ADD") is None


def test_the_longest_operands_are_multiplied():
    body = f"{'9' * 2000}*{'8' * 2000}"
    assert program_of("mul", *REFERENCE_PROGRAMS["mul"]).answer(body) == TASKS["mul"].solve(body)


def test_every_composed_task_is_climbable_and_others_are_refused_by_name():
    assert {family.composed.name for family in COMPOSITIONS} <= set(CLIMBABLE) <= set(TASKS)
    with pytest.raises(InputError, match=r"no primitives for task 'rcpy'.*pen"):
        machine_for("rcpy")
