"""Any other causal model of `transformers`, counted by building it."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from losscast import errors
from losscast.frozen import Frozen
from losscast.results import UNLISTED
from losscast.transformer.config import Config
from losscast.transformer.shape import Latent, Shape


@dataclass(frozen=True, kw_only=True)
class Built(Shape):
    """Its parameters are counted one by one. Its dimensions serve only for attention's FLOPs and cache."""

    counted: Mapping[str, int] = field(metadata=UNLISTED)
    routed: int = field(metadata=UNLISTED)  # the parameters of the experts that a router chooses among
    attention_layers: int = field(metadata=UNLISTED)

    @property
    def parts(self) -> dict[str, int]:
        return dict(self.counted)

    @property
    def idle(self) -> int:
        return self.routed - self.routed * self.active_experts // self.experts if self.active_experts else 0

    @property
    def _matrices(self) -> int:
        return self._active_body - self.parts["norms"]

    def attended(self, context: float) -> float:
        return super().attended(context) - (self.layers - self.attention_layers) * context


def _build(config: Config) -> Any:
    """In a process of its own. Some models fetch code as they are imported, unless the Hub starts offline."""
    done = subprocess.run(
        [sys.executable, "-P", "-m", "losscast.transformer.building"],
        input=json.dumps(dict(config), default=str),
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2][:200]
        raise errors.InputError(f"`transformers` failed on this config ({cause}). Check its installation.")
    return json.loads(done.stdout.splitlines()[-1])


def built_shape(config: Config) -> Built:
    found = _build(config)
    if "error" in found:
        raise getattr(errors, found["error"])(found["message"])
    return Built(
        **found
        | {"latent": found["latent"] and Latent(*found["latent"]), "counted": Frozen(found["counted"])}
    )
