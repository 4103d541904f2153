"""A function as metric. What it shares with the shapes is in `test_shapes.py`."""

import math
import sys
import threading
from collections import namedtuple
from functools import partial
from types import ModuleType

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastnms
from tests import oracle, shape_oracle
from tests.shape_scenes import needs_numba


def alike(a, b):
    return a == b


def test_without_numba_it_says_so(monkeypatch):
    fastnms.nms([[0, 0, 1, 1]], [0.9])  # the JIT needs Numba too, unless it has this kernel
    for name in "numba", "numba.extending":
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(RuntimeError, match="a function as metric needs Numba"):
        fastnms.nms([1, 2], [0.9, 0.8], metric=alike)


@needs_numba
@pytest.mark.parametrize("dtype", [bool, np.uint8, ">i8", np.float16, np.longdouble])
def test_rows_may_be_bare_numbers_of_any_dtype(dtype):
    rows = np.array([1, 0, 1, 0], dtype)
    assert fastnms.nms(rows, [0.6, 0.7, 0.8, 0.5], metric=alike).tolist() == [2, 1]


@needs_numba
def test_rows_keep_their_axes_and_all_their_digits():
    rows = np.full((3, 2, 3, 4), 2**60)
    rows[1, 1, 2, 3] += 1
    kept = fastnms.nms(rows, [0.9, 0.8, 0.7], metric=lambda a, b: a[1, 2, 3] == b[1, 2, 3])
    assert kept.tolist() == [0, 1]


def covered(better, worse):
    """The share of the second interval that lies in the first."""
    return max(min(better[1], worse[1]) - max(better[0], worse[0]), 0) / (worse[1] - worse[0])


@needs_numba
@pytest.mark.parametrize("count", [50, 700])
def test_the_better_row_comes_first(count):
    rng = np.random.default_rng(0)
    rows, scores = np.cumsum(rng.uniform([0, 1], [count, 20], (count, 2)), 1), rng.random(count)
    table = fastnms.box_iou(rows, rows, metric=covered)
    assert_array_equal(table[:20], shape_oracle.by_function(covered, rows[:20], rows))
    assert_array_equal(
        fastnms.nms_groups(rows, scores, metric=covered),
        oracle.nms_groups(scores, scores, table=table),
    )
    (fast,) = fastnms.nms_many([rows], [scores], method="fast", metric=covered)
    assert_array_equal(fast.indices, shape_oracle.fast_nms(table, scores, 0.5))
    for name in "soft_nms", "matrix_nms":
        expected = getattr(oracle, name)(scores, scores, table=table)
        assert_allclose(getattr(fastnms, name)(rows, scores, metric=covered), expected)


def second(_, b):
    return b


@needs_numba
def test_values_above_1_count_as_1_and_those_below_0_do_nothing():
    rows, scores = [0, 7, -7, np.inf, -np.inf], [0.9, 0.8, 0.7, 0.6, 0.5]
    assert fastnms.box_iou([0.0], rows, metric=second).tolist() == [[0, 1, -7, 1, -np.inf]]
    for function in fastnms.soft_nms, fastnms.matrix_nms:
        found = function(rows, scores, method="linear", score_threshold=None, metric=second)
        assert_allclose(found, [[0, 2, 4, 1, 3], [0.9, 0.7, 0.5, 0, 0]])


@needs_numba
@pytest.mark.parametrize("is_jitted", [False, True])
def test_it_is_compiled_once(is_jitted):
    import numba
    from numba.core import event

    weights = np.array([1.0, np.nan, is_jitted])

    def function(a, b):
        return 1 - abs(a - b) * weights[0]

    def compilations(rows):
        with event.install_recorder("numba:compile") as recorder:
            fastnms.nms(rows, rows, metric=metric)
            fastnms.soft_nms(rows, rows, sigma=len(rows), metric=metric)
            fastnms.box_iou(rows, rows, metric=metric)
        started = [found.data["dispatcher"] for _, found in recorder.buffer if found.is_start]
        return [dispatcher.py_func.__code__ for dispatcher in started]

    metric = numba.njit(function) if is_jitted else function
    assert compilations(np.ones(3)).count(function.__code__) == 1
    assert compilations(np.ones(900)[::2]) == []


POINTS, BY_RADIUS = np.float64([0, 1, 10]), {0.5: [0, 1, 2], 2.0: [0, 2], 20.0: [0]}
radius = 0.0


def within_radius(a, b):
    return abs(a - b) < radius


def set_global(value):
    globals()["radius"] = value


def reads_a_global(numba):
    return within_radius, set_global


def is_compiled_already(numba):
    set_global(0.0)
    function = numba.njit(within_radius)
    assert not function(0.0, 1.0)
    return function, set_global


def has_a_signature(numba):
    return numba.njit("b1(f4, f4)")(within_radius), set_global


def calls_a_jitted_function(numba):
    @numba.njit
    def helper(distance, halvings):
        return helper(distance / 2, halvings - 1) if halvings else distance < radius

    return (lambda a, b: helper(abs(a - b) * 4, 2)), set_global


def calls_a_jitable_function(numba):
    helper = numba.extending.register_jitable(lambda a, b: abs(a - b) < radius)
    return (lambda a, b: helper(a, b)), set_global


def has_an_inner_function(numba):
    return (lambda a, b: sum([abs(a - b) < radius for _ in range(1)])), set_global


def reads_its_closure(numba):
    limit = 0.0

    def set_limit(value):
        nonlocal limit
        limit = value

    return (lambda a, b: abs(a - b) < limit), set_limit


def reads_an_array(numba, size=3):
    limits = np.zeros(size)
    return (lambda a, b: np.abs(a - b) < limits[-1]), limits[-1:].fill


def reads_a_large_array(numba):
    return reads_an_array(numba, 200_000)


def reads_an_array_in_a_tuple(numba):
    settings = namedtuple("Settings", "name limits")("near", np.zeros(1))
    return (lambda a, b: abs(a - b) < settings.limits[0]), settings.limits.fill


def reads_a_module(numba):
    settings = ModuleType("settings")
    return (lambda a, b: abs(a - b) < settings.limit), partial(setattr, settings, "limit")


def reads_a_module_by_name(numba):
    settings = ModuleType("settings")
    settings.one = np.ones(1)

    def near(a, b):
        return abs(a - b) < getattr(settings, "limit") * settings.one[0]  # noqa: B009

    return near, partial(setattr, settings, "limit")


def calls_into_a_module(numba):
    helpers = ModuleType("helpers")
    helpers.near = numba.njit(within_radius)
    return (lambda a, b: helpers.near(a, b)), set_global


def has_a_default(numba):
    def near(a, b, limit=0.0):
        return abs(a - b) < limit

    return near, lambda value: setattr(near, "__defaults__", (value,))


@needs_numba
@pytest.mark.parametrize(
    "make",
    [
        *(reads_a_global, is_compiled_already, has_a_signature, calls_a_jitted_function),
        *(calls_a_jitable_function, has_an_inner_function, reads_its_closure, reads_an_array),
        *(reads_a_large_array, reads_an_array_in_a_tuple, reads_a_module, calls_into_a_module),
        *(reads_a_module_by_name, has_a_default),
    ],
)
def test_each_call_sees_the_values_of_its_time(make):
    import numba.extending

    metric, set_radius = make(numba)
    for value in 0.5, 2.0, 20.0, 0.5:
        set_radius(value)
        assert fastnms.nms(POINTS, [0.9, 0.8, 0.7], metric=metric).tolist() == BY_RADIUS[value]


@needs_numba
def test_a_declared_signature_still_converts_the_rows():
    import numba

    metric = numba.njit("b1(f4, f4)")(alike)
    assert fastnms.nms([1, 1 + 1e-12], [0.9, 0.8], metric=metric).tolist() == [0]


@needs_numba
def test_one_function_may_be_jitted_in_two_ways():
    import numba

    def tenth(x):
        return x / 10

    of_whole, of_any = numba.njit("f8(i8)")(tenth), numba.njit("f8(f8)")(tenth)
    found = fastnms.box_iou([1.5], [2.5], metric=lambda a, b: of_whole(a) + of_any(b))
    assert found == pytest.approx(0.35)


@needs_numba
def test_it_may_call_c_functions():
    import numba

    def calling(function):
        return lambda a, b: function(b)

    for compiled in map(numba.cfunc("f8(f8)"), [lambda x: x / 2, lambda x: x / 4]):
        found = fastnms.box_iou([0.0], [1.0], metric=calling(compiled.ctypes))
        assert found == compiled.ctypes(1.0)


@needs_numba
def test_a_module_may_use_it_while_another_thread_imports_that(tmp_path, monkeypatch):
    source = "import fastnms; kept = fastnms.nms([1, 2], [1, 2], metric=lambda a, b: a < b + 5)"
    (tmp_path / "warms_up.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    thread = threading.Thread(target=__import__, args=["warms_up"], daemon=True)
    thread.start()
    thread.join(300)
    assert sys.modules.pop("warms_up").kept.tolist() == [1]


def untyped(a, b):
    return open(a)


def not_a_number(a, b):
    return a - b


@needs_numba
@pytest.mark.parametrize("function", [untyped, not_a_number, lambda a: 0.0, math.hypot])
def test_a_function_that_does_not_compile(function):
    with pytest.raises(TypeError, match=rf"{function.__name__} does not compile .* shape \[2\]"):
        fastnms.nms(np.ones((2, 2)), [0.9, 0.8], metric=function)


def faulty(a, b):
    if b[0] == 1:
        raise KeyError("no such joint")
    return math.nan if b[0] == 2 else 0 / (b[0] - 3) * a[9 * (b[0] == 4)]


@needs_numba
@pytest.mark.parametrize("count", [9, 7000])
@pytest.mark.parametrize(
    ("value", "message"),
    [
        (1, r"raised KeyError\('no such joint'\)"),
        (2, "returned NaN"),
        (3, "raised ZeroDivisionError.*"),
        (4, "raised IndexError.*"),
    ],
)
def test_a_function_that_fails_is_named_with_its_rows(count, value, message, threads):
    threads(4)
    rows, scores = np.zeros((count, 1)), np.linspace(1, 0.5, count)
    rows[7] = value
    message = rf"metric=faulty {message} on rows \d+ and 7$"
    for function in fastnms.nms, fastnms.soft_nms, fastnms.matrix_nms:
        with pytest.raises(ValueError, match=message):
            function(rows, scores, labels=np.arange(count) % 3, metric=faulty)
    with pytest.raises(ValueError, match=message):
        fastnms.box_iou(rows[:5], rows, metric=faulty)
    assert len(fastnms.nms(rows[:5], scores[:5], metric=faulty)) == 5


@needs_numba
def test_a_function_cannot_change_the_input():
    def scribbles(a, b):
        a[0] = b[0] = 0
        return 0

    rows = np.ones((3, 2))
    assert len(fastnms.nms(rows, [0.9, 0.8, 0.7], metric=scribbles)) == 3
    assert_array_equal(rows, 1)


@needs_numba
def test_rows_of_two_shapes_are_refused():
    with pytest.raises(ValueError, match=r"one shape, got \[2\] and \[3\]"):
        fastnms.box_iou(np.ones((1, 2)), np.ones((1, 3)), metric=alike)
