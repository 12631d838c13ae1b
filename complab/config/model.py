"""The `model` group of an experiment, and what planning knows of each architecture without torch."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from complab.config.own_class import without_place
from complab.config.pretrained import find_checkpoint, version_of
from complab.inputs.fields import Count, Real, Settings

ALL_HEADS = "all"


class AuxHead(Settings):
    depth: Annotated[Real, Field(gt=0, le=1)] | None = None
    """The share of the layers below the head, rounded down. The task gives the default."""
    weight: Annotated[Real, Field(gt=0)] = 1.0
    """Of the head's loss, against the main loss."""


def _expand_switch(value: object) -> object:
    if isinstance(value, bool):
        return {ALL_HEADS: {}} if value else {}
    if isinstance(value, list):
        return {str(name): {} for name in value}
    return value


class ModelSettings(Settings):
    """Run ids leave out what is at its default here, so these defaults can never change."""

    architecture: Literal["llama", "lstm"] = "llama"
    """The built-in model."""
    pretrained: Annotated[str, Field(min_length=1)] | None = None
    """A Hugging Face causal language model to fine-tune, by name or folder. It decides the shape."""
    class_: str | None = Field(None, alias="class")
    """Your own `nn.Module`, as `file.py:Class` or `package.module:Class`."""
    args: dict[str, Any] = {}
    """Its keyword arguments."""
    width: Count = 1024
    """Size of the residual stream."""
    layers: Annotated[Count, Field(le=1000)] = 12
    """Transformer blocks, or LSTM layers."""
    heads: Count = 16
    """Attention heads."""
    feed_forward: Count = 2752
    """Hidden size of the SwiGLU."""
    positions: Literal["rope", "none", "learned"] = "rope"
    """Rotary positions, none, or an embedding for each place of the context."""
    qk_norm: StrictBool = False
    """RMS-normalise each head's queries and keys."""
    convolution: StrictBool = False
    """A residual causal depthwise convolution of width 4 before attention and before the MLP."""
    init: Literal["llama", "fan-in"] = "llama"
    """Deviation of the first weights. `llama`: 0.02. `fan-in`: embeddings 1, matrices 1/sqrt(3 x inputs)."""
    share_layers: StrictBool = False
    """Use one block's weights in every layer."""
    aux_heads: Annotated[dict[str, AuxHead], BeforeValidator(_expand_switch)] = {}
    """`true` trains the task's auxiliary heads; or name some, each with its own `depth` and `weight`."""
    context: Count = 2048
    """Most tokens in a sample. A task that can exceed it is refused; nothing is cut."""

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if "heads" in self.kind.keys and self.width % (2 * self.heads):
            raise ValueError(
                f"width {self.width} does not divide into {self.heads} heads of even size. "
                f"Make `width` a multiple of {2 * self.heads}, or change `heads`"
            )
        return self

    @property
    def kind(self) -> "Architecture":
        return ARCHITECTURES[
            "class" if self.class_ else "pretrained" if self.pretrained else self.architecture
        ]

    def identity(self, traced: bool = False) -> dict[str, Any]:
        """What enters a run's id. The context does only where it cuts off a trace or sizes an embedding."""
        ignored = set() if traced or self.positions == "learned" else {"context"}
        values = self.model_dump(mode="json", exclude_defaults=True, exclude=ignored)
        # The same weights or source under another path give the same result.
        values |= {"pretrained": version_of(self.pretrained)} if self.pretrained else {}
        return values | ({"class": without_place(self.class_)} if self.class_ else {})


@dataclass(frozen=True)
class Size:
    parameters: int
    width: int
    flops: float
    """For one token, forward and backward."""
    activations: float
    """Numbers kept for the backward pass, for one token."""


class Architecture(ABC):
    """One kind of model. Its torch side is a `complab.models.base.Model`."""

    label: str
    implementation: str
    """That class, as `module:Class`."""
    keys: frozenset[str]
    """The keys of `model` that apply to it."""
    train: ClassVar[dict[str, Any]] = {}
    """What it changes in a scale's `train`."""
    formats: tuple[str, ...] = ("direct", "scratchpad", "pencil")
    own_tokenizer = False
    stackable = False

    def resolve(self, values: dict[str, Any], folder: Path) -> dict[str, Any]:
        """`values`, with whatever they name pinned to one version. Paths are relative to `folder`."""
        return values

    def most_positions(self, model: ModelSettings) -> float:
        """The longest context that trained weights can be used with."""
        return model.context if model.positions == "learned" else math.inf

    @abstractmethod
    def size(self, model: ModelSettings, vocabulary: int, length: float) -> Size:
        """For samples of `length` tokens."""


class Llama(Architecture):
    label, implementation, stackable = "LLaMA", "complab.models.llama:Llama", True
    keys = frozenset(ModelSettings.model_fields) - {"pretrained", "class_", "args"} | {"preset"}

    def size(self, model: ModelSettings, vocabulary: int, length: float) -> Size:
        width = model.width
        block = 4 * width**2 + 3 * width * model.feed_forward + (2 + 8 * model.convolution) * width
        block += 2 * model.qk_norm * width // model.heads
        embedded = 2 * vocabulary + (model.context if model.positions == "learned" else 0)
        return Size(
            parameters=(1 if model.share_layers else model.layers) * block + (embedded + 1) * width,
            width=width,
            # 6 for each weight, and 6 for each layer, channel and earlier token in attention.
            flops=6 * (model.layers * (block + width * length) + width * vocabulary),
            activations=model.layers * ((16 + 10 * model.convolution) * width + 4 * model.feed_forward),
        )


class Lstm(Architecture):
    label, implementation = "the LSTM", "complab.models.lstm:Lstm"
    keys = frozenset({"architecture", "preset", "width", "layers", "context"})

    def size(self, model: ModelSettings, vocabulary: int, length: float) -> Size:
        width, cells = model.width, model.layers * 8 * model.width * (model.width + 1)
        return Size(
            cells + 2 * vocabulary * width, width, 6 * (cells + width * vocabulary), 16 * model.layers * width
        )


class Pretrained(Architecture):
    label, implementation = "a pretrained model", "complab.models.pretrained:Pretrained"
    keys = frozenset({"pretrained", "context"})
    train = {"optimizer": "adamw", "learning_rate": 1e-4, "loss": "answer"}
    formats = ("direct", "scratchpad")
    own_tokenizer = True

    def resolve(self, values: dict[str, Any], folder: Path) -> dict[str, Any]:
        checkpoint = find_checkpoint(values["pretrained"], folder)
        context = ModelSettings(**values).context
        context = min(context, checkpoint.context or context)
        return {**checkpoint.shape, "pretrained": checkpoint.reference, "context": context}

    def most_positions(self, model: ModelSettings) -> float:
        return find_checkpoint(str(model.pretrained)).context or math.inf

    def size(self, model: ModelSettings, vocabulary: int, length: float) -> Size:
        alike = Llama().size(model, vocabulary, length)
        return replace(alike, parameters=find_checkpoint(str(model.pretrained)).parameters)


class Own(Architecture):
    label, implementation = "a model given by `class`", "complab.models.own:Own"
    keys = frozenset({"class", "args", "context"})

    def size(self, model: ModelSettings, vocabulary: int, length: float) -> Size:
        size: Size = import_module("complab.models.own").measure(
            model.model_dump_json(), vocabulary, round(length)
        )
        return size


ARCHITECTURES: dict[str, Architecture] = {
    "llama": Llama(),
    "lstm": Lstm(),
    "pretrained": Pretrained(),
    "class": Own(),
}
