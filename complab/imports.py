"""Importing torch and Lightning quickly, in the processes that complab starts itself."""

import gc
from functools import cache
from importlib import import_module
from types import ModuleType


@cache
def import_frozen(name: str) -> ModuleType:
    """Import a module with the garbage collector off, and exempt all that exists by then from collection.

    The collector would spend a third of the import on objects that never die. Without them to count, it also
    frees a finished run much sooner.
    """
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
