"""The `climber` group of an experiment."""

from typing import Annotated

from pydantic import Field

from complab.inputs.fields import Count, Natural, Real, Settings


class ClimberSettings(Settings):
    max_evaluations: Count = 500_000
    """Tables to score before giving up."""
    max_actions: Count = 50_000_000
    """Machine actions to run before giving up, a skipped pass counting as one. It bounds the time."""
    patience: Count = 5000
    """Evaluations without a better score before a restart."""
    penalty: Annotated[Real, Field(ge=0)] = 0.1
    """An entry changed k times since the last gain keeps a tying change with chance 1 / (1 + penalty * k)."""
    shorten: Natural = 1000
    """Evaluations spent on each fitting table, to find a neighbour that fits with fewer actions."""
    fits: Count = 3
    """Fitting tables to find, each from its own start. The one that runs the fewest actions is kept."""
