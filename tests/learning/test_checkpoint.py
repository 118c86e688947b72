"""Rejection of corrupt and mismatched checkpoints."""

import shutil
import struct

import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import bidarena
from bidarena import BidarenaError, simulate
from bidarena.agents.entry import WEIGHTS_DIRECTORY
from bidarena.learning import checkpoint
from bidarena.learning.run_files import RunFiles

BC_WEIGHTS = WEIGHTS_DIRECTORY / "bc-dense.safetensors"


def test_invalid_checkpoint_spec_raises_descriptive_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checkpoint.save(RunFiles.at("cloned").progress, checkpoint.PROGRESS, {}, {})
    shutil.copy(BC_WEIGHTS, RunFiles.at("cloned").weights)
    checkpoint.save(RunFiles.at("incomplete").weights, checkpoint.WEIGHTS, {}, {"identity": {}})
    safetensors.torch.save_file({"x": torch.ones(1)}, "other.safetensors")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", 2)
        checkpoint.save(RunFiles.at("newer").weights, checkpoint.WEIGHTS, {}, {})
    for spec, message in {
        "iql:weights=cloned": "contains weights for bc, not iql",
        "newer": "requires a newer bidarena",
        "incomplete": "invalid header.*`settings`",
        "other.safetensors": "not a bidarena checkpoint",
        "cloned/progress.safetensors": "the state of a training run",
        "missing.safetensors": "no checkpoint at missing.safetensors",
        "~nobody9/" + "z" * 300: "no checkpoint",
        "cloned:self=1": "Unknown parameter",
        "dt:width=3": "Unknown parameter",
        "dt:return_scale=-1": "`return_scale` must be",
    }.items():
        with pytest.raises(BidarenaError, match=message):
            simulate("tiny", spec)


@settings(max_examples=60)
@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7), st.booleans(), st.booleans())
def test_bit_flip_or_truncation_is_detected(tmp_path_factory, fraction, bit, truncate, in_header):
    content = BC_WEIGHTS.read_bytes()
    region_size = 8 + struct.unpack("<Q", content[:8])[0] if in_header else len(content)
    offset = int(fraction * region_size)
    suffix = b"" if truncate else bytes([content[offset] ^ 1 << bit]) + content[offset + 1 :]
    path = tmp_path_factory.mktemp("corrupt") / "bc.safetensors"
    path.write_bytes(content[:offset] + suffix)
    with pytest.raises(BidarenaError, match=r"corrupt|not a bidarena|newer"):
        bidarena.load_agent(path)
