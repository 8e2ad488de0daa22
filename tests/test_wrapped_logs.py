"""A log that a launcher, a container or a cloud has wrapped gives the answer of the log itself."""

import json

import numpy as np
import pandas as pd
import pytest

import losscast

START = pd.Timestamp("2026-03-02 11:30:00")


def steps(last=3000, slow_from=None):
    found, noise = [(0.0, "Starting training for 10000 steps")], np.random.default_rng(0)
    for step in range(10, last + 1, 10):
        took = 40 if slow_from and step > slow_from else 20
        loss = 2.4 + 9 / step**0.4 + noise.normal(0, 0.01)
        found.append((found[-1][0] + took, f"step {step}/10000 | loss {loss:.4f} | lr 3.0e-04"))
    return found


def then(said, *more, apart=1):
    return said + [(said[-1][0] + apart * at, line) for at, line in enumerate(more, 1)]


CRASH = (
    "Traceback (most recent call last):",
    '  File "train.py", line 88, in <module>',
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
)
JOBS = {
    "healthy": (steps(), "on-track"),
    "crash": (then(steps(), *CRASH), "crashed"),
    "killed": (then(steps(), "Killed"), "crashed"),
    "no step": (then(steps(0), *CRASH), "crashed"),
    "hang": (then(steps(), *["WARNING: waiting for rank 5"] * 50, apart=60), "stalled"),
    "slow": (steps(slow_from=2000), "slow"),
}


def prefixed(prefix):
    return lambda said: "".join(prefix(at) + line + "\n" for at, line in said)


def table(said):
    return pd.DataFrame([{"timestamp": int(1e3 * at.timestamp()), "message": line} for at, line in said])


def newest_first(said):
    records = [{"severity": "ERROR", "textPayload": line, "timestamp": at.isoformat()} for at, line in said]
    return json.dumps(records[::-1], indent=2)


WRAPPERS = {
    "containerd.log": prefixed(lambda at: f"{at.isoformat()}.123456789Z stdout F "),
    "compose.log": prefixed(lambda at: f"trainer-1  | {at} "),
    "ray.log": prefixed(lambda at: f"(RayTrainWorker pid=4121) {at} "),
    "srun.log": prefixed(lambda at: f"  0: [{at}] "),
    "windows.log": prefixed(lambda at: f"{at.month}/{at.day}/{at:%Y %I:%M:%S %p} "),
    "milliseconds.log": prefixed(lambda at: f"{int(1e3 * at.timestamp())} "),
    "uptime.log": prefixed(lambda at: f"[{(at - START).total_seconds():9.1f}] "),
    "cloudwatch.csv": lambda said: table(said).to_csv(index=False),
    "insights.csv": lambda said: (
        "Exported logs\n" + table(said)[::-1].to_csv(index=False, header=["@timestamp", "Message"])
    ),
    "cloudwatch.jsonl": lambda said: table(said).to_json(orient="records", lines=True),
    "gcloud.json": newest_first,
}


def answer(path, wrap, said):
    path.write_text(wrap([(START + pd.Timedelta(seconds=at), line) for at, line in said]))
    found = losscast.watch(path).to_dict()
    return {key: found[key] for key in ("status", "step", "steps", "since_step", "seconds_left")}


@pytest.mark.parametrize("name", WRAPPERS)
@pytest.mark.parametrize("job", JOBS)
def test_a_wrapped_log_gives_the_plain_logs_answer(tmp_path, job, name):
    said, status = JOBS[job]
    plain = answer(tmp_path / "plain.log", prefixed(lambda at: f"{at} "), said)
    assert plain["status"] == status
    assert answer(tmp_path / name, WRAPPERS[name], said) == pytest.approx(plain)
