"""The cores, the sieve, the tree, the tournament and the grid lose no pair that overlaps."""

import numpy as np
import pytest

from fastnms.cpu.kernels.neighbours import grid, sieve, tournament, tree
from fastnms.cpu.kernels.shapes.blocks import box_at, set_box
from fastnms.cpu.lang import LANES, WIDE, part, set_bits
from tests import oracle, scenes
from tests.kernels.support import arena, job_for, loaded, span

SETTINGS = [(0.5, "iou", 0), (0, "iou", 1), (0.9, "iou", 0), (0.3, "ios", 0)]


def problem(scene, count, settings=SETTINGS[0]):
    """A job, and the pairs of rows that overlap above its threshold."""
    (threshold, metric, offset), (boxes, _, _) = settings, scenes.make(count, scene)
    table = oracle.box_iou(boxes, boxes, metric=metric, pixel_offset=offset)
    return job_for(boxes, None, *settings), {
        *map(tuple, np.argwhere(table > np.float32(threshold)))
    }


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("scene", scenes.SCENES)
def test_the_sieve_passes_every_later_box_that_overlaps(scene, settings):
    count = 2 * WIDE + 5
    (job, pairs), passed = problem(scene, count, settings), set()
    _, fields, rest = loaded(job)
    made, _ = sieve.build_sieve(job, fields, count, rest)
    for slot in range(count):
        word, lane = divmod(slot, WIDE)
        for note in range(sieve.sift(made, word, 1 << lane)):
            for bit in set_bits(made.passed[note]):
                passed.add(sieve.pair_at(made, word, note, 1 << bit))
    assert {(i, j) for i, j in pairs if i < j} <= passed
    assert all(i < j < count for i, j in passed)


def test_a_box_that_is_gone_passes_no_more():
    job, _ = problem("identical", 70)
    _, fields, rest = loaded(job)
    made, _ = sieve.build_sieve(job, fields, 70, rest)
    made.gone[3] = made.gone[65] = 1
    assert sieve.sift(made, 0, 1 << 1) == 2
    assert list(set_bits(made.passed[0])) == [2, *range(4, WIDE)]
    assert (
        list(set_bits(made.passed[1])) == list(set_bits(sieve.left_in(made, 1))) == [0, 2, 3, 4, 5]
    )


def tree_for(job):
    return tree.build_tree(job, *loaded(job))[0]


def leaves_found(job, made, slots):
    """As (slot, block)."""
    start, stop = tree.search(job, made, span(slots, np.int64))
    visits = [tree.visit_at(made, visit) for visit in range(start, stop)]
    assert [lane for _, lane in visits] == sorted(lane for _, lane in visits)
    return {(slots[lane], block) for block, lane in visits}


@pytest.mark.parametrize(
    ("count", "settings"), [(1, SETTINGS[0]), (17, SETTINGS[0]), *((290, one) for one in SETTINGS)]
)
@pytest.mark.parametrize("scene", scenes.SCENES)
def test_a_search_reaches_every_leaf_with_a_box_that_overlaps(scene, count, settings):
    job, pairs = problem(scene, count, settings)
    made, found = tree_for(job), set()
    slots = made.slots.array.tolist()
    assert made.boxes.rows.array[slots].tolist() == list(range(count))
    for start in range(0, count, LANES):
        found |= leaves_found(job, made, slots[start : start + LANES])
    assert {(slots[i], slots[j] // LANES) for i, j in pairs} <= found


def test_one_far_box_does_not_spoil_the_order_of_the_rest():
    boxes = scenes.make(600, "disjoint")[0]
    boxes[0] += 1e9
    job = job_for(boxes)
    assert len(leaves_found(job, tree_for(job), list(range(100, 116)))) <= 3 * LANES


def test_hidden_blocks_are_not_visited():
    job, _ = problem("identical", 290)
    made = tree_for(job)
    for block in range(made.leaves - 1):
        tree.hide(made, block)
    start, stop = tree.search_one(job, made, 0)
    assert (start, stop) == (2, 3)  # the root, one of its two children, and one leaf
    assert tree.visit_at(made, start) == (made.leaves - 1, 0)


def test_a_widened_tree_finds_a_box_that_has_moved():
    job, _ = problem("disjoint", 290)
    made = tree_for(job)
    set_box(made.boxes.fields, 0, box_at(made.boxes.fields, 289))
    assert (289, 0) not in leaves_found(job, made, [289])
    tree.widen(job, made, 0)
    assert (289, 0) in leaves_found(job, made, [289])


@pytest.mark.parametrize("count", [1, 16, 290])
def test_the_tournament_gives_the_best_key_and_then_the_lowest_row(count):
    job, _ = problem("clusters", count)
    made, rng = tree_for(job), np.random.default_rng(0)
    rows, by_row = made.boxes.rows.array, rng.integers(0, 9, count).astype(float)
    keys = span(np.resize(by_row[rows], made.summaries[made.root] + 1))
    games = tournament.start_tournament(made, keys, 2.0, arena())
    while by_row.max() >= 2:
        assert rows[games.winners[made.root]] == by_row.argmax()
        assert keys[made.summaries[made.root]] == by_row.max()
        slot = games.winners[made.root]
        keys[slot] = by_row[rows[slot]] = keys[slot] - rng.integers(1, 9)
        while slot // LANES <= made.root:
            tournament.replay(made, games, slot // LANES)
            slot = made.summaries[slot // LANES]
    assert np.isnan(keys[made.summaries[made.root]])


@pytest.mark.parametrize("scene", ["clusters", "whole_pixels", "mixed_sizes", "text_lines"])
def test_two_boxes_that_overlap_share_a_region(scene):
    job, pairs = problem(scene, 600)
    group, _, rest = loaded(job)
    made = grid.choose_grid(job, group, 4, rest)[0]._replace(columns=2, lines=4)
    regions = grid.Regions(span(np.zeros(8 * 600), np.uint32), span(np.zeros(9), np.uint32))
    assert grid.deal(job, made, group, regions, arena()) == np.diff(regions.starts.array).max()
    homes, borders = [set() for _ in range(600)], set()
    for region in range(8):
        rows = grid.rows_of(regions, region)
        borders |= {*grid.take_borders(rows, arena())[0].array}
        for row in rows.array:
            homes[row].add(region)
    assert all(homes) and all(homes[i] & homes[j] for i, j in pairs)
    assert borders == {row for row in range(600) if len(homes[row]) > 1}
    too_small = regions._replace(members=part(regions.members, 0, 599))
    assert grid.deal(job, made, group, too_small, arena()) == 0
