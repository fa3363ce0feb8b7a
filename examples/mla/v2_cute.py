"""MLA decode in CuTe DSL, with TMA and wgmma. The whole block takes one step at a time: load, score, accumulate."""

import cutlass
import steps
from cutlass import Int32, cute
from decode import PROBLEM, inputs, reference, work
from steps import HALF, TILE, WARPGROUP, Source

__all__ = ["PROBLEM", "inputs", "reference", "work"]


@cute.kernel
def attend(q: Source, cache: Source, partial: cute.Tensor, lse: cute.Tensor, heads: Int32) -> None:
    warp = cute.arch.make_warp_uniform(cute.arch.warp_idx())
    half = warp // 4
    shared = steps.allocate(stages=1, barriers=1)
    loaded = shared.barriers
    first, tiles = steps.share_of(cache)
    if warp == 0:
        with cute.arch.elect_one():
            cute.arch.mbarrier_init(loaded, 1)
        cute.arch.mbarrier_init_fence()
        steps.load(q, cute.arch.block_idx()[0], shared.q, 0, loaded)
    cute.arch.sync_threads()
    cute.arch.mbarrier_wait(loaded, 0)

    sums, softmax = steps.registers(TILE * HALF // WARPGROUP, 0), steps.start_softmax()
    for tile in cutlass.range(tiles):
        cute.arch.sync_threads()
        if warp == 0:
            steps.load(cache, first + tile, shared.keys, 0, loaded)
        cute.arch.mbarrier_wait(loaded, (tile + 1) % 2)
        if half == 0:
            scores = steps.score(shared, 0)
            steps.mask(scores, first + tile, q, cache, heads)
            steps.hand_on_factors(shared, steps.weigh(scores, softmax))
            steps.hand_on_weights(shared, scores)
        cute.arch.sync_threads()
        steps.accumulate(shared, 0, half, sums)

    cute.arch.sync_threads()
    if half == 0:
        steps.hand_on_factors(shared, steps.finish(softmax, lse))
    cute.arch.sync_threads()
    steps.write(shared, half, sums, partial)


TILINGS = {"splits": [4, 1, 2, 8]}
launch = steps.launcher(attend, threads=2 * WARPGROUP)
