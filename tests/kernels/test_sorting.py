import numpy as np
import pytest

from fastnms.cpu.kernels import sorting
from tests import scenes
from tests.kernels.support import arena, span

SIZES = [0, 1, 17, sorting._FEW, sorting._FEW + 1, 700]
ITEMS = {
    "spread": lambda rng, count: rng.integers(-(2**62), 2**62, count),
    "dense": lambda rng, count: rng.permutation(count),
    "clumps": lambda rng, count: rng.integers(0, 3, count) * 2**60 + rng.permutation(count),
    "pairs": lambda rng, count: np.arange(count) // 2 * 2**40 - np.arange(count) % 2,
    "geometric": lambda rng, count: 2 ** rng.integers(10, 62, count) + rng.permutation(count),
}


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("kind", ITEMS)
def test_sort(kind, count):
    given = ITEMS[kind](np.random.default_rng(0), count)
    items = span(given, np.int64)
    sorting.sort(items, arena())
    assert items.array.tolist() == sorted(given)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("kind", scenes.SCORES)
def test_rank_gives_the_visiting_order_within_its_stated_memory(kind, count, dtype):
    rng = np.random.default_rng(1)
    scores = scenes.SCORES[kind](rng, count).astype(dtype)
    scores[::7] = rng.choice([0.0, -0.0, -1, np.inf, -np.inf], len(scores[::7]))
    rows = span(rng.permutation(count), np.uint32)
    sorting.rank(span(scores), rows, arena(sorting.rank_bytes(count)))
    assert np.array_equal(rows.array, np.argsort(-scores, kind="stable"))


def test_radix_sort_is_stable():
    given = np.random.default_rng(2).integers(0, 2**12, 600)
    items = span(given, np.int64)
    sorting.radix_sort(items, 0, 7, 5, arena())
    assert np.array_equal(items.array, given[np.argsort(given >> 7, kind="stable")])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_keys_fall_as_scores_rise_and_lead_back_to_them(dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    scores = span([-np.inf, -2, -tiny, 0, tiny, 0.1, np.finfo(dtype).max, np.inf], dtype)
    keys = [sorting.best_first(scores[i]) for i in range(len(scores))]
    assert keys == sorted(set(keys), reverse=True)
    assert [sorting.score_with_key(key, scores) for key in keys] == scores.array.tolist()
