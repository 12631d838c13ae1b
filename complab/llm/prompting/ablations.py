"""PEN's two input ablations. Each rewrites a plain problem, so all three versions ask the same questions."""

import re

import numpy as np

from complab.errors import InputError
from complab.tasks.pen import follow_chain
from complab.tasks.text import ALL_KEYS, key_names

_ENGLISH = """
    ace act age aid aim air ant ape arm art ash axe bad bag bar bat bay bed bee beg bet big bin bit bow box
    boy bud bug bun bus buy cab cap car cat cod cow cry cub cup cut dad dam day den dew dig dim dip dog dot
    dry dye ear eat eel egg elf elk elm era eye fan far fat fee fig fin fit fix fly fog fox fry fun fur gap
    gas gem gum gut gym ham hat hay hen hip hit hog hot hub hug hut ice ill ink inn ivy jam jar jaw jet job
    jog joy jug kid kin kit lab lad lap law leg lid lip log low mad man map mat mix mob mop mud mug nap net
    new nod nun nut oak oar odd oil old owl pad pan paw pay pea peg pen pet pie pig pin pit pod pot pub pup
    rag ram rat raw ray red rib rim rob rod rot row rub rug run rye sad sap saw sea sew shy sip sit ski sky
    son spa spy sun tag tan tap tar tax tea tie tin tip toe ton top toy tub tug urn van vet vow war wax web
    wet wig win wit yak yam zip zoo
"""
WORDS = tuple(_ENGLISH.split())


def without_twins(body: str, keys: int, rng: np.random.Generator) -> str:
    """Each twin keeps its slot and its digit, and gets two fresh keys."""
    words, chain = body.split(" "), follow_chain(body)
    decoys = {(words[place + 1][:2], words[place + 1][-2:]) for place in chain[1:]}
    twins = [
        place
        for place in range(3, len(words), 2)
        if place - 1 not in chain and (words[place][:2], words[place][-2:]) in decoys
    ]
    unused = sorted(set(key_names(keys)) - set(_keys_in(body)))
    if len(unused) < 2 * len(twins):
        raise InputError(
            f"task pen-no-twins: {keys} keys leave too few fresh ones for the twins. "
            f"Raise `keys` (up to {ALL_KEYS}) or lower `pairs` with `--set`."
        )
    fresh = iter(rng.permutation(unused))
    for place in twins:
        words[place] = f"{next(fresh)}{words[place][2]}{next(fresh)}"
    return " ".join(words)


def natural_spelling(body: str, rng: np.random.Generator) -> dict[str, str]:
    """A different English word for each key of `body`."""
    keys = _keys_in(body)
    if len(keys) > len(WORDS):
        raise InputError(
            f"task pen-natural-words: a problem has {len(keys)} keys, and there are {len(WORDS)} words. "
            "Lower `pairs` with `--set`."
        )
    return dict(zip(keys, map(str, rng.permutation(WORDS)), strict=False))


def plain_spelling(body: str) -> dict[str, str]:
    """A two-letter key for each key of `body`, so that PEN's own solver and scorer can read it."""
    return dict(zip(_keys_in(body), key_names(ALL_KEYS), strict=False))


def respell(text: str, spelling: dict[str, str]) -> str:
    """A key that `spelling` lacks must match nothing, even if it looks like one of the new keys."""
    return re.sub("[a-z]+", lambda key: spelling.get(key[0], "?"), text)


def _keys_in(body: str) -> list[str]:
    return list(dict.fromkeys(re.findall("[a-z]+", body)))
