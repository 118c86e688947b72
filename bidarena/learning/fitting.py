"""The training loop.

A run is divided into intervals. Each interval has a separate random seed, and ends with a
validation and a checkpoint, so a resumed run equals an uninterrupted run.
"""

import copy
import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

import torch

from bidarena.errors import BidarenaError
from bidarena.learning import checkpoint
from bidarena.learning.checkpoint import Tensors
from bidarena.learning.devices import use_seed, use_threads
from bidarena.learning.learner import Trainable
from bidarena.learning.optimizer import TrainStep
from bidarena.learning.run_files import Metrics, RunFiles
from bidarena.learning.settings import RunSettings
from bidarena.market.random import DayId, RandomStream
from bidarena.utils.files import RESTART_HINT, atomic_path
from bidarena.utils.progress import ProgressCallback, no_progress

_LOG_INTERVAL = 25  # In steps. Reading a loss synchronizes the host with the device.
_BEST_PREFIX = "best."


def fit(
    make_learner: Callable[[], Trainable],
    validate: Callable[[Any], float],
    files: RunFiles,
    metadata: Mapping[str, Any],
    seed: int,
    device: torch.device,
    progress: ProgressCallback = no_progress,
) -> Metrics:
    """Train a learner, resuming from `files.progress` if that file exists.

    `files.weights` receives the weights with the highest validation score, or the latest weights
    if the settings' `keep_best_checkpoint` is False.

    Args:
        make_learner: Constructs the learner. It is called with torch's generator seeded.
        validate: Scores a policy on the CPU. Higher is better.
        files: The output paths.
        metadata: JSON values for the checkpoint headers. Its `"identity"` dictionary must equal
            the saved dictionary for a run to resume.
        seed: The seed of the initial weights and the batches.
        device: The device to train on.
        progress: The callback that reports progress.

    Returns:
        One row for each validation: the step, the score, the mean losses and the elapsed seconds.

    Raises:
        BidarenaError: If training diverges, or the saved progress is corrupt or has a different
            identity or different settings.
    """
    weights_seed = int(DayId(seed).get_key(RandomStream.INITIAL_WEIGHTS))
    with use_seed(weights_seed, torch.device("cpu")), use_threads(1):
        learner = make_learner()
    settings, policy = learner.settings, copy.deepcopy(learner.policy).eval().requires_grad_(False)
    header = {**metadata, "settings": vars(settings), "shape": learner.shape}
    header = json.loads(json.dumps(header))  # Tuples become lists, as in a saved header.
    train_step = TrainStep(learner, device)
    rows, best_weights = _restore_progress(train_step, settings, files, header)
    has_curve = bool(rows) and files.curve.exists()
    start, seconds = (rows[-1]["step"], rows[-1]["seconds"]) if rows else (0, 0.0)
    step_count, interval_count = settings.steps, settings.validations
    ends = {-(-step_count * (index + 1) // interval_count) for index in range(interval_count)}
    steps = iter(progress(range(start, step_count), step_count - start, "Training"))
    start_time = time.perf_counter() - seconds
    for end in sorted(end for end in ends if end > start):
        batch_seed = int(DayId(seed, start).get_key(RandomStream.TRAINING_BATCHES))
        with use_seed(batch_seed, device), use_threads(settings.threads):
            losses = _run_steps(train_step, islice(steps, end - start), files)
        start, weights = end, checkpoint.to_half_state_dict(learner.policy)
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise _make_divergence_error("a weight", end, files)
        policy.load_state_dict(weights)
        row = {"step": end, **_run_validation(policy, settings, validate), **losses}
        row["seconds"] = round(time.perf_counter() - start_time, 2)
        rows.append(row)
        best_weights = weights if _select_row(rows, settings) is row else best_weights
        # The progress file includes the best weights, so a crash cannot leave them inconsistent.
        state = train_step.get_state() | {
            _BEST_PREFIX + key: best_weights[key] for key in best_weights
        }
        checkpoint.save(files.progress, checkpoint.PROGRESS, state, header | {"metrics": rows})
        _write_results(best_weights, rows, settings, files, header, overwrite=len(rows) > 1)
    next(steps, None)  # Exhausting the iterator closes the progress bar.
    files.plot_metrics(rows, header.get("command", ""), overwrite=has_curve)
    return rows


def _find_best_row(rows: Metrics) -> dict[str, Any]:
    """Return the row with the highest validation score. The latest row wins a tie."""
    return max(reversed(rows), key=lambda row: row["validation"])


def _select_row(rows: Metrics, settings: RunSettings) -> dict[str, Any]:
    """Return the row whose weights are saved."""
    return _find_best_row(rows) if settings.keep_best_checkpoint else rows[-1]


def _run_validation(
    policy: Any, settings: RunSettings, validate: Callable[[Any], float]
) -> dict[str, float]:
    """Score each validation trial, and return the best score with that trial's overrides."""
    trials = []
    for overrides in settings.get_validation_trials():
        policy.settings = settings.replace(overrides)
        trials.append({"validation": validate(policy), **overrides})
    return _find_best_row(trials)


def _run_steps(train_step: TrainStep, steps: Iterable[int], files: RunFiles) -> dict[str, float]:
    """Run `steps`, and return the mean of each loss, sampled every `_LOG_INTERVAL` steps."""
    samples = defaultdict(list)
    for index, step in enumerate(steps):
        losses = train_step(step)
        if index % _LOG_INTERVAL == 0:
            for name, loss in losses.items():
                samples[f"{name}_loss"].append(value := loss.item())
                if not math.isfinite(value):
                    raise _make_divergence_error(f"the {name} loss", step + 1, files)
    return {name: sum(values) / len(values) for name, values in samples.items()}


def _make_divergence_error(quantity: str, step: int, files: RunFiles) -> BidarenaError:
    hint = f" The last valid weights are in {files.weights}." if files.weights.exists() else ""
    cause = f"{quantity} is not finite at step {step:,}"
    return BidarenaError(f"Training diverged: {cause}. Reduce `learning_rate`.{hint}")


def _write_results(
    weights: Tensors,
    rows: Metrics,
    settings: RunSettings,
    files: RunFiles,
    header: dict[str, Any],
    overwrite: bool = True,
) -> None:
    """Write the weights file, with the settings of the selected trial, and the metrics file."""
    row = _select_row(rows, settings)
    summary = {"step": row["step"], "validation": row["validation"], "seconds": rows[-1]["seconds"]}
    summary["settings"] = {name: row.get(name, value) for name, value in header["settings"].items()}
    with atomic_path(files.weights, overwrite=overwrite) as partial_path:
        checkpoint.save(partial_path, checkpoint.WEIGHTS, weights, header | summary)
    files.write_metrics(rows, overwrite)


def _restore_progress(
    train_step: TrainStep, settings: RunSettings, files: RunFiles, header: dict[str, Any]
) -> tuple[Metrics, Tensors]:
    """Load any saved progress into `train_step`, and return its metrics and best weights."""
    files.remove_partial_files()
    if not files.progress.exists():
        return [], {}
    tensors, saved_header = checkpoint.load(files.progress, checkpoint.PROGRESS)
    saved_values = saved_header["identity"] | saved_header["settings"]
    for key, value in (header["identity"] | header["settings"]).items():
        if saved_values.get(key, value) != value:
            detail = "" if isinstance(value, dict) else f" ({saved_values[key]!r}, got {value!r})"
            raise BidarenaError(
                f"Cannot resume {files.progress}: `{key}` must match the saved value{detail}. "
                f"{RESTART_HINT}"
            )
    for name, tensor in train_step.get_state().items():
        tensor.copy_(tensors[name])
    best_keys = [key for key in tensors if key.startswith(_BEST_PREFIX)]
    best_weights = {key.removeprefix(_BEST_PREFIX): tensors[key] for key in best_keys}
    _write_results(best_weights, saved_header["metrics"], settings, files, header)
    return saved_header["metrics"], best_weights
