"""The published rules of PEN and PERM bodies, checked on text alone."""


def chain_from(key, words):
    by_first = {word[:2]: word for word in words}
    assert len(by_first) == len(words)
    chain = []
    while key in by_first:
        chain.append(by_first.pop(key))
        key = chain[-1][-2:]
    return chain


def check_pen(body, pairs, hops):
    words = body.split(" ")
    left, right = words[0::2], words[1::2]
    assert pairs[0] <= len(left) == len(right) <= pairs[1]
    assert len(left[0]) == len(right[0]) == 2
    assert all(len(word) == 5 and word[2] in "01234567" for word in words[2:])

    chain = chain_from(left[0], left[1:])
    assert hops[0] <= len(chain) <= min(hops[1], len(left) // 2 - 1)
    chosen = [left.index(word) for word in chain]
    others = [place for place in range(1, len(left)) if place not in chosen]

    other_words = [left[place] for place in others]
    (other_start,) = {word[:2] for word in other_words} - {word[-2:] for word in other_words}
    assert len(chain_from(other_start, other_words)) == len(others)

    decoys = chain_from(right[0], [right[place] for place in chosen])
    assert len(decoys) == len(chain)
    twins = [right[place] for place in others[: len(chain)]]
    assert sorted(word[:2] + word[3:] for word in twins) == sorted(word[:2] + word[3:] for word in decoys)
    assert not set(twins) & set(decoys)

    # Every key that no rule shares is fresh.
    keys = {key for word in words for key in (word[:2], word[-2:])}
    assert len(keys) == 2 * (len(chain) + 1) + len(others) + 1 + 2 * (len(others) - len(chain))


def check_perm(body, words, reverses):
    *listed, padding, bar, start = body.split(" ")
    assert bar == "|"
    assert words[0] <= len(listed) <= words[1]
    assert start in listed
    first, last = {word[:2] for word in listed}, {word[2:] for word in listed}
    assert len(first) == len(last) == len(listed)
    assert first - last == ({start[:2]} if reverses else set())
    assert len({padding[:2], padding[2:]} - first - last) == 2


def check_body(task, body):
    if task.name in ("pe", "pev", "pen"):
        check_pen(body, task.pairs, task.hops)
    else:
        check_perm(body, task.words, task.name in ("per", "perm"))
