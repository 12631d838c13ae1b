"""A finished run's model, read from its folder."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from complab.config.own_class import same_code
from complab.config.run import RunSpec
from complab.data.corpus import Problems, tokenize
from complab.data.run_data import check_context, digests_of, forget_digests, scoring_digest, tokenizer_for
from complab.data.splits import stream
from complab.data.tokenizer import Tokenizer
from complab.errors import DamagedError, InputError, excerpt
from complab.evaluation.findings import Calls, Prediction
from complab.files import make_folder
from complab.inputs.user_code import forget_files
from complab.models.base import Model, make_model
from complab.models.weights import load_tensors
from complab.storage.runs import RunFolder
from complab.tasks.base import ANSWER_CUE, Task
from complab.training.scoring import ROOM, Output, answer_text, continuations, generate

_BATCH_SIZE = 64


@dataclass(frozen=True, repr=False)
class Trained:
    """A finished run's model.

    `module`, `predict`, `tokens`, `hidden_states` and `attention_maps` are public.
    """

    run_id: str
    spec: RunSpec
    """The run with its tasks and model as they are now, so that it still opens after they change."""
    model: Model
    tokenizer: Tokenizer
    edited: bool
    """Whether the tasks may now give other samples than the run was trained on."""
    warnings: list[str]

    def __repr__(self) -> str:
        return f"<complab run {self.run_id}: {self.spec.sources[0].task} from {self.spec.budget:,} samples>"

    @property
    def module(self) -> nn.Module:
        """The PyTorch model: tokens (batch, time) to logits (batch, time, vocabulary).

        Hooks on it also act in `predict`. A hook on one of LLaMA's `blocks` sees (batch, time, width): in
        `predict`, first the prompts, padded on the right, and then one new token at a time.
        """
        return self.model.module

    def predict(self, prompts: Iterable[str], max_tokens: int | None = None) -> list[str]:
        """The greedy answer to each prompt or bare body. An output that never ends has an ellipsis."""
        texts = [] if isinstance(prompts, str) else list(prompts)
        if isinstance(prompts, str) or not all(isinstance(text, str) for text in texts):
            raise InputError(f"`predict` takes a list of strings, not {excerpt(texts or prompts)}.")
        parsed, answers = [self.parse(prompt) for prompt in texts], dict[tuple[Task, str], str]()
        for task in {task for task, _ in parsed}:
            bodies = list({body: None for own, body in parsed if own == task})
            answers |= zip(product([task], bodies), self.answers(task, bodies, max_tokens), strict=True)
        return [answers[pair] for pair in parsed]

    def answers(self, task: Task, bodies: Sequence[str], max_tokens: int | None) -> list[str]:
        """The answers to problems that have no reference."""
        form, context = self.spec.format_of(task), self.model.settings.context
        corpus = tokenize(self.tokenizer, [(task, "direct", ([*bodies], [""] * len(bodies)))])
        check_context(int(corpus.prompt_lengths.max()) + 1, context)
        # With no reference to measure, allow for an output that grows with the square of its prompt.
        usual = Problems.of(task, form, self.tokenizer, [task.draw(stream(0, 0, "lengths"), 32)]).corpus
        growth = max(1, corpus.prompt_lengths.max() / usual.prompt_lengths.max()) ** 2
        limit = max_tokens or int(ROOM * growth * usual.written_lengths.max())
        samples = np.arange(len(bodies))
        outputs = continuations(self.model, self.tokenizer, form, corpus, samples, limit, context)
        return [answer_text(self.tokenizer, task, form, outputs[n]) for n in range(len(bodies))]

    def outputs(self, problems: Problems, max_tokens: int | None = None) -> list[Output]:
        samples = np.arange(len(problems.bodies))
        return generate(self.model, self.tokenizer, problems, samples, None, _BATCH_SIZE, max_tokens)

    def calls(self, task: Task, predictions: Sequence[Prediction]) -> Calls | None:
        """How a program's calls went in `predictions`. None for a model that answers by itself."""
        return None

    def tokens(self, prompt: str) -> list[int]:
        """The token ids that `module` reads for a prompt or a bare body."""
        task, body = self.parse(prompt)
        return tokenize(self.tokenizer, [(task, "direct", ([body], [""]))]).prompt(0)

    def hidden_states(self, text: str | Sequence[int]) -> dict[str, Tensor]:
        """Hidden states (time, width) by name, for a prompt, a bare body or a list of token ids.

        For LLaMA, `"0"` is the embedding and `"n"` the residual stream after n layers, without the final
        norm. An LSTM's layers are numbered likewise, and a pretrained model's as in `transformers`. For
        your own model, they are the outputs of its child modules.
        """
        with self.model.evaluating():
            return {name: state[0] for name, state in self.model.hidden_states(self._batch_of(text)).items()}

    def attention_maps(self, text: str | Sequence[int]) -> Tensor:
        """Attention weights (layers, heads, query, key), for a prompt, a bare body or a list of token ids.

        LLaMA and pretrained transformers have them. Each query's weights sum to 1.
        """
        with self.model.evaluating():
            return self.model.attention_maps(self._batch_of(text))[:, 0]

    def _batch_of(self, text: str | Sequence[int]) -> Tensor:
        ids = np.asarray(self.tokens(text) if isinstance(text, str) else text, dtype=object)
        vocabulary = range(self.model.vocabulary)
        if ids.ndim != 1 or not ids.size or not all(token in vocabulary for token in ids):
            raise InputError(
                f"give one prompt, or a list of token ids under {len(vocabulary)}, not {excerpt(text)}."
            )
        check_context(len(ids), self.model.settings.context)
        return torch.tensor(ids.astype(np.int64), device=self.model.device)[None]

    def tasks(self) -> list[Task]:
        """The tasks that it answers, starting with the measured one."""
        return self.spec.tasks()

    def parse(self, prompt: str) -> tuple[Task, str]:
        """A prompt's task and body. A bare body belongs to the measured task."""
        tasks, cue = self.tasks(), ANSWER_CUE.rstrip()
        if not (prompt := prompt.strip()).endswith(cue):
            return tasks[0], prompt
        for own in tasks:
            if prompt.startswith(opening := own.prompt("").removesuffix(ANSWER_CUE)):
                return own, prompt.removeprefix(opening).removesuffix(cue)
        raise InputError(
            f"this is no `{tasks[0].tag}` prompt. Keep to the tasks that the run was trained on."
        )


def load_trained(path: Path, context: int | None = None) -> Trained:
    folder = RunFolder(path)
    if (path / "sweep.json").exists():
        raise InputError(
            f"{path}: this is a whole sweep. Give one run, `{path}/runs/RUN_ID`, from results.csv."
        )
    spec = folder.read_spec()
    if not spec.learning.has_network:
        raise InputError(f"{path}: a {spec.learner} run has no weights. Its program is in program.txt.")
    if not folder.weights.exists():
        raise InputError(
            f"{path}: has no weights, as the run is unfinished or diverged. See `complab status`."
        )
    try:
        weights, notes = load_tensors(folder.weights)
    except DamagedError as error:
        raise InputError(f"{error}. Delete the run's folder and run the experiment again.") from None
    now, edited, warnings = changes_since_training(spec, folder)
    tokenizer = tokenizer_for(spec, notes["pieces"])
    settings = now.model.model_copy(update={"context": max(context or 0, spec.model.context)})
    if context and context > (most := spec.model.kind.most_positions(spec.model)):
        raise InputError(f"--context: this model has only {most:,} positions. Lower it.")
    model = make_model(settings, len(tokenizer)).eval()
    try:
        model.load_state_dict(weights)
    except RuntimeError:
        raise InputError(
            f"{path}: its weights do not fit the model's class as it is now. Restore that."
        ) from None
    return Trained(spec.id, now, model, tokenizer, edited, warnings)


def changes_since_training(spec: RunSpec, folder: RunFolder) -> tuple[RunSpec, bool, list[str]]:
    """A stored run on today's code, whether its samples may differ, and a warning for each change."""
    forget_files()
    forget_digests()
    now = spec.on_current_code()
    edited = any(
        then.digest != digest if then.digest else then.version != source.version
        for old, new in zip(spec.stages, now.stages, strict=True)
        for then, source, digest in zip(old.sources, new.sources, digests_of(new), strict=True)
    )
    fingerprint, own_class = folder.read_fingerprint(), spec.model.class_
    changes = {
        "its tasks have changed since it was trained, and are used as they are now.": edited,
        "its tasks score answers differently than when it was trained.": fingerprint
        and fingerprint.scoring != "".join(map(scoring_digest, now.tasks())),
        "its model's source has changed since it was trained, and is used as it is now.": own_class
        and not same_code(own_class, str(now.model.class_)),
    }
    return now, edited, [f"{folder.path}: {text}" for text in changes if changes[text]]


def export(trained: Trained, out: Path) -> None:
    if not trained.spec.learning.has_network:
        raise InputError("`transformers` cannot run a program. Export the run in the column `first_stage`.")
    if trained.spec.sources[0].format == "pencil":
        raise InputError(
            "this model erases its context as it writes, which `transformers` cannot. Use `complab eval`."
        )
    make_folder(out)
    if any(out.iterdir()):
        raise InputError(f"{out}: is not empty. Choose another `--out`, or empty it.")
    trained.model.save_for_transformers(out, trained.tokenizer.end)
    trained.tokenizer.save_for_transformers(out, trained.spec.tasks(), trained.spec.model.context)
