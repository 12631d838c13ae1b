"""A finished composer run: its program and network, for `complab.load`, `eval` and `explain`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from pydantic import TypeAdapter, ValidationError

from complab.composer.diagnosis import calls_made, examine_calls
from complab.composer.network import Network, is_right
from complab.composer.program import CALL, Operator, Program
from complab.data.corpus import Problems
from complab.data.run_data import tokenizer_for
from complab.errors import InputError
from complab.evaluation.findings import UNFINISHED, Calls, Prediction
from complab.evaluation.loading import Trained, changes_since_training
from complab.files import write_atomically
from complab.storage.runs import RunFolder
from complab.tasks.base import Task
from complab.training.scoring import Output

_STORED = TypeAdapter(Program)


def save_program(program: Program, folder: RunFolder) -> None:
    write_atomically(folder.path / "program.txt", f"{program}\n")
    write_atomically(folder.path / "program.json", _STORED.dump_json(program).decode())


def read_program(folder: RunFolder) -> Program:
    try:
        return _STORED.validate_json((folder.path / "program.json").read_bytes())
    except (OSError, ValidationError):
        raise InputError(
            f"{folder.path}: has no program. If `complab status` shows the run as finished, "
            "delete its folder and run the experiment again."
        ) from None


@dataclass(frozen=True, repr=False)
class Composed(Trained):
    """`predict` runs the program. The other public members are those of the network that it calls."""

    program: Program
    network: Network

    def predict(self, prompts: Iterable[str], max_tokens: int | None = None) -> list[str]:
        self.network.forget()
        return super().predict(prompts, max_tokens)

    def tasks(self) -> list[Task]:
        return [*self.spec.tasks(), *self.network.tasks.values()]

    def tokens(self, prompt: str) -> list[int]:
        return self.network.trained.tokens(prompt)

    def answers(self, task: Task, bodies: Sequence[str], max_tokens: int | None) -> list[str]:
        is_subtask = task.name in self.network.tasks
        program = Program(Operator(CALL, task.name), (Program(),)) if is_subtask else self.program
        return program.answers(bodies, partial(self.network.ask, max_tokens=max_tokens))

    def outputs(self, problems: Problems, max_tokens: int | None = None) -> list[Output]:
        task, network = problems.task, self.network
        judge = (
            partial(network.is_right, task.name) if task.name in network.tasks else partial(is_right, task)
        )
        written = self.answers(task, problems.bodies, max_tokens)
        return [
            Output([], own, judge(body, answer, own), [], not own.endswith(UNFINISHED))
            for body, answer, own in zip(problems.bodies, problems.answers, written, strict=True)
        ]

    def calls(self, task: Task, predictions: Sequence[Prediction]) -> Calls:
        made = calls_made(self.program, self.network, [prediction.body for prediction in predictions])
        return examine_calls(self.program, self.network, task, predictions, made)


def load_composed(folder: RunFolder, context: int | None = None) -> Composed:
    spec, program = folder.read_spec(), read_program(folder)
    network = Network(spec, folder, context)
    now, edited, warnings = changes_since_training(spec, folder)
    # Only the tokenizer of both stages can read the composed task's problems.
    tokenizer = tokenizer_for(now.changed(model=network.trained.spec.model))
    warnings = [*warnings, *network.trained.warnings * (not edited)]
    return Composed(spec.id, now, network.trained.model, tokenizer, edited, warnings, program, network)
