"""Named model shapes, and the defaults of each scale."""

from typing import Any

MODELS: dict[str, dict[str, Any]] = {
    "50k": {"width": 48, "layers": 2, "heads": 2, "feed_forward": 96},
    "130k": {"width": 64, "layers": 3, "heads": 2, "feed_forward": 128},
    "800k": {"width": 128, "layers": 4, "heads": 4, "feed_forward": 352},
    "5m": {"width": 256, "layers": 6, "heads": 4, "feed_forward": 704},
    "28m": {"width": 512, "layers": 8, "heads": 8, "feed_forward": 1600},
    "150m": {"width": 1024, "layers": 12, "heads": 16, "feed_forward": 2752},
    "lstm": {"architecture": "lstm", "width": 88, "layers": 2},
}

SHAPE = ("architecture", "width", "layers", "heads", "feed_forward")
"""The keys that a preset sets."""

SCALE_DEFAULTS: dict[str, dict[str, Any]] = {
    "paper": {"train": {"steps": "auto", "min_steps": 12_500, "max_steps": 200_000}},
    "laptop": {
        "data": {"tokenizer": "key", "validation_size": 500, "test_size": 1000},
        "model": {**MODELS["130k"], "qk_norm": True, "convolution": True, "init": "fan-in"},
        "train": {
            "steps": "auto",
            "max_steps": 16_000,
            "batch_size": 32,
            "loss": "answer",
            "optimizer": "muon",
            "learning_rate": 3e-3,
            "warmup_steps": 50,
            "eval_every": 200,
        },
    },
}

MUON_RECIPE = {
    "learning_rate": "auto",
    "weight_decay": "auto",
    "other_weight_decay": 0.03,
    "decay_share": 0.5,
}
"""Further defaults of `train` where Muon is the default optimiser and is kept. They were tuned for it."""
