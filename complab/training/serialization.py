"""A nested state, such as an optimiser's `state_dict`, as flat tensors: checkpoints hold no pickles.

Like `torch.save`, it stores each storage once. So strides, on which rounding depends, and views survive.
"""

import json
from collections import deque
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor


def serialize(state: Any, prefix: str) -> dict[str, Tensor]:
    """The bytes of each storage, and a JSON outline that refers to them."""
    storages: dict[int, tuple[str, Tensor]] = {}

    def outline(value: Any) -> Any:
        match value:
            case Tensor():
                storage = value.untyped_storage()
                content = torch.empty(0, dtype=torch.uint8, device=value.device).set_(storage)
                name, _ = storages.setdefault(storage.data_ptr(), (f"{prefix}/{len(storages)}", content))
                dtype = outline(value.dtype)
                return {
                    "$view": [name, dtype, value.shape, value.stride(), value.storage_offset(), value.is_cpu]
                }
            case torch.dtype():
                return {"$dtype": str(value).removeprefix("torch.")}
            case np.number() | np.bool_():
                return {"$numpy": [value.dtype.name, value.item()]}
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [outline(item) for item in value]
            case tuple():
                return {"$tuple": outline(list(value))}
            case deque():
                return {"$deque": [outline(list(value)), value.maxlen]}
            case dict():
                return {"$dict": [outline(list(pair)) for pair in value.items()]}
        raise TypeError(f"its state holds a {type(value).__name__}, which a checkpoint cannot")

    text = bytearray(json.dumps(outline(state)).encode())
    return dict(storages.values()) | {f"{prefix}/outline": torch.frombuffer(text, dtype=torch.uint8)}


def deserialize(stored: dict[str, Tensor], prefix: str, device: torch.device) -> Any:
    """The state with its tensors on `device`, except CPU scalars: torch keeps step counts there."""

    @cache
    def storage_of(name: str, home: torch.device | str) -> torch.UntypedStorage:
        return stored[name].to(home).untyped_storage()

    def restore(value: dict[str, Any]) -> Any:
        match value:
            case {"$view": [name, dtype, shape, stride, offset, was_on_cpu]}:
                storage = storage_of(
                    name, "cpu" if was_on_cpu and not shape and device.type != "cpu" else device
                )
                empty = torch.empty(0, dtype=dtype, device=storage.device)
                return empty.set_(storage, offset, shape, stride)
            case {"$dtype": name}:
                return getattr(torch, name)
            case {"$numpy": [dtype, number]}:
                return np.dtype(dtype).type(number)
            case {"$tuple": items}:
                return tuple(items)
            case {"$deque": [items, maxlen]}:
                return deque(items, maxlen)
            case {"$dict": pairs}:
                return dict(pairs)
            case {"$tensor": name}:  # this form and the next are those of version 0.2's checkpoints
                return stored[name]
        return {int(key) if key.isdecimal() else key: inner for key, inner in value.items()}

    return json.loads(stored[f"{prefix}/outline"].numpy().tobytes(), object_hook=restore)
