"""How each family of Hugging Face configs differs from Llama's. Tests count each against `transformers`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal


@dataclass(frozen=True)
class Family:
    defaults: Mapping[str, Any] = field(default_factory=dict)  # what `transformers` assumes for a missing key
    classic: bool = False  # a plain MLP, and biases in it and in the norms
    biased: Literal["nothing", "qkv", "qkv and out"] = "qkv and out"  # by `attention_bias`
    reads_mlp_bias: bool = False
    norms: int = 2
    qk_norm: Literal["none", "each head", "all heads"] = "none"
    sinks: bool = False
    latent: bool = False
    full_every: int = 0  # every such layer attends to everything; 1 for no windows, 0 for only windows
    experts: bool = False
    router_extra: Literal["none", "bias", "shared gate"] = "none"

    def having(self, **defaults: Any) -> "Family":
        return replace(self, defaults={**self.defaults, **defaults})


def _experts(count: int, active: int, **more: Any) -> dict[str, Any]:
    return {"num_experts": count, "num_experts_per_tok": active, **more}


_PLAIN, _UNBIASED = Family(full_every=1), Family(biased="nothing")
_GEMMA = _PLAIN.having(tie_word_embeddings=True, head_dim=256, num_key_value_heads=16)
_GEMMA2 = replace(_GEMMA, norms=4, full_every=2).having(num_key_value_heads=4, sliding_window=4096)
_QWEN = Family().having(
    use_sliding_window=False, sliding_window=4096, max_window_layers=28, num_key_value_heads=32
)
_QWEN2, _QWEN3 = replace(_QWEN, biased="qkv").having(qkv_bias=True), replace(_QWEN, qk_norm="each head")
_OLMO, _SPARSE = replace(_PLAIN, qk_norm="all heads"), replace(_PLAIN, experts=True)
_GLM = replace(_PLAIN, biased="qkv").having(attention_bias=True, head_dim=128, num_key_value_heads=2)
_DEEPSEEK = replace(_SPARSE, latent=True).having(
    q_lora_rank=1536, kv_lora_rank=512, qk_rope_head_dim=64, qk_nope_head_dim=128, v_head_dim=128
)
_DEEPSEEK3 = _DEEPSEEK.having(
    **_experts(256, 8, moe_intermediate_size=2048, n_shared_experts=1, first_k_dense_replace=3)
)

FAMILIES = {
    "gpt2": replace(_PLAIN, classic=True).having(
        tie_word_embeddings=True, max_position_embeddings=1024, attention_bias=True
    ),
    "gpt_neox": replace(_PLAIN, classic=True).having(attention_bias=True),
    "llama": replace(_PLAIN, reads_mlp_bias=True),
    "llama4_text": replace(_SPARSE, full_every=4).having(
        **_experts(
            16, 1, head_dim=128, num_key_value_heads=8, intermediate_size_mlp=16384, attention_chunk_size=8192
        )
    ),
    "mistral": _UNBIASED.having(num_key_value_heads=8, sliding_window=4096),
    "mixtral": replace(_UNBIASED, experts=True).having(**_experts(8, 2, num_key_value_heads=8)),
    "phi3": _UNBIASED,
    "qwen2": _QWEN2,
    "qwen2_moe": replace(_QWEN2, experts=True, router_extra="shared gate").having(
        **_experts(
            60, 4, moe_intermediate_size=1408, shared_expert_intermediate_size=5632, num_key_value_heads=16
        )
    ),
    "qwen3": _QWEN3.having(head_dim=128),
    "qwen3_moe": replace(_QWEN3, experts=True).having(
        **_experts(128, 8, moe_intermediate_size=768, num_key_value_heads=4, max_window_layers=0)
    ),
    "gemma": _GEMMA,
    "gemma2": _GEMMA2,
    "gemma3_text": replace(_GEMMA2, qk_norm="each head", full_every=6).having(
        vocab_size=262208, num_attention_heads=8
    ),
    "olmo2": _OLMO,
    "olmo3": replace(_OLMO, full_every=4).having(sliding_window=4096),
    "olmoe": replace(_OLMO, experts=True).having(**_experts(64, 8)),
    "smollm3": replace(_PLAIN, reads_mlp_bias=True).having(tie_word_embeddings=True, num_key_value_heads=4),
    "granite": replace(_PLAIN, reads_mlp_bias=True),
    "granitemoe": _SPARSE.having(**_experts(8, 2)),
    "granitemoeshared": _SPARSE.having(**_experts(8, 2)),
    "gpt_oss": replace(_SPARSE, sinks=True, full_every=2, router_extra="bias").having(
        **_experts(128, 4, attention_bias=True, head_dim=64, num_key_value_heads=8, sliding_window=128)
    ),
    "glm": _GLM,
    "glm4": replace(_GLM, norms=4),
    "glm4_moe": replace(_SPARSE, biased="qkv").having(
        **_experts(
            128,
            8,
            moe_intermediate_size=1408,
            n_shared_experts=1,
            first_k_dense_replace=1,
            num_key_value_heads=8,
        )
    ),
    "glm4_moe_lite": _DEEPSEEK3.having(
        **_experts(
            64,
            4,
            moe_intermediate_size=1536,
            first_k_dense_replace=1,
            q_lora_rank=768,
            qk_nope_head_dim=192,
            v_head_dim=256,
        )
    ),
    "deepseek_v2": _DEEPSEEK.having(num_experts=64, moe_intermediate_size=1407, n_shared_experts=2),
    "deepseek_v3": _DEEPSEEK3,
}
OTHER_NAMES = {  # text models that are a family's under another name
    "gemma3": "gemma3_text",
    "llama4": "llama4_text",
    "kimi_k2": "deepseek_v3",
    **dict.fromkeys(
        ("qwen2_vl", "qwen2_vl_text", "qwen2_5_vl", "qwen2_5_vl_text", "qwen2_5_omni_text"), "qwen2"
    ),
    "qwen3_vl_text": "qwen3",
    **dict.fromkeys(("qwen3_vl_moe_text", "qwen3_omni_moe_text"), "qwen3_moe"),
    "glm4v_text": "glm4",
    "glm4v_moe_text": "glm4_moe",
}
KEYS = {  # other spellings of one key
    "n_embd": "hidden_size",
    "n_layer": "num_hidden_layers",
    "n_head": "num_attention_heads",
    "n_inner": "intermediate_size",
    "n_positions": "max_position_embeddings",
    "num_local_experts": "num_experts",
    "n_routed_experts": "num_experts",
    "shared_intermediate_size": "shared_expert_intermediate_size",
    "interleave_moe_layer_step": "decoder_sparse_step",
}
