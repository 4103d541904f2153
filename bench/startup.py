"""What each way to deploy costs: start-up time, memory, disk, and speed once started.

    python -m bench.startup [--cpus x86-64 ...]

It installs the checkout and its exported wheel into fresh environments, on Linux, and takes
some minutes. Each start is a new process, timed from before `import numpy`.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

ROOT = Path(__file__).parents[1]
WORKLOADS = "deploy", "eval", "eval_dense", "proposals", "mosaic"

START = """
from time import perf_counter
start = perf_counter()
import numpy
with_numpy = perf_counter()
import fastnms
imported = perf_counter()
fastnms.nms(numpy.float32([[0, 0, 10, 10], [1, 1, 11, 11]]), numpy.float32([0.9, 0.8]))
done = perf_counter()
kilobytes = int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
print([with_numpy - start, imported - with_numpy, done - start, 1024 * kilobytes])
"""

SPEED = """
import sys, timeit, fastnms
from fastnms.compare.workload import read_workload
function, images = getattr(fastnms, sys.argv[1]), read_workload(sys.argv[2])
def one_pass():
    for boxes, scores, labels in images:
        function(boxes, scores, labels=labels)
one_pass()
number = int(0.05 / timeit.timeit(one_pass, number=1)) + 1
print(min(timeit.repeat(one_pass, number=number, repeat=9)) / number / len(images))
"""


def megabytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


class Route:
    """A fresh environment with NumPy and one build of fastnms."""

    def __init__(self, folder, requirement):
        self.folder, self.cache = folder, folder / "cache"
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        self.python("-m", "pip", "install", "-q", "numpy")
        before = megabytes(folder / "lib")
        self.python("-m", "pip", "install", "-q", requirement)
        self.figures = {"disk beyond NumPy's, MB": megabytes(folder / "lib") - before}

    def python(self, *arguments, **variables):
        return subprocess.check_output(
            [self.folder / "bin" / "python", *arguments],
            cwd=self.folder,
            env=os.environ | {"NUMBA_CACHE_DIR": str(self.cache)} | variables,
            text=True,
        )

    def command(self, *arguments):
        """The seconds that a command of fastnms takes, and what it prints."""
        start = perf_counter()
        printed = self.python("-m", "fastnms", *arguments)
        return perf_counter() - start, printed.strip()

    def starts(self, caches):
        runs = [json.loads(self.python("-c", START, NUMBA_CACHE_DIR=str(path))) for path in caches]
        return [median(column) for column in zip(*runs, strict=True)]

    def measure_start(self):
        numpy, ours, first, memory = self.starts([self.cache] * 15)
        self.figures |= {
            "import numpy, ms": 1e3 * numpy,
            "import fastnms after it, ms": 1e3 * ours,
            "both and the first result, ms": 1e3 * first,
            "peak memory, MB": memory / 1e6,
        }

    def measure_speed(self, function, workload, threads):
        path = ROOT / "bench" / "data" / f"{workload}.npz"
        seconds = float(self.python("-c", SPEED, function, path, OMP_NUM_THREADS=str(threads)))
        self.figures[f"{function} on {workload}, threads: {threads}, µs"] = 1e6 * seconds


def with_the_jit(scratch):
    source = scratch / "source"  # so that building leaves nothing in the checkout
    shutil.copytree(ROOT / "fastnms", source / "fastnms")
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    route = Route(scratch / "jit", source)
    *_, first, memory = route.starts([scratch / f"empty{run}" for run in range(3)])
    route.figures |= {
        "first result from a cold cache, s": first,
        "peak memory from a cold cache, MB": memory / 1e6,
        "fastnms warmup, s": route.command("warmup")[0],
        "the full cache, MB": megabytes(route.cache),
    }
    return route


def exported(jit, scratch, cpu):
    seconds, wheel = jit.command("export", "--out", scratch, *(["--cpu", cpu] if cpu else []))
    route = Route(scratch / f"exported-{cpu}", wheel)
    route.figures[f"fastnms export, {'cold' if cpu else 'warm'} cache, s"] = seconds
    route.figures["the wheel, MB"] = os.path.getsize(wheel) / 1e6
    return route


def print_table(routes):
    print("| |", " | ".join(routes), "|")
    print("|---" + "|--:" * len(routes) + "|")
    for row in dict.fromkeys(row for route in routes.values() for row in route.figures):
        values = [route.figures.get(row) for route in routes.values()]
        cells = ["" if value is None else f"{value:,.{int(value < 100)}f}" for value in values]
        print(f"| {row} |", " | ".join(cells), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cpus", nargs="+", default=[], metavar="NAME", help="more exports to try")
    cpus = parser.parse_args().cpus
    cores = len(os.sched_getaffinity(0))
    cases = [("nms", workload, 1) for workload in WORKLOADS]
    cases += [("nms", "mosaic", cores), ("soft_nms", "mosaic", 1), ("soft_nms", "mosaic", cores)]

    with TemporaryDirectory() as name:
        scratch = Path(name)
        jit = with_the_jit(scratch)
        routes = {"JIT": jit, "exported": exported(jit, scratch, None)}
        routes |= {f"exported for {cpu}": exported(jit, scratch, cpu) for cpu in cpus}
        for route in routes.values():
            route.measure_start()
        for case in cases:  # side by side, so that a drift in the machine's speed meets all
            for route in routes.values():
                route.measure_speed(*case)
        print(jit.command("info")[1], end="\n\n")
    print_table(routes)


if __name__ == "__main__":
    main()
