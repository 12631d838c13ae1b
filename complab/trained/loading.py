"""A finished run's model, read from its folder."""

from dataclasses import dataclass
from pathlib import Path

from complab.config.run import RunSpec
from complab.data.tokenizer import Tokenizer
from complab.errors import DamagedError, InputError
from complab.model.llama import Llama
from complab.model.weights import load_tensors
from complab.runs import RunFolder


@dataclass(frozen=True)
class Trained:
    spec: RunSpec
    model: Llama
    tokenizer: Tokenizer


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
    model = Llama(
        spec.model.model_copy(update={"context": context or spec.model.context}), len(notes["pieces"])
    )
    model.load_state_dict(weights)
    return Trained(spec, model, Tokenizer(spec.data.tokenizer, notes["pieces"]))
