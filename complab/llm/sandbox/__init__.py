"""Running Python programs that we did not write. docs/programs.md says what is and is not contained."""

from complab.llm.sandbox.bubblewrap import choose_sandbox
from complab.llm.sandbox.process import Limits, Outcome, run_program

__all__ = ["Limits", "Outcome", "choose_sandbox", "run_program"]
