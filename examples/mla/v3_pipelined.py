"""MLA decode in CuTe DSL, with a producer that keeps a ring of tiles loading while two consumers compute."""

import cutlass
import steps
from cutlass import Int32, cute
from decode import PROBLEM, inputs, reference, work
from steps import HALF, TILE, WARPGROUP, Shared, Source

__all__ = ["PROBLEM", "inputs", "reference", "work"]

STAGES = 2  # With q, a third would not fit.
CONSUMERS = 2 * WARPGROUP
# The mbarriers. A stage is full when its tile has landed, and empty when both consumers are done with it.
FULL, EMPTY, Q_LOADED = 0, STAGES, 2 * STAGES


def meet() -> None:
    cute.arch.barrier(barrier_id=1, number_of_threads=CONSUMERS)


def wait(shared: Shared, kind: int, tile: Int32) -> None:
    cute.arch.mbarrier_wait(shared.barriers + kind + tile % STAGES, tile // STAGES % 2)


@cute.jit
def produce(shared: Shared, q: Source, cache: Source) -> None:
    first, tiles = steps.share_of(cache)
    steps.load(q, cute.arch.block_idx()[0], shared.q, 0, shared.barriers + Q_LOADED)
    for tile in cutlass.range(tiles):
        if tile >= STAGES:
            wait(shared, EMPTY, tile - STAGES)
        steps.load(cache, first + tile, shared.keys, tile % STAGES, shared.barriers + FULL + tile % STAGES)


@cute.jit
def consume(
    shared: Shared, half: Int32, q: Source, cache: Source, partial: cute.Tensor, lse: cute.Tensor, heads: Int32
) -> None:
    first, tiles = steps.share_of(cache)
    sums, softmax = steps.registers(TILE * HALF // WARPGROUP, 0), steps.start_softmax()
    cute.arch.mbarrier_wait(shared.barriers + Q_LOADED, 0)
    for tile in cutlass.range(tiles):
        wait(shared, FULL, tile)
        if half == 0:
            scores = steps.score(shared, tile % STAGES)
            steps.mask(scores, first + tile, q, cache, heads)
            factors = steps.weigh(scores, softmax)
            if tile > 0:  # The other consumer may still be reading the last weights.
                wait(shared, EMPTY, tile - 1)
            steps.hand_on_factors(shared, factors)
            steps.hand_on_weights(shared, scores)
        meet()
        steps.accumulate(shared, tile % STAGES, half, sums)
        cute.arch.mbarrier_arrive(shared.barriers + EMPTY + tile % STAGES)

    meet()
    if half == 0:
        steps.hand_on_factors(shared, steps.finish(softmax, lse))
    meet()
    steps.write(shared, half, sums, partial)


@cute.kernel
def attend(q: Source, cache: Source, partial: cute.Tensor, lse: cute.Tensor, heads: Int32) -> None:
    warp = cute.arch.make_warp_uniform(cute.arch.warp_idx())
    shared = steps.allocate(STAGES, barriers=Q_LOADED + 1)
    if cute.arch.thread_idx()[0] == 0:
        for barrier, arrivals in enumerate([1] * STAGES + [CONSUMERS] * STAGES + [1]):
            cute.arch.mbarrier_init(shared.barriers + barrier, arrivals)
        cute.arch.mbarrier_init_fence()
    cute.arch.sync_threads()

    if warp < CONSUMERS // 32:
        cute.arch.setmaxregister_increase(240)
        consume(shared, warp // 4, q, cache, partial, lse, heads)
    else:
        cute.arch.setmaxregister_decrease(24)
        if warp == CONSUMERS // 32:
            produce(shared, q, cache)


TILINGS = {"splits": [4, 1, 2, 8]}
launch = steps.launcher(attend, threads=CONSUMERS + WARPGROUP)
