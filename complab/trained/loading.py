"""A finished run's model, read from its folder."""

from dataclasses import dataclass
from pathlib import Path

from complab.config.pretrained import find_checkpoint
from complab.config.run import RunSpec
from complab.data.digests import digests_of
from complab.data.pretrained import PretrainedTokenizer
from complab.data.tokenizer import Tokenizer
from complab.errors import DamagedError, InputError
from complab.models.pretrained import Model, make_model
from complab.models.weights import load_tensors
from complab.storage.runs import RunFolder
from complab.tasks.custom import forget_families


@dataclass(frozen=True)
class Trained:
    run_id: str
    spec: RunSpec
    """With its tasks as they are now, so that a run still opens after they change."""
    model: Model
    tokenizer: Tokenizer
    edited: bool
    """Whether its tasks may give other samples than it was trained on."""


def load_trained(path: Path, context: int | None = None) -> Trained:
    folder = RunFolder(path)
    if (path / "sweep.json").exists():
        raise InputError(
            f"{path}: this is a whole sweep. Give one run, `{path}/runs/RUN_ID`, from results.csv."
        )
    spec = folder.read_spec()
    if spec.learner != "transformer":
        raise InputError(f"{path}: a {spec.learner} run has no weights. Its program is in program.txt.")
    if not folder.weights.exists():
        raise InputError(
            f"{path}: has no weights, as the run is unfinished or diverged. See `complab status`."
        )
    try:
        weights, notes = load_tensors(folder.weights)
    except DamagedError as error:
        raise InputError(f"{error}. Delete the run's folder and run the experiment again.") from None
    context, tokenizer = context or spec.model.context, Tokenizer(spec.data.tokenizer, notes["pieces"])
    if spec.model.pretrained:
        tokenizer = PretrainedTokenizer(spec.model.pretrained)
        if context > (most := find_checkpoint(spec.model.pretrained).context or context):
            raise InputError(f"--context: this pretrained model has only {most:,} positions. Lower it.")
    model = make_model(spec.model.model_copy(update={"context": context}), len(tokenizer))
    model.load_state_dict(weights)
    forget_families()
    now = spec.on_current_tasks()
    digests = [
        (source.digest, digest)
        for stage in now.stages
        for source, digest in zip(stage.sources, digests_of(stage), strict=True)
    ]
    edited = any(then != digest if then else now.id != spec.id for then, digest in digests)
    return Trained(spec.id, now, model, tokenizer, edited)
