"""The export of trajectories as a Minari dataset."""

import itertools
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box

from bidarena.agents import AGENTS
from bidarena.data.dataset import RECORDED_DAYS, Dataset
from bidarena.data.trajectories import Trajectories
from bidarena.errors import BidarenaError
from bidarena.market.features import AUCTIONNET_FEATURES
from bidarena.market.traffic_models import TRAFFIC_MODELS
from bidarena.mechanisms import MECHANISMS
from bidarena.utils.files import expand_path

_EPISODE_BYTES = 40_000  # HDF5 uses about 27,000 bytes for an episode of 48 ticks.
_SUMMARY = "Bidding days from bidarena: AuctionNet's 16 features, the multiplier, and conversions."
_SUBSTITUTE_SEAT_COUNT = 48
_MAX_EPISODE_STEPS = 10**9
_ENV_SETTINGS = {"observation": "auctionnet", "action": "multiplier", "reward": "conversions"}


class MinariFormat:
    """Exports trajectories as a Minari dataset. It needs the `minari` extra.

    Args:
        final_observation: Whether each episode ends with the observation after its last action, as
            Minari's own datasets do. d3rlpy concatenates episodes without removing that one, so it
            would silently pair observations with the actions of other steps.
    """

    def __init__(self, final_observation: bool = False) -> None:
        if not isinstance(final_observation, bool):
            problem = f"must be true or false, got {final_observation!r}"
            raise BidarenaError(f"`final_observation` {problem}.")
        self._final_observation = final_observation
        self._source: Dataset | None = None

    def set_source(self, dataset: Dataset) -> None:
        """Set the dataset being exported, which determines the environment to recover."""
        self._source = dataset

    def write_trajectories(self, tables: Iterable[pa.Table], path: Path, destination: Path) -> None:
        """Write one episode for each trajectory, as `LogFormat.write_trajectories` specifies."""
        dataset_id, tables = _get_dataset_id(destination), iter(tables)
        first_table = next(tables)
        env_spec, env_note = _make_env_spec(self._source, Trajectories.from_table(first_table))
        metadata = {"dataset_id": dataset_id, "description": f"{_SUMMARY} {env_note}"}
        limit = np.finfo(np.float32).max  # Recorded values may be outside the env's bounds.
        observations = Box(-limit, limit, (len(AUCTIONNET_FEATURES),), np.float32)
        actions = Box(0, limit, (1,), np.float32)
        path.mkdir()
        _check_disk_space(path, 0)
        try:
            import minari
            from minari.dataset.minari_storage import MinariStorage

            storage = MinariStorage.new(path / "data", observations, actions, env_spec)
        except ImportError as error:
            hint = "Install it with: pip install 'minari[hdf5]'."
            raise BidarenaError(
                f"The format 'minari' requires the minari package. {hint}"
            ) from error
        storage.update_metadata(metadata | {"minari_version": minari.__version__})
        for table in itertools.chain([first_table], tables):
            trajectories = Trajectories.from_table(table)
            _check_disk_space(path, 2 * table.nbytes + _EPISODE_BYTES * len(trajectories))
            episodes = _to_episodes(trajectories, self._final_observation)
            storage.update_episodes([minari.data_collector.EpisodeBuffer(**e) for e in episodes])


def _make_env_spec(source: Dataset | None, sample: Trajectories) -> tuple[EnvSpec, str]:
    """Return the nearest environment to the origin of `sample`, and a sentence about it."""
    entry_point, tick_count = "bidarena.envs.recovery:make_recovered_env", int(sample.length.max())
    settings: dict[str, Any]
    if source is not None and source.manifest["origin"] == "generated":
        settings, note = _describe_generated_market(source.manifest["settings"])
    elif source is not None and source.get_files(RECORDED_DAYS):
        entry_point = "bidarena.envs.replay_env:ReplayEnv"
        settings = {"log": str(source.path.resolve()), "exact": True}
        note = f"The environment replays the imported log, which must remain at {settings['log']}."
    else:
        rows = np.resize(np.unique(sample.advertiser, return_index=True)[1], _SUBSTITUTE_SEAT_COUNT)
        scenario: dict[str, Any] = {"name": "substitute", "ticks": tick_count}
        scenario |= {"budgets": sample.budget[rows].tolist()}
        settings = {"scenario": scenario | {"target_cpas": sample.target_cpa[rows].tolist()}}
        note = (
            "The data have no impressions to replay, so the environment is a substitute: simulated "
            "traffic and opponents, with budgets and target CPAs from the data."
        )
    env_id = "bidarena/Replay-v0" if "log" in settings else "bidarena/Bidding-v0"
    # d3rlpy requires a step limit. This one is never reached, so no episode is truncated.
    limit, kwargs = _MAX_EPISODE_STEPS, settings | _ENV_SETTINGS
    return EnvSpec(env_id, entry_point, max_episode_steps=limit, kwargs=kwargs), note


def _describe_generated_market(stored: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """Return the env keywords for a manifest's settings, and a sentence that describes them.

    A manifest has only the names of users' components, so the defaults replace those.
    """
    scenario, note = dict(stored["scenario"]), "The environment is the market that generated them."
    settings = {"scenario": scenario, "split": stored["split"]}
    traffic, rivals = scenario["traffic"], stored["agents"][: scenario["advertisers"]]
    if traffic is not None and traffic.partition(":")[0] not in TRAFFIC_MODELS:
        scenario["traffic"] = None
        note += f" The default traffic replaces {traffic}."
    if stored["mechanism"].partition(":")[0] in MECHANISMS:
        settings["mechanism"] = stored["mechanism"]
    else:
        note += f" gsp replaces the mechanism {stored['mechanism']}."
    if all(name.partition(":")[0] in AGENTS for name in rivals):
        settings["rivals"] = rivals
    else:
        note += f" house replaces the agents {', '.join(rivals)}."
    return settings, note + " It has no noise on opponents' bids or on budgets."


def _get_dataset_id(path: Path) -> str:
    """Derive an id from `path`. Under Minari's root directory, it is the relative path."""
    root = expand_path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).resolve()
    is_under_root = path.resolve().is_relative_to(root)
    name = path.resolve().relative_to(root).as_posix() if is_under_root else path.name
    if re.fullmatch(r"[-\w/]+-v\d+", name):
        return name
    if is_under_root:
        raise BidarenaError(f"`out` in Minari's root must be named like bidding-v0, got {path}.")
    return re.sub(r"\W", "_", name) + "-v0"


def _check_disk_space(directory: Path, byte_count: int) -> None:
    """Write a temporary file of the final size, as a failed HDF5 write crashes the process."""
    with tempfile.TemporaryFile(dir=directory) as probe:
        probe.seek(sum(file.stat().st_size for file in directory.rglob("*")))
        probe.write(bytes(byte_count + _EPISODE_BYTES))


def _to_episodes(data: Trajectories, final_observation: bool) -> Iterator[dict[str, Any]]:
    """Yield each trajectory up to its first `done`, with any final observation."""
    for index, step_count in enumerate(data.done.argmax(axis=1) + 1):
        states = data.state[index, : min(step_count + 1, data.length[index])]
        if len(states) == step_count:  # No tick follows, so only time and budget are updated.
            final_state = states[-1].copy()
            final_state[0] = max(2 * final_state[0] - states[-2, 0], 0) if step_count > 1 else 0
            final_state[1] = states[0, 1] - data.spend[index].sum() / data.budget[index]
            states = np.vstack([states, final_state])
        end = step_count + final_observation
        yield {
            "observations": states[:end],
            "actions": data.action[index, :step_count, None],
            "rewards": data.reward[index, :step_count],
            "terminations": data.done[index, :step_count],
            "truncations": np.zeros(step_count, bool),
            "infos": {
                "budget": np.full(end, data.budget[index]),
                "target_cpa": np.full(end, data.target_cpa[index]),
                "expected_reward": np.append(0, data.expected_reward[index, :step_count])[-end:],
            },
        }
