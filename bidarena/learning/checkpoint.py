"""Checkpoints: safetensors files with a JSON header and a checksum."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from bidarena import __version__
from bidarena.errors import BidarenaError
from bidarena.utils.files import atomic_path, is_file

FORMAT_VERSION = 1
WEIGHTS, PROGRESS = "bidarena-weights", "bidarena-progress"
MAX_BYTES = 4 * 2**30
_DESCRIPTIONS = {WEIGHTS: "trained weights", PROGRESS: "the state of a training run"}
Tensors = dict[str, Tensor]


def to_half_state_dict(network: nn.Module) -> Tensors:
    """Copy the state of `network` to the CPU, casting parameters, but not buffers, to float16."""
    parameters = dict(network.named_parameters())
    return {
        name: tensor.to("cpu", torch.float16 if name in parameters else tensor.dtype, copy=True)
        for name, tensor in network.state_dict().items()
    }


def save(path: Path, file_format: str, tensors: Tensors, metadata: Mapping[str, Any]) -> None:
    """Write a checkpoint atomically.

    Args:
        path: The output file, which is replaced if it exists.
        file_format: `WEIGHTS` or `PROGRESS`.
        tensors: The tensors to store, by name, on any device.
        metadata: JSON values to add to the header.
    """
    layout = torch.contiguous_format
    tensors = {name: tensor.cpu().clone(memory_format=layout) for name, tensor in tensors.items()}
    header = {"format": file_format, "format_version": FORMAT_VERSION, "bidarena": __version__}
    header |= metadata
    header["checksum"] = compute_checksum(header, tensors)
    with atomic_path(path) as partial_path:
        partial_path.write_bytes(safetensors.torch.save(tensors, {"bidarena": json.dumps(header)}))


def load(path: Path, file_format: str) -> tuple[Tensors, dict[str, Any]]:
    """Read a checkpoint and verify its checksum.

    Args:
        path: The checkpoint file.
        file_format: The expected format, `WEIGHTS` or `PROGRESS`.

    Returns:
        The tensors by name, and the header without its checksum.

    Raises:
        BidarenaError: If the file is missing, larger than `MAX_BYTES` or corrupt, or has a
            different format or an unsupported format version.
    """
    if not is_file(path):
        raise BidarenaError(f"There is no checkpoint at {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise BidarenaError(f"{path} exceeds the checkpoint limit of {MAX_BYTES // 2**30} GiB.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get("bidarena", "{}"))
            # Clone, because the file is memory-mapped and a training run may replace it.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError, ValueError) as error:
        raise BidarenaError(f"{path} is corrupt, or is not a safetensors file: {error}") from error
    if not isinstance(header, dict) or header.get("format") not in (WEIGHTS, PROGRESS):
        raise BidarenaError(f"{path} is not a bidarena checkpoint.")
    if (version := header.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise BidarenaError(
            f"{path} has format version {version}, which requires a newer bidarena."
        )
    if (actual := _DESCRIPTIONS[header["format"]]) != _DESCRIPTIONS[file_format]:
        raise BidarenaError(f"{path} must contain {_DESCRIPTIONS[file_format]}, got {actual}.")
    if header.pop("checksum", None) != compute_checksum(header, tensors):
        raise BidarenaError(f"{path} is corrupt: its content does not match its checksum.")
    return tensors, header


def compute_checksum(header: Mapping[str, Any], tensors: Tensors) -> int:
    """Return the CRC-32 of `header` as JSON, followed by the bytes of `tensors` in name order."""
    checksum = zlib.crc32(json.dumps(header).encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, checksum)
    return checksum
