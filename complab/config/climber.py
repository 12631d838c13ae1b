"""The `climber` group of an experiment."""

from typing import Annotated

from pydantic import Field

from complab.fields import Count, Natural, Real, Settings


class ClimberSettings(Settings):
    max_evaluations: Count = 500_000
    """Tables to score before giving up."""
    max_actions: Count = 50_000_000
    """Machine actions to run before giving up. This bounds the time on long problems."""
    patience: Count = 5000
    """Evaluations without a better score before a restart."""
    penalty: Annotated[Real, Field(ge=0)] = 0.1
    """An entry changed k times since the last gain keeps a tying change with chance 1 / (1 + penalty * k)."""
    shorten: Natural = 2000
    """Evaluations spent, once a table fits, on finding one that fits with fewer actions."""
