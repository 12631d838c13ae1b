"""Users' callbacks, for the tests."""

import random

import torch
from pytorch_lightning import Callback


class Watcher(Callback):
    """Changes nothing, though it draws from the global generators and hooks every module."""

    def __init__(self):
        self.steps, self.called = [], set()

    def on_train_start(self, trainer, pl_module):
        for name, module in pl_module.model.named_modules():
            module.register_forward_hook(lambda *_, name=name: self.called.add(name))

    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        gradients = [weight.grad.flatten() for weight in pl_module.parameters()]
        pl_module.log("unclipped", torch.cat(gradients).norm())

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        self.steps.append(trainer.global_step)
        random.random(), torch.rand(1)
        pl_module.log_dict({"seen": len(self.steps), "global_step": trainer.global_step})
        pl_module.log_dict({"hooked": len(self.called), "train_accuracy": 7, "turn": trainer.current_epoch})

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state_dict):
        self.steps = state_dict["steps"]


class Counter(Callback):
    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        random.random(), torch.rand(1)
        pl_module.log("global_step", trainer.global_step)


class Recorder(Callback):
    """Saves the weights after each step."""

    def __init__(self, folder):
        self.folder = folder

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        torch.save(pl_module.model.state_dict(), f"{self.folder}/{trainer.global_step}.pt")


class StopsEarly(Callback):
    def on_train_batch_end(self, trainer, *args):
        trainer.should_stop = trainer.global_step == 4


class Grows(Callback):
    def setup(self, trainer, pl_module, stage):
        pl_module.model.adapter = torch.nn.Linear(2, 2)


class Unstorable(Callback):
    def state_dict(self):
        return {"generator": random.Random()}


class Noise(Callback):
    """Perturbs the weights at the start of each epoch and step."""

    def on_train_epoch_start(self, trainer, pl_module, *args):
        pl_module.model.head.weight.data.add_(0.01 * torch.randn_like(pl_module.model.head.weight))

    on_train_batch_start = on_train_epoch_start

    def on_validation_batch_end(self, trainer, pl_module, outputs, *args):
        pl_module.log("exact", outputs.accuracy)
