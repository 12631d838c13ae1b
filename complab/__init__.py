"""How many samples does a model need to learn a composed task, compared with its parts?

The public interface is `__all__`, the `complab` command and the keys of experiment files.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from complab.api import analyze, dry_run, explain, figure, run
    from complab.errors import InputError
    from complab.inputs.fields import Span
    from complab.loading import load
    from complab.report.explanations import Explanation
    from complab.report.notebook import Analysis
    from complab.tasks.base import Family, Head, Task
    from complab.tasks.steps import Call, Restate

__all__ = [
    "Analysis",
    "Call",
    "Explanation",
    "Family",
    "Head",
    "InputError",
    "Restate",
    "Span",
    "Task",
    "analyze",
    "dry_run",
    "explain",
    "figure",
    "load",
    "run",
]

_HOMES = {
    "Analysis": "complab.report.notebook",
    "Call": "complab.tasks.steps",
    "Explanation": "complab.report.explanations",
    "Family": "complab.tasks.base",
    "Head": "complab.tasks.base",
    "InputError": "complab.errors",
    "Restate": "complab.tasks.steps",
    "Span": "complab.inputs.fields",
    "Task": "complab.tasks.base",
    "analyze": "complab.api",
    "dry_run": "complab.api",
    "explain": "complab.api",
    "figure": "complab.api",
    "load": "complab.loading",
    "run": "complab.api",
}


def __getattr__(name: str) -> Any:
    # Importing on first use keeps `complab --help` instant.
    if name not in _HOMES:
        raise AttributeError(f"module 'complab' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
