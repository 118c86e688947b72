"""A fork server that runs each snippet of the docs in a process of its own.

It reads one JSON request per line, and replies with the snippet's exit status. It preloads the slow
third-party imports, but never `bidarena`, so a snippet that omits an import fails as it does for
a reader. `multiprocessing`'s fork server is not used, because its preload list is process-wide.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import sys
import warnings
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path

PRELOADED_MODULES = ("numpy", "numba", "torch")
SUITE_RESULTS_MODULE = "bidarena.benchmarks.suite.results"


class SuiteResultsFinder:
    """An import hook that replaces the published suite results with those in `results_path`."""

    def __init__(self, results_path):
        self.results_path = results_path

    def find_spec(self, name, path, target=None):
        if name != SUITE_RESULTS_MODULE:
            return None
        spec, results_path = PathFinder.find_spec(name, path), self.results_path

        class PatchingLoader(SourceFileLoader):
            def exec_module(self, module):
                super().exec_module(module)
                module.SuiteResults.from_file.__func__.__defaults__ = (results_path,)

        spec.loader = PatchingLoader(name, spec.origin)
        return spec


def run_script(script_path, directory, results_path, timeout_seconds):
    """Run `script_path` as `__main__`, and write its two output streams to files beside it."""
    script_path = Path(script_path)
    signal.alarm(timeout_seconds)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, suffix in ((1, ".stdout"), (2, ".stderr")):
        with script_path.with_suffix(suffix).open("wb") as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(directory)
    sys.path.insert(0, directory)
    if results_path is not None:
        sys.meta_path.insert(0, SuiteResultsFinder(Path(results_path)))
    warnings.simplefilter("error")
    runpy.run_path(str(script_path), run_name="__main__")


def serve_requests():
    for name in PRELOADED_MODULES:
        importlib.import_module(name)
    gc.freeze()  # Otherwise each child's garbage collector copies the preloaded modules' pages.
    for line in sys.stdin:
        if (process_id := os.fork()) == 0:
            return run_script(**json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]), flush=True)


if __name__ == "__main__":
    serve_requests()
