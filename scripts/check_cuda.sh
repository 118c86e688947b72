#!/usr/bin/env bash
# Runs the CUDA tests, and then the GPU timings. Without a GPU, the tests skip and nothing is timed.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-.venv/bin/python}
"$python" -m pytest -k on_cuda
if "$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
  "$python" scripts/time_cuda.py
fi
