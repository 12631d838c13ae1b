"""Each fast path against plain torch, on a run's own batches."""

import shutil

import pytest
import torch
from torch.testing import assert_close

from complab.config.runtime import Runtime
from complab.training.fast_paths import choose_fast_path, take_kernels, take_torch_compile
from tests.training.test_steps import assert_same_loss_and_gradients, loss_of


@pytest.mark.skipif(not shutil.which("c++"), reason="compiling needs a C++ compiler")
@pytest.mark.parametrize(
    ("path", "settings"),
    [
        ("torch.compile", {"model.layers": 1}),
        ("kernels", {"model.aux_heads": True}),
        ("kernels", {"model.qk_norm": False, "model.convolution": False, "model.share_layers": True}),
        ("kernels", {"arms.mixed.format": "pencil"}),
    ],
)
def test_a_fast_path_matches_plain_torch_and_keeps_the_names(run_of, path, settings):
    run = run_of(settings)
    names, plain = list(run.model.state_dict()), loss_of(run)
    take_kernels(run.model, pytest.fail) if path == "kernels" else take_torch_compile(
        run.model, run.precision, run.data.train, run.job.folder.notify
    )
    assert run.model.fast_path == path and list(run.model.state_dict()) == names
    assert_same_loss_and_gradients(loss_of(run), plain, run)
    fired = []
    run.model.blocks[0].mlp.down.register_forward_hook(lambda *_: fired.append(True))
    assert_close(loss_of(run), plain)
    assert fired


def test_the_kernels_are_not_given_other_numbers_than_fp32(run_of):
    take_kernels(model := run_of({}).model.double(), pytest.fail)
    assert model.fast_path is None


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (
            PermissionError(13, "Permission denied", "/cache"),
            "PermissionError: [Errno 13] Permission denied: '/cache'",
        ),
        (
            torch.OutOfMemoryError("CUDA out of memory.\nTried 2 GiB."),
            "OutOfMemoryError: CUDA out of memory. Tried 2 GiB",
        ),
        (RuntimeError("gcc " + "-I/some/folder " * 99 + "Python.h: No such file"), "Python.h: No such file"),
    ],
)
def test_a_failure_to_compile_names_its_cause_and_leaves_the_model_plain(run_of, error, cause):
    def backend(graph, inputs):
        raise error

    run, said = run_of({"model.layers": 1}), []
    plain = loss_of(run)
    with torch.compiler.set_stance(force_backend=backend):
        take_torch_compile(run.model, run.precision, run.data.train, said.append)
    assert len(said) == 1 and said[0].endswith(f"{cause}.") and len(said[0]) < 700
    assert run.model.fast_path is None and loss_of(run) == plain


@pytest.mark.parametrize(("device", "least", "most"), [("cpu", 1472, 1472), ("cuda", 25_000, 50_000)])
def test_a_gpu_compiles_for_about_the_tokens_of_a_micro_batch(run_of, device, least, most):
    run, tokens = run_of({"model.layers": 1}), []
    run.model.register_forward_pre_hook(lambda model, inputs: tokens.append(len(inputs[0])))
    runtime = Runtime(device=device, compile="on", micro_batch=int(50_000 / run.data.train.lengths.mean()))
    with torch.compiler.set_stance("force_eager"):
        choose_fast_path(run.model, run.spec, runtime, "bf16", run.data.train, pytest.fail)
    assert len(tokens) == 1 and least <= tokens[0] <= most
