"""What a user says about someone's table, so that it need not be edited."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Layout:
    columns: Mapping[str, str] = field(default_factory=dict)
    """The table's header for each of our names, as in `{"budget": "train_size", "axis.lr": "lr"}`."""
    fill: Mapping[str, object] = field(default_factory=dict)
    """By our name, the value of a column that the table lacks, or of its empty cells."""
    ignore: Collection[str] = ()
    """Headers to leave out."""
    composed: Collection[str] = ()
    """The composed tasks. Any other task without a role is then a sub-task."""
    percent: bool = False
    """Whether accuracies run from 0 to 100."""
    distinct_runs: bool = False
    """Whether rows without an id are separate runs, whatever their seeds."""
