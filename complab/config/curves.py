"""A curve: one task in one arm, to be trained at many budgets."""

from dataclasses import dataclass, field
from typing import Any

from complab.config.experiment import Search
from complab.config.run import RunSpec

UNKNOWN_BUDGET = 0


@dataclass(eq=False)
class Curve:
    family: str
    role: str
    arm: str
    template: RunSpec
    """Its runs, but for budget and seed. A budget that is not known yet is UNKNOWN_BUDGET here."""
    budgets: tuple[int, ...]
    search: Search | None
    seeds: tuple[int, ...]
    axes: dict[str, Any] = field(default_factory=dict)
    subtasks: list["Curve"] = field(default_factory=list)
    """The curves that a composed one is judged against, and that measure its `needed` budgets."""

    @property
    def task(self) -> str:
        return self.template.sources[0].task

    @property
    def label(self) -> str:
        return ", ".join(
            [f"task {self.task}", f"arm {self.arm}", *(f"{k}={v}" for k, v in self.axes.items())]
        )

    @property
    def needs(self) -> list["Curve"]:
        stage = self.template.start_from
        mixed = [*self.template.sources[1:], *(stage.sources if stage and stage.goal == "all" else ())]
        unknown = {source.task for source in mixed if source.budget == UNKNOWN_BUDGET}
        return [curve for curve in self.subtasks if curve.task in unknown]

    def spec(self, budget: int, seed: int, stage_seed: int, needed: dict[str, int]) -> RunSpec:
        def filled(spec: RunSpec, **changes: Any) -> RunSpec:
            sources = [
                s if s.budget else s.model_copy(update={"budget": needed[s.task]}) for s in spec.sources
            ]
            return spec.changed(sources=tuple(sources), **changes)

        spec = self.template.with_budget(budget, seed)
        if (stage := spec.start_from) and stage.goal == "first" and stage.budget == UNKNOWN_BUDGET:
            return filled(spec, start_from=stage.with_budget(budget, seed))
        if spec.start_from:
            return filled(spec, start_from=filled(spec.start_from, seed=stage_seed))
        return filled(spec) if needed else spec
