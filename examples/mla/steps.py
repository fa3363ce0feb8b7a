"""The steps of a block in CuTe DSL, which versions 2 and 3 put in different orders.

A block has 64 rows. Their 64 x 512 sums would fill one warpgroup's registers, so two hold half each. The first also
makes the scores, and hands on the weights through shared memory, as FlashMLA's first kernel did.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import cutlass
import torch
from cuda.bindings.driver import CUstream
from cutlass import BFloat16, Float32, Int32, Int64, cute
from cutlass.cute.nvgpu import OperandMajorMode, cpasync, warpgroup
from cutlass.cute.runtime import from_dlpack
from cutlass.memory import SmemAllocator
from decode import LATENT, LOWEST, SCALE_LOG2, WIDTH, in_splits

TILE = 64  # rows and tokens
WARPGROUP = 128
HALF = LATENT // 2


class Source(NamedTuple):
    """A tensor of [row or token, width, request] that TMA reads."""

    atom: cute.CopyAtom
    tensor: cute.Tensor


class Shared(NamedTuple):
    q: cute.Tensor
    keys: cute.Tensor
    weights: cute.Tensor
    factors: cute.Tensor  # one for each row
    barriers: cute.Pointer


class Softmax(NamedTuple):
    """For a thread's two rows. `total` is its own share of the sum."""

    largest: cute.Tensor
    total: cute.Tensor


def _tiles(width: int, count: int) -> cute.ComposedLayout:
    atom = warpgroup.make_smem_layout_atom(warpgroup.SmemLayoutAtomKind.K_SW128, BFloat16)
    return cute.tile_to_shape(atom, (TILE, width, count), order=(0, 1, 2))


def source(tensor: cute.Tensor) -> Source:
    tile = cute.slice_(_tiles(WIDTH, 1), (None, None, 0))
    return Source(*cpasync.make_tiled_tma_atom(cpasync.CopyBulkTensorTileG2SOp(), tensor, tile, (TILE, WIDTH)))


def allocate(stages: int, barriers: int) -> Shared:
    memory = SmemAllocator()
    layouts = _tiles(WIDTH, 1), _tiles(WIDTH, stages), _tiles(TILE, 1)
    q, keys, weights = (memory.allocate_tensor(BFloat16, each.outer, 1024, each.inner) for each in layouts)
    factors = memory.allocate_tensor(Float32, cute.make_layout(TILE))
    return Shared(q, keys, weights, factors, memory.allocate_array(Int64, barriers))


def registers(count: int, value: float) -> cute.Tensor:
    tensor = cute.make_rmem_tensor(count, Float32)
    tensor.fill(value)
    return tensor


def start_softmax() -> Softmax:
    return Softmax(registers(2, LOWEST), registers(2, 0))


def share_of(cache: Source) -> tuple[Int32, Int32]:
    """The block's first tile of tokens, and how many it has."""
    tiles, split = cute.ceil_div(cache.tensor.shape[0], TILE), cute.arch.block_idx()[2]
    first, end = (tiles * each // cute.arch.grid_dim()[2] for each in (split, split + 1))
    return first, end - first


@cute.jit
def load(origin: Source, tile: Int32, destination: cute.Tensor, stage: Int32, barrier: cute.Pointer) -> None:
    """One whole warp calls it. `barrier` takes one arrival."""
    tiles = cute.local_tile(origin.tensor, (TILE, WIDTH), (None, 0, cute.arch.block_idx()[1]))
    grouped = (cute.group_modes(each, 0, 2) for each in (destination, tiles))
    into, out_of = cpasync.tma_partition(origin.atom, 0, cute.make_layout(1), *grouped)
    with cute.arch.elect_one():
        cute.arch.mbarrier_arrive_and_expect_tx(barrier, TILE * WIDTH * BFloat16.width // 8)
    cute.copy(origin.atom, out_of[None, tile], into[None, stage], tma_bar_ptr=barrier)


def _thread() -> Int32:
    return cute.arch.thread_idx()[0] % WARPGROUP


# wgmma gives a thread two rows, eight apart. Its values take turns between them in pairs.
def _row(which: int) -> Int32:
    return _thread() // 32 * 16 + _thread() % 32 // 4 + 8 * which


def _values(which: int, tensor: cute.Tensor) -> list[int]:
    return [index for index in range(cute.size(tensor)) if index // 2 % 2 == which]


def _column(index: int) -> Int32:
    return index // 4 * 8 + _thread() % 4 * 2 + index % 2


def _over_row(value: Float32, combine: Callable[[Float32, Float32], Float32]) -> Float32:
    """Four neighbouring threads share a row."""
    for distance in (1, 2):
        value = combine(value, cute.arch.shuffle_sync_bfly(value, distance))
    return value


def _product(columns: int, b_major: OperandMajorMode) -> cute.TiledMma:
    shape, a_source = (TILE, columns, 16), warpgroup.OperandSource.SMEM
    return cute.make_tiled_mma(warpgroup.MmaF16BF16Op(BFloat16, Float32, shape, a_source, OperandMajorMode.K, b_major))


def _multiply(product: cute.TiledMma, a: cute.Tensor, b: cute.Tensor, sums: cute.Tensor, adds: bool) -> None:
    whole = product.get_slice(0)
    a, b = product.make_fragment_A(whole.partition_A(a)), product.make_fragment_B(whole.partition_B(b))
    sums = cute.make_tensor(sums.iterator, cute.make_layout(product.partition_shape_C((TILE, cute.size(sums) * 2))))
    warpgroup.fence()
    for step in range(cute.size(a, mode=[2])):
        product.set(warpgroup.Field.ACCUMULATE, adds or step > 0)
        cute.gemm(product, sums, a[None, None, step], b[None, None, step], sums)
    warpgroup.commit_group()
    warpgroup.wait_group(0)


def score(shared: Shared, stage: Int32) -> cute.Tensor:
    scores = cute.make_rmem_tensor(TILE * TILE // WARPGROUP, Float32)
    product = _product(TILE, OperandMajorMode.K)
    _multiply(product, shared.q[None, None, 0], shared.keys[None, None, stage], scores, adds=False)
    return scores


@cute.jit
def mask(scores: cute.Tensor, tile: Int32, q: Source, cache: Source, heads: Int32) -> None:
    rows, left = q.tensor.shape[0], cache.tensor.shape[0] - tile * TILE
    if left - rows // heads < TILE:
        for which in cutlass.range_constexpr(2):
            seen = left - (rows - 1 - cute.arch.block_idx()[0] * TILE - _row(which)) // heads
            for index in _values(which, scores):
                scores[index] = cutlass.select_(_column(index) < seen, scores[index], -Float32.inf)


def weigh(scores: cute.Tensor, softmax: Softmax) -> list[Float32]:
    """Turns scores into weights. Returns the factors by which the two rows' sums so far must shrink."""
    factors = []
    for which in range(2):
        before = largest = softmax.largest[which]
        for index in _values(which, scores):
            largest = cute.arch.fmax(largest, scores[index] * SCALE_LOG2)
        softmax.largest[which] = largest = _over_row(largest, cute.arch.fmax)
        factors.append(cute.math.exp2(before - largest, fastmath=True))
        softmax.total[which] *= factors[-1]
        for index in _values(which, scores):
            scores[index] = cute.math.exp2(scores[index] * SCALE_LOG2 - largest, fastmath=True)
            softmax.total[which] += scores[index]
    return factors


def hand_on_factors(shared: Shared, factors: list[Float32]) -> None:
    for which, factor in enumerate(factors):
        shared.factors[_row(which)] = factor


def hand_on_weights(shared: Shared, weights: cute.Tensor) -> None:
    mine = _product(TILE, OperandMajorMode.K).get_slice(_thread()).partition_C(shared.weights[None, None, 0])
    rounded = cute.make_rmem_tensor(mine.shape, BFloat16)
    rounded.store(weights.load().to(BFloat16).reshape(mine.shape))
    cute.autovec_copy(rounded, mine)
    cute.arch.fence_proxy("async.shared", space="cta")  # wgmma reads them.


def _rescale(shared: Shared, sums: cute.Tensor) -> None:
    for which in range(2):
        factor = shared.factors[_row(which)]
        for index in _values(which, sums):
            sums[index] *= factor


def accumulate(shared: Shared, stage: Int32, half: Int32, sums: cute.Tensor) -> None:
    _rescale(shared, sums)
    transposed = cute.composition(shared.keys[None, None, stage], cute.make_layout((LATENT, TILE), stride=(TILE, 1)))
    values = cute.local_tile(transposed, (HALF, TILE), (half, 0))
    _multiply(_product(HALF, OperandMajorMode.MN), shared.weights[None, None, 0], values, sums, adds=True)


@cute.jit
def finish(softmax: Softmax, lse: cute.Tensor) -> list[Float32]:
    """Writes the log-sum-exp, and returns the last factors. A row that has seen a token has a sum of at least 1."""
    block, request, split = cute.arch.block_idx()
    totals = [_over_row(softmax.total[which], Float32.__add__) for which in range(2)]
    for which in cutlass.range_constexpr(2):
        row = block * TILE + _row(which)
        if row < lse.shape[2]:
            lse[split, request, row] = softmax.largest[which] + cute.math.log2(totals[which])
    return [1 / cute.arch.fmax(total, 0.5) for total in totals]


@cute.jit
def write(shared: Shared, half: Int32, sums: cute.Tensor, partial: cute.Tensor) -> None:
    block, request, split = cute.arch.block_idx()
    _rescale(shared, sums)
    tile = cute.local_tile(partial[split, request, None, None], (TILE, HALF), (block, half))
    mine = _product(HALF, OperandMajorMode.MN).get_slice(_thread()).partition_C(tile)
    rounded = cute.make_rmem_tensor(mine.shape, BFloat16)
    rounded.store(sums.load().to(BFloat16).reshape(mine.shape))
    for which in cutlass.range_constexpr(2):
        if block * TILE + _row(which) < partial.shape[2]:
            cute.autovec_copy(rounded[(None, which, None), 0, 0], mine[(None, which, None), 0, 0])


def launcher(kernel: Callable[..., Any], threads: int) -> Callable[..., torch.Tensor]:
    """A `launch` for `kernel(q, cache, partial, lse, heads)`. It compiles once for each shape."""
    compiled: dict[object, Any] = {}

    @cute.jit
    def enqueue(
        q: cute.Tensor, cache: cute.Tensor, partial: cute.Tensor, lse: cute.Tensor, heads: Int32, stream: CUstream
    ) -> None:
        splits, batch, rows = lse.shape
        kernel(source(q), source(cache), partial, lse, heads).launch(
            grid=(cute.ceil_div(rows, TILE), batch, splits), block=(threads, 1, 1), min_blocks_per_mp=1, stream=stream
        )

    def launch(q: torch.Tensor, cache: torch.Tensor, splits: int) -> torch.Tensor:
        def run(rows: torch.Tensor, partial: torch.Tensor, lse: torch.Tensor) -> None:
            tensors = rows.permute(1, 2, 0), cache.permute(1, 2, 0), partial, lse
            stream = CUstream(torch.cuda.current_stream().cuda_stream)
            arguments = (*(from_dlpack(each, assumed_align=16) for each in tensors), Int32(q.shape[2]), stream)
            if (key := (lse.shape, cache.shape)) not in compiled:
                compiled[key] = cute.compile(enqueue, *arguments, options="--divmod-semantics=python")
            compiled[key](*arguments)

        return in_splits(run, q, splits)

    return launch
