"""Times everything that users call, on fresh inputs, to find the slow corners."""

import argparse
import secrets
import time

import fastnms
from bench.sweep import corners, limits, memory, sizes, steps, variants
from bench.sweep.functions import FUNCTIONS
from bench.sweep.timing import Settings

PARTS = {
    part.__name__.rpartition(".")[2]: part
    for part in (sizes, corners, limits, variants, steps, memory)
}


def _title(part):
    return part.__doc__.splitlines()[0]


def main():
    parser = argparse.ArgumentParser(
        "python -m bench.sweep",
        description=__doc__,
        epilog="\n".join(f"{name:10}{_title(part)}" for name, part in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help="see below")
    names = ", ".join(map(repr, FUNCTIONS))
    add("--functions", nargs="+", choices=FUNCTIONS, default=FUNCTIONS, metavar="NAME", help=names)
    add("--seed", type=int, default=secrets.randbelow(10**6), help="by default a new one")
    add("--patience", type=float, default=1, help="at 10, cases grow to about ten times the size")
    arguments = parser.parse_args()

    functions = {name: FUNCTIONS[name] for name in arguments.functions}
    settings = Settings(functions, arguments.seed, arguments.patience)
    print(f"Seed {settings.seed}, threads: {fastnms.get_num_threads()}")
    for name in arguments.parts:
        print(f"\n{name}: {_title(PARTS[name])}\n")
        start = time.perf_counter()
        for line in PARTS[name].run(settings):
            print(line, flush=True)
        print(f"({time.perf_counter() - start:.0f} s)")


if __name__ == "__main__":
    main()
