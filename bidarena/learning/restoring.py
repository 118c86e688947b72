"""Restores the policy in a checkpoint."""

import copy
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import torch

from bidarena.errors import BidarenaError
from bidarena.learning import checkpoint
from bidarena.learning.devices import use_seed
from bidarena.learning.entry import LearnedEntry
from bidarena.learning.run_files import RunFiles
from bidarena.registry import Registry
from bidarena.utils.files import PathLike, is_file
from bidarena.utils.validation import check_choice


class RestoredPolicy(NamedTuple):
    """A checkpoint's policy, which is shared by every caller that restores the same file."""

    path: Path
    entry: LearnedEntry
    policy: Any
    header: dict[str, Any]


class _PolicyHeader(msgspec.Struct):
    """The header fields that are required to construct a policy."""

    identity: dict[str, Any]
    settings: dict[str, Any]
    shape: list[int]


def restore_policy(
    weights: PathLike, registry: Registry[Any], expected: LearnedEntry | None = None
) -> RestoredPolicy:
    """Load the policy in a checkpoint file or a run directory.

    Args:
        weights: The path of the file or the directory.
        registry: The registry that contains the checkpoint's method.
        expected: The entry that will run the policy. None accepts any method of `registry`.

    Raises:
        BidarenaError: If the checkpoint is missing or corrupt, or is for a different method.
    """
    path = RunFiles.at(weights).weights
    path = path.parent if is_file(path.parent) else path  # The file has a nonstandard suffix.
    version = (path.resolve(), *path.stat()[1:3], path.stat().st_ctime_ns) if is_file(path) else ()
    entries = (*filter(None, [expected]), *registry.filter_entries(LearnedEntry).values())
    restored = _load_policy(path, version, registry.noun, entries)
    if expected and restored.entry.name not in (expected.name, expected.weights_from):
        raise BidarenaError(
            f"{path} contains weights for {restored.entry.name}, not {expected.name}."
        )
    return restored


@lru_cache(32)
def _load_policy(
    path: Path, file_version: object, noun: str, entries: tuple[LearnedEntry, ...]
) -> RestoredPolicy:
    """Read the checkpoint. `file_version` is only a cache key, which changes with the file."""
    tensors, raw_header = checkpoint.load(path, checkpoint.WEIGHTS)
    try:
        header = msgspec.convert(raw_header, _PolicyHeader)
    except msgspec.ValidationError as error:
        raise BidarenaError(f"{path} has an invalid header: {error}.") from error
    method = header.identity.get("method")
    if not (entry := next((entry for entry in entries if entry.name == method), None)):
        raise BidarenaError(
            f"{path} contains weights for {method}, which is not a registered {noun}."
        )
    learner_class = entry.load_target()
    settings = learner_class.settings_type().replace(header.settings)
    with use_seed(0, torch.device("cpu")):
        policy = learner_class.make_policy(settings, header.shape)
    policy.load_state_dict(tensors)
    return RestoredPolicy(path, entry, policy.eval().requires_grad_(False), raw_header)


def override_settings(policy: Any, overrides: Mapping[str, Any]) -> Any:
    """Return a shallow copy of `policy`, with `overrides` applied to its inference settings."""
    for name in overrides:
        check_choice("parameter", name, policy.settings.inference_fields)
    result = copy.copy(policy)
    result.settings = policy.settings.replace(overrides) if overrides else policy.settings
    return result
