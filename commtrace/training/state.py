"""What one GPU holds beside activations, after the ZeRO paper (arXiv 1910.02054) and each framework's own ways."""

import math
from functools import lru_cache
from typing import NamedTuple

from commtrace.training.sharding import Sharding, Stock, optimizer_params, stock_of
from commtrace.training.units import Units


class State(NamedTuple):
    """In bytes."""

    weights: float
    gradients: float
    optimizer: float
    gathered: float  # Whole weights under ZeRO-3, and open buckets, while the passes run.
    fresh: float  # The most of gradients that are not yet added up or reduced.


@lru_cache(maxsize=4096)
def state_of(sharding: Sharding, units: Units) -> State:
    stays = 1 - (sharding.offload_fraction if sharding.offload != "none" else 0)
    gradient_bytes = sharding.gradient_bytes + 2 * (sharding.rules.gradients == "both" and sharding.gradient_bytes > 2)
    weights = gradients = 0.0
    for of_experts in (False, True):
        stock, shards = stock_of(units, of_experts, sharding.persistent_params), sharding.shards(of_experts).size
        whole_gradients = sharding.zero < 2 or sharding.keeps_gathered
        gradients += stock.trainable * gradient_bytes * (1 if whole_gradients else stays / shards)
        weights += _weight_bytes(sharding, stock, shards)
    optimizer = optimizer_params(sharding, units) * sharding.optimizer_bytes * stays
    return State(weights, gradients, optimizer, *_passing(sharding, units))


def _weight_bytes(sharding: Sharding, stock: Stock, shards: int) -> float:
    if sharding.zero < 3:
        return stock.params * (sharding.weight_bytes + sharding.cached_bytes)
    is_cast = sharding.rules.zero3_casts and sharding.has_master_weights
    own = 0 if sharding.offload == "all" else (stock.params - stock.trainable * is_cast) / shards
    if shards == 1 and not is_cast:
        whole = 0.0
    elif sharding.keeps_gathered or not sharding.reshard:
        whole = stock.params
    else:
        whole = stock.persistent + (stock.params / math.gcd(sharding.hpz, shards) if sharding.hpz > 1 else 0)
    return (own + whole) * sharding.weight_bytes


def _passing(sharding: Sharding, units: Units) -> tuple[float, float]:
    element_bytes, rules = max(2, sharding.weight_bytes), sharding.rules
    everything = [stock_of(units, each) for each in (False, True)]
    (layer, layer_trainable), (ends, ends_trainable) = (_largest(units, in_layers) for in_layers in (True, False))
    gathered = 0.0
    if sharding.zero == 3 and (sharding.meets_every_layer or sharding.offload == "all" or rules.zero3_casts):
        if sharding.kept_gathered == "ends":  # They are one unit, and the last layer is fetched beside it.
            ends, ends_trainable = _both_ends(units)
            at_once = ends + layer * sharding.meets_every_layer
        else:  # The unit in use and the next, or as many as are prefetched or kept for reuse.
            ahead = max(layer, (sharding.prefetch_bytes or 0) / element_bytes, sharding.reused_params)
            at_once = max(layer, ends) + ahead
        gathered = min(at_once, sum(stock.params for stock in everything)) * element_bytes
    if sharding.meets_every_layer and rules.zero3_unit == "tensor":
        gathered += min(sharding.bucket_bytes, sum(stock.trainable for stock in everything) * sharding.gradient_bytes)
    if rules.gradients != "autograd":  # Only an embedding's gradient is made apart.
        fresh = ends_trainable * element_bytes * (rules.gradients == "fused" or sharding.zero == 3)
        return gathered, fresh
    copy_bytes = sharding.reduced_bytes * (sharding.meets_every_layer and rules.zero3_casts)
    late = max(layer_trainable * (1 + (not sharding.meets_every_layer)), ends_trainable) * (element_bytes + copy_bytes)
    return gathered, late


def _largest(units: Units, in_layers: bool) -> tuple[float, float]:
    """The parameters of the largest layer or end of the model, and its trainable ones."""
    own = [((unit, 1),) for unit, _ in units if (unit.position == "layer") == in_layers]
    return max(map(_counts, own), default=(0.0, 0.0))


def _both_ends(units: Units) -> tuple[float, float]:
    return _counts(tuple(each for each in units if each[0].position != "layer"))


def _counts(units: Units) -> tuple[float, float]:
    dense, experts = stock_of(units, False), stock_of(units, True)
    return dense.params + experts.params, dense.trainable + experts.trainable
