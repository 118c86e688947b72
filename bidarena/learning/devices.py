"""Selection of torch's device, thread count and random seed."""

import contextlib
from collections.abc import Iterator

import torch

from bidarena.errors import BidarenaError
from bidarena.utils.validation import check_choice

# The devices on which the test suite has run, in the order in which "auto" prefers them.
TESTED_DEVICES = ("cpu",)


def find_device(name: str) -> torch.device:
    """Return the device called `name`. `"auto"` selects the first available tested device."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if check_choice("device", name, ("auto", *available)) == "auto":
        name = next(filter(available.get, TESTED_DEVICES))
    if not available[name]:
        raise BidarenaError(
            f"`device` {name!r} is not available in torch {torch.__version__}. Use cpu or auto."
        )
    return torch.device(name)


@contextlib.contextmanager
def use_threads(thread_count: int) -> Iterator[None]:
    """Set torch's thread count within the context.

    Rounding depends on the thread count, and only single-threaded torch is safe after a fork.
    """
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


@contextlib.contextmanager
def use_seed(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's generators within the context, and restore their states on exit."""
    is_gpu = device.type in ("cuda", "mps")
    device_type = device.type if is_gpu else "cpu"
    with torch.random.fork_rng([device] if is_gpu else [], device_type=device_type):
        (torch.manual_seed if is_gpu else torch.default_generator.manual_seed)(seed)
        yield
