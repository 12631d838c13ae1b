"""A folder that `transformers` loads, tokenizer included."""

from pathlib import Path

from complab.errors import InputError
from complab.storage.files import make_folder
from complab.trained.loading import Trained


def export(trained: Trained, out: Path) -> None:
    if trained.spec.sources[0].format == "pencil":
        raise InputError(
            "this model erases its context as it writes, which `transformers` cannot. Use `complab eval`."
        )
    make_folder(out)
    if any(out.iterdir()):
        raise InputError(f"{out}: is not empty. Choose another `--out`, or empty it.")
    trained.model.save_for_transformers(out, trained.tokenizer.end)
    trained.tokenizer.save_for_transformers(out, trained.spec.tasks(), trained.spec.model.context)
