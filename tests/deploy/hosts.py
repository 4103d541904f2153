"""Programs that fastnms must not upset. `python -m tests.deploy.hosts NAME` prints "ok" last."""

import atexit
import contextlib
import gc
import importlib
import mmap
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import fastnms
from fastnms.cpu import loader
from tests.deploy import SMALL_STACK

CLASSES = 8


def scene(seed, clusters=10_000):
    """Enough for helper threads. Of each cluster's three equal boxes, the best is kept."""
    random = np.random.default_rng(seed)
    cluster = np.arange(clusters).repeat(3)
    corner = 20 * np.stack(np.divmod(cluster, 100), axis=1)
    boxes = np.hstack([corner, corner + 10]).astype(np.float32)
    scores = random.permutation(len(boxes)).astype(np.float32)
    best = 3 * np.arange(clusters) + scores.reshape(-1, 3).argmax(axis=1)
    return boxes, scores, cluster % CLASSES, best[np.argsort(-scores[best])]


def check(seed=0):
    fastnms.set_num_threads(4)
    boxes, scores, labels, expected = scene(seed)
    assert np.array_equal(fastnms.batched_nms(boxes, scores, labels), expected)
    return seed


def use_helpers():
    check()
    assert len(os.listdir("/proc/self/task")) >= threading.active_count() + 3


def check_in_a_fork():
    child = os.fork()
    if child == 0:
        signal.alarm(900)  # a child that hangs must not outlive the test
        check(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def eight_threads():
    """They also race to load the kernel."""
    start = threading.Barrier(8)

    def caller(number):
        start.wait()
        for turn in range(10):
            check(10 * number + turn)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(caller, range(8)))


def fork_after_threads():
    use_helpers()
    check_in_a_fork()
    check(2)


def fork_during_calls():
    use_helpers()
    with ThreadPoolExecutor(1) as pool:
        calls = pool.map(check, range(100))
        for _ in range(5):
            check_in_a_fork()
        list(calls)


def fork_while_loading():
    from fastnms.cpu.toolchain import cache

    inside, find = threading.Event(), cache.find

    def find_slowly(name):  # it runs under Numba's lock
        if not inside.is_set():
            inside.set()
            time.sleep(0.5)
        return find(name)

    cache.find = find_slowly
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(check)
        inside.wait()
        check_in_a_fork()
        first.result()


def process_pools():
    use_helpers()
    for method in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.map(check, range(4)) == [0, 1, 2, 3]


class Checks:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return check(index)


def data_loader():
    from torch.utils.data import DataLoader

    use_helpers()
    assert list(DataLoader(Checks(), batch_size=None, num_workers=2)) == [0, 1, 2, 3]


def first_call_at_exit():
    atexit.unregister(print)  # an exception at exit would leave the status at 0
    atexit.register(lambda: print("ok" if check(1) else ""))


def at_exit_after_threads():
    first_call_at_exit()
    use_helpers()


def exit_during_calls():
    def forever():
        while True:
            check()

    use_helpers()
    threading.Thread(target=forever, daemon=True).start()
    time.sleep(0.1)


def global_settings():
    import numba
    from numba.np.ufunc import parallel

    def settings():
        return (
            {name: repr(value) for name, value in vars(numba.config).items() if name.isupper()},
            parallel._is_initialized,
            multiprocessing.get_start_method(allow_none=True),
            dict(os.environ),
            np.geterr(),
            list(warnings.filters),
            sys.getswitchinterval(),
            sys.getrecursionlimit(),
            [signal.getsignal(number) for number in signal.valid_signals()],
        )

    before = settings()
    from fastnms.cpu.toolchain import cache

    use_helpers()
    cache.folders = list  # so that the next call compiles
    fastnms.box_iou([[0, 0, 1, 1]], [[0, 0, 1, 1]])
    assert settings() == before


def released_gil():
    """With no forced switches, another thread runs during a kernel only if that lets it."""
    sys.setswitchinterval(3600)
    load, ticks, overlaps = loader.load, [], []

    def tick():
        while True:
            ticks.append(time.sleep(0.0001))

    def watched(kernel):
        def call(*arguments):
            before = len(ticks)
            result = kernel(*arguments)
            overlaps.append(len(ticks) > before)
            return result

        return call

    loader.load = lambda name: watched(load(name))
    boxes, scores, *_ = scene(0)
    threading.Thread(target=tick, daemon=True).start()
    for _ in range(200):
        fastnms.nms(boxes, scores)
    assert any(overlaps)


def under_gevent():
    """As under `gunicorn --preload -k gevent`, which patches after the import."""
    from gevent import monkey

    monkey.patch_all()
    use_helpers()


def memory_map_can_be_closed():
    boxes, scores, labels, expected = scene(0)
    fastnms.set_num_threads(4)
    for turn in range(200):
        with mmap.mmap(-1, boxes.nbytes) as memory:  # closing it fails if anything refers to it
            mapped = np.frombuffer(memory, boxes.dtype).reshape(boxes.shape)
            mapped[...] = boxes
            mapped[-1] = np.nan if turn % 2 else boxes[-1]
            try:
                assert np.array_equal(fastnms.batched_nms(mapped, scores, labels), expected)
                fastnms.nms_many([mapped] * 3, [scores] * 3)
            except ValueError:
                assert turn % 2
            del mapped


def flushed_denormals():
    """A thread inherits the mode in which it was started."""
    import torch

    boxes, scores, labels, _ = scene(0)
    boxes *= 1e-22  # the areas are denormal

    def results():
        found = []
        for count in 4, 1:
            fastnms.set_num_threads(count)
            found.append(fastnms.batched_nms(boxes, scores, labels).tolist())
        assert found[0] == found[1]
        return found[0]

    assert torch.set_flush_denormal(True)
    flushed = results()
    torch.set_flush_denormal(False)
    assert all(results() != flushed for _ in range(20))


def small_stack():
    """For the caller, the helpers and even the first call."""
    low = np.geomspace(1e-300, 1e149, 30_000)
    spread = np.stack([low, low, low * 1.01, low * 1.01], axis=1)
    boxes, scores, labels, _ = scene(0)
    turns = np.tile(np.linspace(0, 6, 60), (2000, 1))
    turns[::3] *= 7  # these cross themselves
    polygons = boxes[:2000, None, :2] + 9 * np.stack([np.cos(turns), np.sin(turns)], axis=-1)
    calls = [
        lambda: fastnms.nms(spread, low),
        lambda: fastnms.soft_nms(spread, low, score_threshold=None),
        lambda: fastnms.nms(boxes, scores),
        lambda: fastnms.matrix_nms(boxes, scores, labels=labels),
        lambda: fastnms.nms_many([boxes] * 4, [scores] * 4, max_output=1000),
        lambda: fastnms.multiclass_nms(boxes, np.stack([scores] * 2).T, max_candidates=20_000),
        lambda: fastnms.weighted_boxes_fusion([boxes] * 2, [scores] * 2, [labels] * 2),
        lambda: fastnms.box_iou(boxes[:99], boxes),
        lambda: fastnms.soft_nms(polygons, scores[:2000], box_format="polygon"),
    ]
    if find_spec("numba"):
        calls.append(lambda: fastnms.nms(labels, scores, metric=lambda a, b: a == b))
    fastnms.set_num_threads(4)
    threading.stack_size(SMALL_STACK)
    found = []
    thread = threading.Thread(target=lambda: found.extend([call() for call in calls]))
    thread.start()
    thread.join()
    assert threading.stack_size() == SMALL_STACK
    np.testing.assert_equal(found, [call() for call in calls])


def waits_for_a_signal():
    """It would go to any thread that does not block it, and end the process."""
    others = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
    assert not others, "a library has started threads, which would get it too"
    use_helpers()
    assert signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]) == set()
    for _ in range(20):
        os.kill(os.getpid(), signal.SIGTERM)
        check()
        assert signal.sigwait([signal.SIGTERM]) == signal.SIGTERM


def reloaded():
    """As IPython's autoreload does it."""
    use_helpers()
    for name in "threads", "interpreter", "loader", "target":
        importlib.reload(sys.modules[f"fastnms.cpu.{name}"])
        gc.collect()
        litter = [np.full(size, -1, np.int64) for size in (1, 32) for _ in range(1000)]
        check()
        check_in_a_fork()
        del litter


def interrupted():
    """Uninterrupted, each of these calls would take many minutes."""
    rng, count = np.random.default_rng(0), 2_000_000
    heap = np.float32([0, 0, 100, 100]) + rng.uniform(0, 9, (count, 4)).astype(np.float32)
    scores, labels = rng.random(count, np.float32), np.arange(count) % 2
    turned = np.column_stack([heap, heap[:, 0] / 99])
    calls = [
        lambda n: fastnms.nms(turned[:n], scores[:n], 0.999, box_format="cxcywha"),
        lambda n: fastnms.matrix_nms(heap[:n], scores[:n], labels=labels[:n]),
        lambda n: fastnms.soft_nms(heap[:n], scores[:n], sigma=1e9),
        lambda n: fastnms.nms_many([heap[:n]] * 2, [scores[:n]] * 2, method="matrix"),
    ]
    fastnms.set_num_threads(2)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for call in calls:
        call(9)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        with contextlib.suppress(KeyboardInterrupt):
            call(count)
            raise AssertionError("it ran to its end")
        check()


def fork_in_a_signal_handler():
    """The child returns into a call whose helpers it does not have."""
    rng, count, children = np.random.default_rng(0), 200_000, []
    heap = np.float32([0, 0, 100, 100]) + rng.uniform(0, 9, (count, 4)).astype(np.float32)
    scores, labels = rng.random(count, np.float32), np.arange(count) % 4
    fastnms.set_num_threads(4)
    expected = fastnms.matrix_nms(heap, scores, labels=labels)

    def fork(*_):
        children.append(os.fork())
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(0 if children[0] else 300)  # a child that hangs must not outlive the test

    signal.signal(signal.SIGALRM, fork)
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    is_right = np.array_equal(fastnms.matrix_nms(heap, scores, labels=labels), expected)
    if children == [0]:
        os._exit(not is_right)
    assert is_right and os.waitpid(children[0], 0)[1] == 0


def out_of_memory():
    count = 2**28
    boxes = np.broadcast_to(np.float32([0, 0, 1, 1]), (count, 4))
    scores, labels = np.broadcast_to(np.float32(1), count), np.broadcast_to(0, count)
    calls = [
        lambda n: fastnms.nms(boxes[:n], scores[:n]),
        lambda n: fastnms.soft_nms(boxes[:n], scores[:n]),
        lambda n: fastnms.multiclass_nms(boxes[:n], scores[:n, None]),
        lambda n: fastnms.weighted_boxes_fusion([boxes[:n]], [scores[:n]], [labels[:n]]),
        lambda n: fastnms.box_iou(boxes[:1], boxes[:n]),
    ]
    for call in calls:
        call(9)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**31, used + 2**31))
    for call in calls:
        try:
            call(count)
        except MemoryError:
            call(9)
        else:
            raise AssertionError("it had memory enough")


def a_million_calls():
    fastnms.set_num_threads(4)
    large, small = scene(0)[:3], scene(0, clusters=4)[:3]
    bad_box = small[0].copy()
    bad_box[5] = np.inf
    bad_score = np.where(np.arange(len(large[1])) == 7, np.nan, large[1])

    def fail(*arguments):
        with contextlib.suppress(ValueError):
            fastnms.batched_nms(*arguments)
            raise AssertionError("the input was accepted")

    def thousands(count):
        for _ in range(count):
            for _ in range(978):
                fastnms.batched_nms(*small)
            for _ in range(10):
                fail(bad_box, *small[1:])
                fail(small[0], small[1][1:], small[2])
            fail(large[0], bad_score, large[2])
            fastnms.batched_nms(*large)
            for _ in range(10):
                fastnms.multiclass_nms(small[0], small[1][:, None])
                fastnms.weighted_boxes_fusion(*([array] for array in small))
                fastnms.box_iou(small[0], small[0])
        gc.collect()
        pages = int(Path("/proc/self/statm").read_text().split()[5])
        references = [sys.getrefcount(array) for array in (*small, bad_box)]
        return pages * os.sysconf("SC_PAGE_SIZE"), sys.getallocatedblocks(), references

    before, after = thousands(100), thousands(1000)
    assert after[0] - before[0] < 8e6, "bytes"
    assert after[1] - before[1] < 500, "Python objects"
    assert after[2] == before[2], "references to the input"


if __name__ == "__main__":
    atexit.register(print, "ok")
    globals()[sys.argv[1]]()
