"""A simulated month on call: `watch --follow` itself, on a clock that skips its waits.

The job crashes, hangs, blows up, slows down and loses its log. Between those it spikes, pauses, is requeued
and has its log rotated. Lines are cut off, the hook fails a third of the time, and the watcher is killed.

python benchmarks/soak.py [SEEDS]
"""

import gzip
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import numpy as np

from losscast.cli import main

HOUR, BEGUN = 3600, 1.8e9
STEP, LINE, EVALUATED, SAVED = 6.0, 10, 2000, 1000  # seconds, and the steps between each
PAGES = {
    "crash": "crashed",
    "hang": "stalled",
    "lost": "stalled",
    "nan": "diverged",
    "blow-up": "diverged",
    "slow": "slow",
}
HARMLESS = ("spike", "requeue", "rename", "copy", "compress")
TRACEBACK = (
    'Traceback (most recent call last):\n  File "train.py", line 88\nRuntimeError: CUDA error: ECC fault\n'
)


class Killed(BaseException):
    pass


class Job:
    def __init__(self, folder, random, days):
        self.log, self.random, self.now = folder / "job.log", random, BEGUN
        self.steps = int(days * 24 * HOUR / STEP * 0.8) // EVALUATED * EVALUATED
        self.step, self.next, self.held, self.fault, self.until, self.good = 0, BEGUN, "", "", 0.0, 0
        self.incidents, self.spike = [], 0
        hours = np.arange(30, days * 24 - 100, 55) + random.uniform(0, 12)
        kinds = random.permutation([*PAGES] * 3)
        events = [(at, str(kind)) for at, kind in zip(hours, kinds, strict=False)]
        events += [(random.uniform(2, days * 24), str(random.choice(HARMLESS))) for _ in range(days)]
        self.events = sorted((BEGUN + HOUR * at, kind) for at, kind in events)
        self.launch()

    def say(self, text):
        self.held += f"{time.strftime('%Y-%m-%d %H:%M:%S', time.gmtime(self.next))} {text}\n"

    def launch(self):
        self.say("Initializing distributed training, world_size 64")
        for line in ("number of parameters: 1.3B", "tokens per step: 524288", f"max_steps: {self.steps}"):
            self.say(line)
        if self.step:
            self.say(f"Resuming from checkpoint at step {self.step}")
        self.next += 120

    def restart(self, step):
        self.step = step // SAVED * SAVED
        self.launch()

    def line(self):
        self.step += LINE
        self.next += LINE * STEP * self.random.normal(1, 0.02) * (1.6 if self.fault == "slow" else 1)
        share = self.step / self.steps
        level = 2.1 + 9 / (1 + self.step / 40) ** 0.45 - 0.05 * share**2
        level *= {"nan": np.nan, "blow-up": 2.8}.get(self.fault, 1)
        loss, self.spike = level * self.random.normal(1, 0.006) * (1 + self.spike), self.spike / 2.5
        rate = 3e-4 * min(self.step / 2000, 0.55 + 0.45 * np.cos(np.pi * share))
        self.say(f"step {self.step}/{self.steps} | loss {loss:.4f} | lr {rate:.3e}")
        if self.step % EVALUATED == 0:
            self.next += 400
            self.say(f"step {self.step} | val loss {level * self.random.normal(1.01, 0.001):.4f}")
        if self.step % SAVED == 0:
            self.next += 90
            self.say(f"Saved checkpoint at step {self.step}")

    def write(self, cut=0):
        if len(self.held) > cut and self.fault != "lost":
            with self.log.open("a") as file:
                file.write(self.held[: len(self.held) - cut])
            self.held = self.held[len(self.held) - cut :]
            os.utime(self.log, (self.now, min(self.now, self.next)))

    def rotate(self, how):
        """Three old files are kept."""
        self.write()
        for turn in (3, 2, 1):
            for old in self.log.parent.glob(f"job.log.{turn}*"):
                old.rename(str(old).replace(f"log.{turn}", f"log.{turn + 1}")) if turn < 3 else old.unlink()
        if how == "copy":
            Path(f"{self.log}.1").write_bytes(self.log.read_bytes())
        elif how == "compress":
            Path(f"{self.log}.1.gz").write_bytes(gzip.compress(self.log.read_bytes(), 1))
            self.log.unlink()
        else:
            self.log.rename(f"{self.log}.1")
        self.log.write_text("")
        os.utime(self.log, (self.now, min(self.now, self.next)))

    def begin(self, kind):
        if kind in PAGES:
            self.held += TRACEBACK if kind == "crash" else ""
            self.write()
            self.fault, self.good = kind, self.step
            self.until = self.next + HOUR * (self.random.uniform(6, 9) + 8 * (kind == "slow"))
            self.incidents.append((self.next, kind))
            if kind == "lost":
                self.log.rename(self.log.with_name("moved"))
        elif kind == "spike":
            self.spike = self.random.uniform(0.2, 1)
        elif kind == "requeue":
            self.restart(self.step)
        else:
            self.rotate(kind)

    def end(self):
        kind, self.fault = self.fault, ""
        if kind == "lost":
            self.log.with_name("moved").rename(self.log)
        elif kind != "slow":
            self.restart(self.good)

    def run_until(self, now):
        self.now = now
        while self.next < now and self.step < self.steps:
            if self.fault and self.next >= self.until:
                self.end()
            elif self.events and self.events[0][0] <= self.next and not self.fault:
                self.begin(self.events.pop(0)[1])
            elif self.fault in ("crash", "hang"):
                self.write()
                self.next = self.until
            else:
                self.line()
        self.write(
            cut=int(self.random.integers(30)) if self.step < self.steps and self.random.random() < 0.3 else 0
        )


def soak(seed, days=30):
    """Counts of what was planted, and of what went wrong."""
    random, real_run, real_sleep, paged = np.random.default_rng(seed), subprocess.run, time.sleep, []
    with tempfile.TemporaryDirectory() as scratch:
        job, counts = Job(Path(scratch), random, days), Counter()
        job.run_until(BEGUN + 600)

        def sleep(seconds):
            job.run_until(job.now + seconds)
            if random.random() < 0.02 or job.now > BEGUN + 2 * days * 24 * HOUR:
                raise Killed

        def hook(words, **options):
            with patch("time.sleep", real_sleep):
                done = real_run([*words, str(int(random.random() < 1 / 3))], **options)
            counts["refused"] += done.returncode
            if not done.returncode:
                paged.append([job.now, json.loads(options["input"]), random.random() < 0.05])
                if paged[-1][2]:
                    raise Killed
            return done

        sys.argv = ["losscast", "watch", str(job.log), "--follow", "--every", "1h"]
        sys.argv += ["--on-alarm", "sh -c 'cat > /dev/null; exit $0'"]
        with (
            patch("time.time", lambda: job.now),
            patch("time.sleep", sleep),
            patch("subprocess.run", hook),
            patch.dict(os.environ, XDG_STATE_HOME=scratch, LOSSCAST_NOTIFY=""),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            while job.now < BEGUN + 2 * days * 24 * HOUR:
                try:
                    main()
                except Killed:
                    counts["kills"] += 1
                    job.run_until(job.now + random.uniform(0, HOUR))
                except SystemExit:
                    break
    counts["left early"] += job.step < job.steps
    return counts + scored(seed, job.incidents, paged)


def scored(seed, incidents, paged):
    counts, starts = Counter(planted=len(incidents)), [at for at, _ in incidents]
    heard, killed_with = Counter(), None
    for when, message, killed in paged:
        number, status = int(np.searchsorted(starts, when)) - 1, message["alarm"]["status"]
        which = message["alarm"], message["raised_at"]  # its text may now say that it is late
        if which == killed_with:
            counts["repeated after a kill"] += 1
        elif number < 0 or status not in ("recovered", PAGES[incidents[number][1]]):
            counts["false"] += 1
            print(f"seed {seed}, hour {(when - BEGUN) / HOUR:.0f}: false: {message['text']}")
        else:
            heard[number, status == "recovered"] += 1
        killed_with = which if killed else None
    for number, (at, kind) in enumerate(incidents):
        pages, recoveries = heard[number, False], heard[number, True]
        counts.update(missed=pages == 0, twice=max(pages, recoveries) > 1, recovered=recoveries > 0)
        if (pages, recoveries) != (1, 1):
            print(
                f"seed {seed}, hour {(at - BEGUN) / HOUR:.0f}: {kind}: {pages} pages, {recoveries} recoveries"
            )
    return counts


FAULTS = ("missed", "twice", "false", "left early")

if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        total = sum(pool.map(soak, range(int(sys.argv[1]) if sys.argv[1:] else 20)), Counter())
    for name in ("planted", "recovered", "refused", "kills", "repeated after a kill", *FAULTS):
        print(f"{name:22} {total[name]}")
    sys.exit(any(total[each] for each in FAULTS))
