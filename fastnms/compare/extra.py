"""The optional packages of the `compare` extra."""

from importlib.util import find_spec

EVALUATOR, PLOTTER, PROGRESS_BAR = "faster_coco_eval", "matplotlib", "tqdm"

_USES = {EVALUATOR: "accuracy", PLOTTER: "the plot", PROGRESS_BAR: "the progress bar"}


def missing(package: str) -> str | None:
    """What to tell the user if `package` is not installed."""
    if find_spec(package):
        return None
    return f'{_USES[package]} needs {package}: in a clone of fastnms, run pip install ".[compare]"'


def require(package: str) -> None:
    if advice := missing(package):
        raise ImportError(advice, name=package)
