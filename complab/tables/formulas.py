"""Keeping text from running as a formula in a spreadsheet, in a way that can be undone."""

import re

# Text that already looks guarded is guarded again, so that removing one apostrophe always restores it.
_RISKY = re.compile(r"'*(\s*[=+\-@]|\t)")


def guard(text: str) -> str:
    return f"'{text}" if _RISKY.match(text) else text


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and _RISKY.match(text) else text
