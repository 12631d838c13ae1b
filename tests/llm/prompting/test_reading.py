import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from complab.llm.parsing import before_other_questions, read_answer, read_program

TRUTHS = [
    ("pen", "is ea0gq rl5ea"),
    ("pen-natural", "cat dog0sun sun5hat"),
    ("perm", "ofoe.6 riof.2 nqpt.0"),
    ("perm", "nqpt.0"),
    ("text", "-18"),
    ("text", "0"),
    ("word", "Brit"),
    ("text", "y5n5y6"),
    ("text", "['a*b', 'C.']"),
]
WRAPPINGS = [
    "@",
    "Answer: @",
    "answer:@\r\n",
    "**Answer:** @",
    "**Answer**: `@`",
    "**Answer: @**",
    "Answer: **@**.",
    'Final answer: "@"',
    "Answer: \u201c@\u201d",
    "### Final Answer\n\n@",
    "Answer:\n```text\n@\n```\nHope that helps!",
    "> - Answer: @",
    "That is all. Answer: @",
    "So we get $\\boxed{@}$, as claimed.",
    "Answer:\n\\[\n\\boxed{\\text{@}}\n\\]",
    "<answer>@</answer>",
    "Therefore, the answer is @.",
    "The final answer is: @",
    "Answer: @ (checked twice by hand)",
    "Answer: @. Let me know if you need more.",
    "Answer: @\n\nThis answer is correct, and the first part of the answer is 7.",
    "Answer: xx0xx 5\nNo, that was a slip.\nAnswer: @",
    "**Answer:**@",
    "Answer:\nHere it is:\n\n@",
    "Here is the final answer: @",
    "Answer: @\n\nThat is my final answer",
    "Answer: @\n\nExplanation of the final answer: we follow the rules",
    "<think>Answer: 99</think>Answer: @",
    "So the answer is @.\n\nThis answer is correct.",
    "Answer: @\n\nIf x were 2, the answer would be 17.",
    "Answer: @\n\nNote: my previous answer is xx0xx.",
    "Result: @",
    "Answer: @\nWait, let me look again.\nYes, that is what I get.",
    "I worked it out.\n**Final result:** @\n\nHope that helps!",
    "### Output\n@",
    "Result: 99\nAnswer: @\nResult: 98",
    "\\[\n@\n\\]",
    "Answer: @\n```python\nprint('Answer:', 5)\n```",
]


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_an_answer_is_found_however_it_is_dressed(wrapping):
    read = [read_answer(wrapping.replace("@", truth), form, truth) for form, truth in TRUTHS]
    assert read == [truth for _, truth in TRUTHS]


@pytest.mark.parametrize(
    ("reply", "read"),
    [
        ("Answer: rl, ea0gq, and rl5ea", "rl ea0gq rl5ea"),
        ("Answer: ['rl', 'ea0gq', 'rl5ea']", "rl ea0gq rl5ea"),
        ('{"answer": ["rl", "ea0gq", "rl5ea"]}', "rl ea0gq rl5ea"),
        ("Answer: rl -> ea0gq \u2192 rl5ea \u2705", "rl ea0gq rl5ea"),
        ("Answer:\n1. rl\n2. **ea0gq**\n3. rl5ea\nDone", "rl ea0gq rl5ea"),
        ("Answer: The sequence is rl ea0gq rl5ea, since rl5ea is last", "rl ea0gq rl5ea"),
        ("Answer: $\\text{rl}\\ \\text{ea0gq}\\quad\\text{rl5ea}$", "rl ea0gq rl5ea"),
        ("Answer: rl ea0gq\nWait, the answer is rl ea0gq rl5ea.", "rl ea0gq rl5ea"),
        ("### Answer\nFollow the chain.\n\nrl ea0gq rl5ea", "rl ea0gq rl5ea"),
        ("\\boxed{\\text{Answer: rl ea0gq rl5ea}}", "rl ea0gq rl5ea"),
        ("Answer:\n1. rl\n\n2. ea0gq\n\n3. rl5ea\n\nDone", "rl ea0gq rl5ea"),
        ("Answer:\n- ea0gq\n- rl5ea\n\nea0gq rl5ea", "ea0gq rl5ea"),
        ("Answer: 1. rl 2. ea0gq 3. rl5ea", "rl ea0gq rl5ea"),
        ("Answer: rl. ea0gq. rl5ea.", "rl ea0gq rl5ea"),
        ("Answer: rl ea0gq rl5ea. rl5ea is the last.", "rl ea0gq rl5ea"),
        ("Answer: Neighbours: rl ea0gq rl5ea", "rl ea0gq rl5ea"),
        ("Answer: rl ea0gq\nOops, I stopped early.\nrl ea0gq rl5ea", "rl ea0gq rl5ea"),
        ("The answer is rl ea0gq rl5ea.\nThe chain was:\nax4pf pf0at", "rl ea0gq rl5ea"),
        # Nothing is mended, and no right answer is picked out of several.
        ("Answer: rl ea0gq rl5ea zz", "rl ea0gq rl5ea zz"),
        ("Answer: rl ea0gq rl5ea gq7s", "rl ea0gq rl5ea gq7s"),
        ("Answer:\n- rl\n- ea0gq\n- rl5ea\n- gq7s", "rl ea0gq rl5ea gq7s"),
        ("Answer: rl ea0gq rl5ea ... gq7sn", "rl ea0gq rl5ea gq7sn"),
        ("Answer: eaa0gq", "eaa0gq"),
        ("Answer: rl ea0gq rl5ea\nAnswer: rl ea0gq", "rl ea0gq"),
        ("Answer: rl ea0gq rl5ea\nAnswer: I cannot tell.", None),
        ("rl ea0gq rl5ea\nI cannot tell.", None),
        ("The answer is in it", None),
        ("<think>Answer: rl ea0gq rl5ea", None),
        ("Answer:", None),
        ("", None),
    ],
)
def test_lists_of_words(reply, read):
    assert read_answer(reply, "pen", "rl ea0gq rl5ea") == read


@pytest.mark.parametrize(
    ("said", "read"),
    [
        ("+1,234", "1234"),
        ("1{,}234.0", "1234"),
        ("\u22121234", "-1234"),
        ("617*2 = 1234", "1234"),
        ("1235 - 1 = 1234", "1234"),
        ("The value of f(3) is 1234.", "1234"),
        ("1234, and one factor is 2", "1234"),
        ("1234 because 617*2 is not 5", "1234"),
        ("1234 when x = 3", "1234"),
        ("\u20111234; done", "-1234"),
        *(
            (f"1{space}234", "1234")
            for space in (" ", "\xa0", "\u202f", "\u2009", "\\,", "\\; ", "~", ",\\!")
        ),
        ("$\\boxed{-1\\,234\\,567}$", "-1234567"),
        ("\\-1234", "-1234"),
        ("\\+1234\\.", "1234"),
        ("2 (600 + 17) = 1 234", "1234"),
        ("(x + 1) (x - 1) = 1234", "1234"),
        ("1234 (617 * 2 = 1234)", "1234"),
        ("1234 (as (1)(2) = 2)", "1234"),
        ("\n\\[\n\\begin{aligned}\ny &= 2 \\times 617 \\\\\n&= 1234\n\\end{aligned}\n\\]", "1234"),
        ("1 * 234", None),
        ("1 \u2192 234", None),
        ("12 34", None),
        ("1234 567", None),
        ("1234.5", "1234.5"),
        ("y = 1234 when x = 3", "1234"),
        ("f(-3) = 1234 for x = -3", "1234"),
        ("At x = 3, y = 1234", "1234"),
        ("\n- 1234", "1234"),
        ("\n\\[\n- 1234\n\\]", "-1234"),
        ("\nWith x = 3\nwe get\n1234", "1234"),
        ("\n600*2 = 1200\n1200 + 34 = 1234", "1234"),
        ("\n617*2 = 1234\nCheck: 1234/2 = 617", "1234"),
        ("\n1. Substitute x = 3\n2. Add them up\n\n1234", "1234"),
        ("\n1. Substitute x = 3\n2. Add them up", None),
        ("I cannot tell.\nIt may help to know that x = 1234", None),
        ("x != 1234", None),
        ("1234 (or 1235)", None),
        ("12**34", None),
        ("12*34", None),
        ("12 * 34", None),
        ("1234 or 1235", None),
        ("1234, or 1235", None),
        ("not 1234", None),
    ],
)
def test_numbers(said, read):
    assert read_answer(f"Answer: {said}", "text", "1234") == read


@pytest.mark.parametrize(
    ("reply", "read"),
    [
        ("We multiply.\n\\[\n14 \\times 13 = 182\n\\]", "182"),
        ("We multiply.\n$$\n14 \\cdot 13\n= 182.\n$$\n", "182"),
        ("\\[\\begin{align*}\nx &= 140 + 42 \\\\\n&= 182\n\\end{align*}\\]", "182"),
        ("\\[\n200\n- 18\n\\]", None),
        ("14 \u00d7 13 = (13+1)(14-1) = 182", "182"),
        ("14 * 13 = 14 * (10 + 3) = 182", "182"),
        ("Therefore, the product of 14 and 13 is 182.", "182"),
        ("Result: 140\nThen we add 42.\nResult: 182\nSo 14 times 13 makes 182.", "182"),
        ("Result: 140\nThen we add the 42.", None),
        ("Result: 140\n140 + 42 = 182", "182"),
        ("So the answer is 172.\nLet me see: 140 + 42 = 182\n\n**182**", "182"),
        ("So the answer is 172.\n140 + 42 = 182\n182", "182"),
        ("Answer: 172\nWait, I dropped a carry.\n182", "182"),
        # Reasoning that follows an answer does not replace it.
        ("So the answer is 182.\nCheck:\n182 / 13 = 14", "182"),
        ("So the answer is 182.\nCheck: 182 / 13 =\n14", "182"),
        ("So the answer is 182.\nIts parts:\n- 140\n- 42", "182"),
        ("Answer: 182\nDividing it by 13 gives\n14", "182"),
    ],
)
def test_the_last_answer_given_counts_whichever_is_right(reply, read):
    assert {read_answer(reply, "text", truth) for truth in ("182", "172", "140", "14")} == {read}


@pytest.mark.parametrize(
    ("form", "truth", "said", "read"),
    [
        ("word", "true", "True, the formula can be satisfied.", "true"),
        ("word", "true", "FALSE", "false"),
        ("word", "true", "true or false", None),
        ("word", "true", "true\nWait, one clause fails.\n**False**", "false"),
        ("text", "ab", "ab\nNo, that was wrong.\nba", "ba"),
        ("word", "Brit", "The Brit", "Brit"),
        ("text", "ABC", "abc", "abc"),
        ("text", "a_b", "a\\_b", "a_b"),
        ("text", "007", "7", "7"),
        ("text", "'a'", "a", "a"),
        ("text", "a\nb", "a\nb\nThat is it.", "a b"),
    ],
)
def test_only_built_in_words_ignore_case(form, truth, said, read):
    assert read_answer(f"Answer: {said}", form, truth) == read


@given(st.integers(-(10**9), 10**9), st.integers(-(10**9), 10**9), st.sampled_from(WRAPPINGS))
def test_the_true_number_has_no_say_in_what_is_read(written, truth, wrapping):
    assert read_answer(wrapping.replace("@", str(written)), "text", str(truth)) == str(written)


@given(st.lists(st.sampled_from(["Answer:", "\\boxed{", "}", "```", "\n", "*", " ", "7", "ab0cd", "\ud800"])))
def test_no_jumble_is_read_as_an_answer_that_it_does_not_hold(pieces):
    assert all(read_answer("".join(pieces), form, truth) != truth for form, truth in TRUTHS)


@pytest.mark.parametrize(
    "loop",
    ["*", "`", " ", "\n", "the answer is ", "Answer: ", "1,", "a. ", "$", "(", " (1)", "1 111", "\\[\n"],
)
def test_a_reply_that_loops_is_read_quickly(loop):
    started = time.process_time()
    for form, truth in TRUTHS[::2]:
        assert read_answer(f"Answer: {loop * 8000}x", form, truth) != truth
    assert time.process_time() - started < 2


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        ("Answer: 1\n\nQuestion: 5+5\nAnswer: 2", "Answer: 1\n\n"),
        ("Question: 3+4\nAnswer: 1\nQuestion: 5+5\nAnswer: 2", "Question: 3+4\nAnswer: 1\n"),
        ("Answer: 1\nQuestion: 3+4\nAnswer: 2\nQuestion: 3+", "Answer: 1\n"),
        ("The example had\nAnswer: 10\nQuestion: 3+4\nAnswer: 7", None),
        ("Question: 5+5\nAnswer: 10\nQuestion: 3+4\nAnswer: 7", None),
        ("The answer is the sum.\nQuestion: 5+5\nAnswer: 2", None),
        ("<think>\nAnswer: 1\nQuestion: 5+5\nAnswer: 10</think>Answer: 7", None),
        ("Answer: 1\nQuestion: 5+5</think>Answer: 7\nQuestion: 5+5", "Answer: 7\n"),
        ("**Question:** add them\nAnswer: 7", None),
    ],
)
def test_a_model_that_carries_on_the_demonstrations_is_cut_after_its_own_answer(reply, kept):
    assert before_other_questions(reply, "3+4", has_ended=True) == kept


@pytest.mark.parametrize(
    ("reply", "program"),
    [
        ("```python\na = 1\n```\nthen\n  ```py\n  print(a)\n  ```", "a = 1\n\nprint(a)"),
        ("```\nprint(1)\n```", "print(1)"),
        ("Answer:\n```\nrl ea0gq\n```", ""),
        ("```sh\nprint(1)\n```", ""),
        ("```python\nprint(1)", ""),
    ],
)
def test_only_whole_python_blocks_are_programs(reply, program):
    assert read_program(reply) == program
