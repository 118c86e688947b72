"""Restores `torch.jit.load`, which AuctionNet's strategies call and torch 2.16 does not export."""

import sys
import warnings
from typing import Any


def supply_jit_load() -> bool:
    """Define `torch.jit.load` if torch is imported and lacks it, and return whether it did."""
    jit = sys.modules.get("torch.jit")
    if jit is None or hasattr(jit, "load"):
        return False
    vars(jit)["load"] = _load_torchscript
    return True


def _load_torchscript(*args: Any, **kwargs: Any) -> Any:
    load = getattr(sys.modules.get("torch.jit._serialization"), "load", None)
    if load is None:
        raise ImportError(
            f"torch {sys.modules['torch'].__version__} has no `torch.jit.load`. Install a release "
            'that has it: pip install "torch==2.9.*"'
        )
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # One for each seat.
        return load(*args, **kwargs)
