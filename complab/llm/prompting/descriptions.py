"""The rules of PEN and PERM, as a model is told them."""

_PEN = """\
The question is a list of words. The 1st, 3rd, 5th and so on are chain words, and the word directly to the \
right of a chain word is its neighbour. A key is {key}. The first two words are just a key each. Every other \
word is a key, a digit and another key.

Start at the first word. Move to the chain word that begins with the key that your current word ends with. \
Repeat this until no chain word begins with that key. Never move to a neighbour.

The answer is the neighbour of each word that you visited, the first word included, in the order of your \
visits and separated by spaces."""

PEN = _PEN.format(key="two letters")
PEN_NATURAL = _PEN.format(key="three letters that spell something in English")

PERM = """\
The question is a list of four-letter words, then a bar, then the start word, which is also in the list.

Begin at the start word's place in the list. Hop to the word whose first two letters are the last two \
letters of your current word. Repeat this until there is no such word. A hop is backward if it lands earlier \
in the list than it began.

Each word that you visit gets a number: the hops made so far, times the backward hops made so far. Both \
counts include the hop onto that word, and the start word gets 0. Write the word, a full stop and its \
number, like abcd.6.

The answer is these numbered words in reverse order, from the last one visited to the start word, separated \
by spaces."""
