"""C = 6ND for training, 2N a token for serving."""

from typing import Any

TRAINING = 6.0  # FLOPs per parameter and token: a multiply-add forward, two backward
SERVING = 2.0


def training_flops(params: Any, tokens: Any) -> Any:
    return TRAINING * params * tokens


def serving_flops(params: Any, tokens: Any) -> Any:
    return SERVING * params * tokens


def other_factor(flops: Any, known: Any) -> Any:
    """Tokens from FLOPs and size, or size from FLOPs and tokens."""
    return flops / (TRAINING * known)


def params_at_ratio(flops: Any, tokens_per_param: Any) -> Any:
    return (flops / (TRAINING * tokens_per_param)) ** 0.5
