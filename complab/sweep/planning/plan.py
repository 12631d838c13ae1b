"""A study that has passed every check, and how it fits the hardware."""

from dataclasses import dataclass

from complab.config.arms import Curve
from complab.config.document import Document
from complab.config.run import RunSpec
from complab.config.runtime import Runtime, Tracking
from complab.config.study import Study, expand
from complab.sweep.executors.resources import Allocation, Resources, allocate, allocate_cluster, find_hardware
from complab.sweep.planning.checks import LargestRun, check_study
from complab.sweep.planning.cost import Cost, estimate
from complab.tables.columns import AXIS_PREFIX


@dataclass(frozen=True)
class Plan:
    study: Study
    largest: dict[Curve, LargestRun]
    allocation: Allocation

    @property
    def accounts(self) -> list[str]:
        """What became of the rows of the study's data files and named test sets."""
        return list(dict.fromkeys(line for checked in self.largest.values() for line in checked.accounts))

    @property
    def tracking(self) -> Tracking | None:
        flags = self.allocation.resources
        if flags.wandb == "off":
            return None
        return Tracking(
            mode=flags.wandb,
            project=flags.wandb_project,
            entity=flags.wandb_entity,
            experiment=self.study.name,
        )

    def cost(self, curve: Curve, spec: RunSpec) -> Cost:
        """The cost of a curve's run or of its first stage. A budget changes only the memory for data."""
        return estimate(spec) if _is_stage(curve, spec) else self.largest[curve].cost

    def runtime(self, curve: Curve, spec: RunSpec) -> Runtime:
        runtime = self.allocation.runtime(spec, self.cost(curve, spec))
        if not (tracking := self.tracking):
            return runtime
        role = "first stage" if _is_stage(curve, spec) else curve.role
        cell = {"family": curve.family, "task": spec.sources[0].task, "role": role, "arm": curve.arm}
        cell |= {AXIS_PREFIX + name: value for name, value in curve.axes.items()}
        return runtime.model_copy(update={"tracking": tracking.model_copy(update={"cell": cell})})


def _is_stage(curve: Curve, spec: RunSpec) -> bool:
    return spec.sources[0].task != curve.task or bool(curve.template.start_from and not spec.start_from)


def make_plan(document: Document, resources: Resources) -> Plan:
    study = expand(document)
    largest = check_study(study)
    stages = [
        LargestRun(c.spec.start_from, estimate(c.spec.start_from))
        for c in largest.values()
        if c.spec.start_from
    ]
    if resources.executor == "slurm":
        return Plan(study, largest, allocate_cluster([*largest.values(), *stages], resources, study.source))
    at_once = sum(c.search.parallel if c.search else len(c.budgets) * len(c.seeds) for c in study.curves)
    hardware = find_hardware(resources.device)
    return Plan(
        study, largest, allocate([*largest.values(), *stages], at_once, resources, hardware, study.source)
    )
