"""What a CPU can show of training on GPUs and clusters: precision, balance, memory and signals."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from test_counting import config_of
from test_ladders import LLAMA_3B, TINY
from test_training import SPEC, ladder_file, losses, one_thread  # noqa: F401

import losscast
from losscast import LosscastError
from losscast.ladder.launch import launchable
from losscast.ladder.spec import Ladder
from losscast.training import slurm
from losscast.training.launchers import LAUNCHERS
from losscast.transformer.config import shape_of
from losscast.transformer.families import FAMILIES

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

SPARSE = [kind for kind, family in FAMILIES.items() if family.experts]
ROWS = np.random.default_rng(0).integers(200, size=(4, 33))
# Stands in for a GPU that holds two sequences, and runs out of memory on more from the 12th step on.
SMALL_DEVICE = """
import sys, torch
from losscast.training import loop, worker
step = loop.TrainingLoop.step
def limited(self, at, rows):
    if at > 10 and max(map(len, self._parts(rows))) > 2:
        raise torch.OutOfMemoryError
    return step(self, at, rows)
loop.TrainingLoop.step = limited
worker.main(loop.Path(sys.argv[-1]))
"""
# Gloo's threads abort only now and then as Python shuts down. This always does.
ABORTS_AT_SHUTDOWN = "import atexit, os; atexit.register(os.abort)"


def trainer_of(kind, **changes):
    from losscast.training.loop import TrainingLoop

    config = config_of(kind) | {"num_hidden_layers": 2, "first_k_dense_replace": 1} | changes
    spec = replace(SPEC, config=config, batch=4, optimizer="adamw", lr=1e-3, adam_lr=1e-3)
    return TrainingLoop(spec, shape_of(config), torch.device("cpu"))


@pytest.mark.parametrize("kind", SPARSE)
def test_every_family_of_experts_is_balanced(kind):
    trainer = trainer_of(kind)
    plain = trainer.evaluate(ROWS[0])
    penalty = trainer.decoder(torch.from_numpy(ROWS[:1])).item() / 32 - plain
    trainer.step(0, ROWS)
    moved = [bias.abs().max().item() for bias in trainer.balancer.biases]
    assert (
        moved == pytest.approx([0.001])
        if kind in ("deepseek_v3", "glm4_moe", "glm4_moe_lite")
        else penalty > 9e-4
    )


def test_biases_even_out_the_load_and_survive_a_checkpoint(tmp_path):
    trainer, fresh = trainer_of("deepseek_v3"), trainer_of("deepseek_v3")
    balancer, spreads = trainer.balancer, []
    with torch.no_grad():
        for _ in range(60):
            trainer.decoder(torch.from_numpy(ROWS))
            spreads.append(balancer.loads.std().item())
            balancer.update()
    assert spreads[-1] < spreads[0] / 2
    np.savez(tmp_path / "old.npz", *(each.detach().numpy() for each in trainer.optimiser.state()), step=3)
    assert (fresh.restore(tmp_path / "old.npz"), fresh.balancer.biases[0].any()) == (3, False)
    trainer.save(tmp_path / "new.npz", 3)
    fresh.restore(tmp_path / "new.npz")
    assert torch.equal(fresh.balancer.biases[0], balancer.biases[0])


@pytest.mark.parametrize("kind", ["mixtral", "gpt_oss"])
def test_experts_follow_autocast_and_keep_their_place_in_checkpoints(kind, monkeypatch):
    from losscast.training.model import Configured

    model, types, grouped_mm = Configured(config_of(kind)), set(), torch.nn.functional.grouped_mm

    def watched(rows, weight, **options):
        types.add(weight.dtype)
        return grouped_mm(rows, weight, **options)

    monkeypatch.setattr(torch.nn.functional, "grouped_mm", watched)
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(torch.from_numpy(ROWS[:1]))
    loss.backward()
    assert (types, {each.grad.dtype for each in model.parameters()}) == ({torch.bfloat16}, {torch.float32})
    monkeypatch.setattr("losscast.training.model.autocast_experts", lambda _: None)
    assert [each.shape for each in model.parameters()] == [
        each.shape for each in Configured(config_of(kind)).parameters()
    ]


@pytest.mark.parametrize("kind", ["llama", "gpt_oss", "llama4_text"])
def test_the_memory_of_a_sequence_is_what_the_allocator_sees(kind):
    """gpt-oss has only eager attention, and Llama 4 passes every token through every expert."""
    trainer = trainer_of(kind)

    def held(count):
        with torch.profiler.profile(profile_memory=True) as profile:
            loss = trainer.decoder(torch.from_numpy(ROWS[:count]))
        return loss.requires_grad * sum(event.self_cpu_memory_usage for event in profile.events())

    assert 1 <= trainer.row_bytes / ((held(4) - held(1)) / 3) < 1.3


@pytest.mark.processes
def test_a_run_outlives_running_out_of_memory_and_an_abort_at_shutdown(corpus, tmp_path, monkeypatch):
    from losscast.training.data import batches
    from losscast.training.folder import load_job
    from losscast.training.loop import TrainingLoop

    popen = subprocess.Popen
    monkeypatch.setattr(
        subprocess,
        "Popen",
        lambda words, **options: popen(
            [sys.executable, "-c", ABORTS_AT_SHUTDOWN + SMALL_DEVICE, words[-1]], **options
        ),
    )
    result = losscast.train(ladder_file(tmp_path, SPEC), corpus, tmp_path / "out", checkpoint_seconds=1e-9)
    folder = Path(result.runs[0].folder)
    assert "with 2 sequences at a time.\nstarting at step 11 " in (folder / "log.txt").read_text()
    job, whole = load_job(folder), TrainingLoop(SPEC, Ladder().shape(SPEC), torch.device("cpu"))
    for step, rows in enumerate(batches(job.data, SPEC, 0)):
        whole.step(step, rows)
    assert losses(result) == pytest.approx([whole.evaluate(job.data[""].validation())], rel=1e-4)


@pytest.mark.cautions("large-model", "no-tokenizer")
def test_a_model_that_cannot_fit_stops_the_ladder_before_it_starts(corpus, tmp_path, monkeypatch):
    huge = launchable(LLAMA_3B, 4e11, 1e9, embeddings="head", devices=1, context=32)[0].runs[0]
    path = ladder_file(tmp_path, replace(SPEC, config=TINY), huge, tokenizer=None)
    with pytest.raises(LosscastError, match=rf"state of {huge.name} take up to 5,9\d\d GiB"):
        losscast.train(path, corpus, tmp_path / "out")
    assert not (tmp_path / "out" / "runs").exists()
    told = []
    monkeypatch.setitem(LAUNCHERS, "slurm", lambda *_: told.append("submitted"))
    losscast.train(
        path,
        corpus,
        tmp_path / "out",
        on="slurm",
        progress=lambda cautions, _: told.append(cautions[-1].code),
    )
    assert told[:2] == ["large-model", "submitted"]


def test_srun_is_told_the_cores_of_a_task(tmp_path, monkeypatch):
    pytest.importorskip("submitit")
    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text(f'#!/bin/sh\ncp "$1" {tmp_path}/script\necho Submitted batch job 7\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    for given, cores in (({}, "4"), ({"c": "16"}, "16"), ({"cpus-per-gpu": "2"}, "")):
        slurm.submit([tmp_path / "runs" / "one"], slurm.sbatch_options(given, 1, 4), 1)
        (line,) = (line for line in (tmp_path / "script").read_text().splitlines() if line.startswith("srun"))
        assert line.partition("--cpus-per-task=")[2].partition(" ")[0] == cores


@pytest.mark.parametrize("rank", [0, 1])
def test_on_a_signal_only_the_first_rank_requeues_and_exits_badly(rank, tmp_path, monkeypatch):
    submitit, requeued = pytest.importorskip("submitit"), []
    place = SimpleNamespace(num_nodes=2, node=rank, global_rank=rank, local_rank=0, hostnames=["127.0.0.1"])
    handlers = {signal.SIGUSR2: lambda *_: requeued.append(rank)}
    monkeypatch.setattr(submitit, "JobEnvironment", lambda: place)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(signal, "getsignal", handlers.get)
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    for name in ("execute", "assist"):
        monkeypatch.setattr(slurm, name, lambda *_, **__: handlers[signal.SIGUSR2](signal.SIGUSR2, None))
    with pytest.raises(SystemExit) as ended:
        slurm._Task()(tmp_path)
    assert (ended.value.code, requeued) == ((0, []) if rank else (1, [0]))
