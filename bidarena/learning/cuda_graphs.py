"""CUDA graph capture. Kernel launches dominate small networks, and a graph needs one launch."""

import gc
from collections.abc import Callable

import torch


class CudaGraphFunction[Result]:
    """Captures the kernels of `function` on the first call, and replays them on later calls.

    A replay runs no Python and reuses the same memory. Callers must therefore update the inputs
    in place, and each call overwrites the previous result.
    """

    def __init__(self, function: Callable[[], Result]) -> None:
        self._function = function
        self._capture: tuple[torch.cuda.CUDAGraph, Result] | None = None

    def __call__(self) -> Result:
        if self._capture:
            self._capture[0].replay()
            return self._capture[1]
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()  # type: ignore[no-untyped-call]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            result = self._function()
            stream.synchronize()
            gc.collect()  # Freeing an old graph during the capture would abort the capture.
            graph.capture_begin()
            try:
                self._capture = graph, self._function()  # Capturing executes no kernels.
            finally:
                graph.capture_end()
        return result
