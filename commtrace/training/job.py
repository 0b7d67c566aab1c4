"""A training job with nothing left unknown. `build` makes one from facts."""

import msgspec

from commtrace.trace.facts import Recompute
from commtrace.training.frameworks import Kernels
from commtrace.training.mesh import Mesh, Split
from commtrace.training.model import Model
from commtrace.training.ops import Recipe
from commtrace.training.schedules import Pipeline
from commtrace.training.sharding import Sharding


class Job(msgspec.Struct, frozen=True, kw_only=True, cache_hash=True):
    """Fields without a remark are the run facts of the same names."""

    model: Model
    mesh: Mesh
    split: Split
    recipe: Recipe
    pipeline: Pipeline
    sharding: Sharding
    kernels: Kernels
    global_batch: int
    chunk_layers: tuple[int, ...]
    recompute: Recompute
    recompute_modules: tuple[str, ...]
    recompute_layers: int | None = None
    offloaded_layers: int = 0
    lora_rank: int | None = None
    scatter_gather: bool = False
    overlap_tp: bool = False

    def stage_layers(self, stage: int) -> int:
        return sum(self.chunk_layers[place.chunk] for place in self.pipeline.places if place.stage == stage)
