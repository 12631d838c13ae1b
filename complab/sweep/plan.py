"""A study that has passed every check, and how it fits the hardware."""

from dataclasses import dataclass

from complab.config.curves import Curve
from complab.config.document import Document
from complab.config.placement import Placement
from complab.config.run import RunSpec
from complab.config.study import Study, expand
from complab.sweep.checks import Checked, check_study
from complab.sweep.cost import Cost, estimate
from complab.sweep.fitting import Fit, fit
from complab.sweep.resources import Resources, find_hardware


@dataclass(frozen=True)
class Plan:
    study: Study
    largest: dict[Curve, Checked]
    fit: Fit

    def cost(self, curve: Curve, spec: RunSpec) -> Cost:
        """Of a curve's run or of its first stage. A budget changes only the memory for data."""
        is_stage = spec.sources[0].task != curve.task or (curve.template.start_from and not spec.start_from)
        return estimate(spec) if is_stage else self.largest[curve].cost

    def placement(self, curve: Curve, spec: RunSpec) -> Placement:
        return self.fit.placement(spec, self.cost(curve, spec))


def make_plan(document: Document, resources: Resources) -> Plan:
    study = expand(document)
    largest = check_study(study)
    stages = [
        Checked(c.spec.start_from, estimate(c.spec.start_from)) for c in largest.values() if c.spec.start_from
    ]
    at_once = sum(c.search.parallel if c.search else len(c.budgets) * len(c.seeds) for c in study.curves)
    hardware = find_hardware(resources.device)
    return Plan(study, largest, fit([*largest.values(), *stages], at_once, resources, hardware, study.source))
