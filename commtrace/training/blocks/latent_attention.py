"""Multi-head latent attention (DeepSeek-V2, arXiv 2405.04434). Training expands the latents into keys and values."""

import msgspec

from commtrace.training.blocks import parts
from commtrace.training.blocks.attention import QKV_PASSES, Core
from commtrace.training.mesh import Split
from commtrace.training.ops import Part, Recipe


class LatentAttention(msgspec.Struct, frozen=True, kw_only=True, cache_hash=True):
    hidden: int
    heads: int
    head_dim: int  # Without the rotary part.
    rope_head_dim: int
    v_head_dim: int
    kv_lora_rank: int
    q_lora_rank: int | None = None

    def parts(self, recipe: Recipe, split: Split) -> list[Part]:
        precision, tokens, heads = recipe.precision, recipe.tokens(split), self.heads / split.tp
        key_dim = self.head_dim + self.rope_head_dim
        expanded = heads * (2 * key_dim + self.v_head_dim)
        latents = [rank for rank in (self.q_lora_rank, self.kv_lora_rank) if rank]
        # Every rank has the whole of the narrow projections, and runs them on its own tokens.
        down = parts.linear(
            precision, tokens / split.sequence, self.hidden, *latents[:-1], latents[-1] + self.rope_head_dim
        )
        up = [
            parts.linear(precision, tokens, self.q_lora_rank or self.hidden, heads * key_dim),
            parts.linear(precision, tokens, self.kv_lora_rank, heads * (self.head_dim + self.v_head_dim)),
        ]
        rotary = parts.elementwise(precision, tokens * QKV_PASSES * expanded, launches=2)
        return [
            parts.norm(recipe, split, self.hidden),
            parts.keeping(down, recipe.activation_bytes(split, sum(latents)) / split.sequence, "attention"),
            *(parts.norm(recipe, split, rank)._replace(modules=()) for rank in latents),
            parts.entering(recipe, split, sum(latents) + self.rope_head_dim + (0 if self.q_lora_rank else self.hidden)),
            *(part.within("mla_up_proj").within("attention") for part in up),
            parts.keeping(rotary, recipe.activation_bytes(split, expanded), "mla_up_proj"),
            *Core(self.heads, self.heads, key_dim, self.v_head_dim).parts(recipe, split),
            parts.linear(precision, tokens, heads * self.v_head_dim, self.hidden).within("attention"),
            parts.leaving(recipe, split, self.hidden),
            parts.residual(recipe, split, self.hidden, dropout=False),
        ]
