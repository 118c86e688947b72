"""A leaderboard's data: one Parquet file, with a row for each run, trial and day."""

import json
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bidarena import __version__
from bidarena.benchmarks.suite.definition import SUITE, Suite, Trial
from bidarena.errors import BidarenaError
from bidarena.market.arrays import Float64Array
from bidarena.market.outcomes import CampaignOutcomes
from bidarena.utils.files import atomic_path, is_file

PUBLISHED_RESULTS_PATH = Path(__file__).with_name(f"{SUITE.version}.parquet")
FORMAT, FORMAT_VERSION = "bidarena-leaderboard", 1
ORACLE = "oracle"  # The agent name of the oracle's rows, which have only `expected_score`.
_CAMPAIGN_MEASURES = ("score", "expected_score", "conversions", "cpa_ratio", "spend", "budget")
MEASURES = (*_CAMPAIGN_MEASURES, "welfare", "liquid_welfare")
_KEY_COLUMNS = ("agent", "training_seed", *Trial._fields, "day")
_READ_ERRORS = (pa.ArrowException, OSError, AttributeError, KeyError, TypeError, ValueError)


class Run(NamedTuple):
    """An agent with the weights of one training seed."""

    agent: str
    training_seed: int = 0


DailyMeans = dict[tuple[Run, Trial, int], Float64Array]  # The last part of a key is the day.


def compute_campaign_means(outcomes: CampaignOutcomes) -> Float64Array:
    """Average each of `MEASURES` over the campaigns, and round to the stored float32 precision."""
    values = [getattr(outcomes, name) for name in _CAMPAIGN_MEASURES]
    values += [outcomes.campaign_welfare, outcomes.campaign_liquid_welfare]
    return np.mean(values, axis=1).astype(np.float32).astype(float)


@dataclass
class SuiteResults:
    """The results on a suite, which may be incomplete.

    Attributes:
        suite: The suite's definition.
        daily_means: The means of `MEASURES` over the campaigns of each run, trial and day.
        agents: The training metadata of each agent.
        mechanisms: The rows of `compare`.
        bidarena_version: The version of the release that created the results.
    """

    suite: Suite
    daily_means: DailyMeans = field(default_factory=dict)
    agents: dict[str, dict[str, Any]] = field(default_factory=dict)
    mechanisms: list[dict[str, Any]] = field(default_factory=list)
    bidarena_version: str = __version__

    def has_trial(self, run: Run, trial: Trial) -> bool:
        """Return whether `run` has results for every day of `trial`."""
        return all((run, trial, day) in self.daily_means for day in range(trial.days))

    def get_daily_values(self, agent: str, trial: Trial, measure: str) -> Float64Array:
        """Return `measure` as [training seed, day], for the seeds that have completed `trial`."""
        by_seed: list[list[Float64Array]] = []
        while self.has_trial(run := Run(agent, len(by_seed)), trial):
            by_seed.append([self.daily_means[run, trial, day] for day in range(trial.days)])
        return np.reshape(by_seed, (-1, trial.days, len(MEASURES)))[..., MEASURES.index(measure)]

    def write_file(self, path: Path, overwrite: bool = True) -> None:
        """Write the results to the Parquet file `path`, atomically."""
        keys = sorted(self.daily_means)
        labels = [(*run, *trial, day) for run, trial, day in keys]
        columns = {name: [row[index] for row in labels] for index, name in enumerate(_KEY_COLUMNS)}
        means = np.array([self.daily_means[key] for key in keys], np.float32)
        columns |= zip(MEASURES, means.reshape(-1, len(MEASURES)).T, strict=True)
        header: dict[str, Any] = {"format": FORMAT, "format_version": FORMAT_VERSION}
        header |= {"bidarena": self.bidarena_version, "suite": asdict(self.suite)}
        header |= {"agents": self.agents, "mechanisms": self.mechanisms}
        header["checksum"] = self._compute_checksum()
        table = pa.table(columns, metadata={"bidarena": json.dumps(header)})
        options = {"compression": "zstd", "use_dictionary": _KEY_COLUMNS}
        with atomic_path(path, overwrite=overwrite) as temporary_path:
            pq.write_table(table, temporary_path, write_page_checksum=True, **options)

    def _compute_checksum(self) -> int:
        """Compute the CRC-32 of the content, which detects a file that another tool has edited."""
        means = [(key, self.daily_means[key].tolist()) for key in sorted(self.daily_means)]
        content = [asdict(self.suite), means, self.agents, self.mechanisms, self.bidarena_version]
        return zlib.crc32(json.dumps(content).encode())

    @classmethod
    def from_file(cls, path: Path = PUBLISHED_RESULTS_PATH) -> SuiteResults:
        """Read the results in the Parquet file `path`.

        Raises:
            BidarenaError: If the file is missing, corrupt, or in an unsupported format.
        """
        if not is_file(path):
            raise BidarenaError(f"The leaderboard file {path} does not exist.")
        try:
            with pq.ParquetFile(path, page_checksum_verification=True) as file:
                header = json.loads((file.metadata.metadata or {}).get(b"bidarena", "{}"))
                if header.get("format") != FORMAT:
                    raise BidarenaError(f"{path} is not a bidarena leaderboard.")
                if (version := header["format_version"]) != FORMAT_VERSION:
                    raise BidarenaError(
                        f"{path} has format version {version}, which requires a newer bidarena."
                    )
                table = file.read(use_threads=False)
            labels = zip(*(table[name].to_pylist() for name in _KEY_COLUMNS), strict=True)
            keys = ((Run(agent, seed), Trial(*trial), day) for agent, seed, *trial, day in labels)
            means = np.array([table[name].to_numpy() for name in MEASURES], float).T
            settings: dict[str, Any] = header["suite"]
            settings |= {key: tuple(v) for key, v in settings.items() if isinstance(v, list)}
            metadata = header["agents"], header["mechanisms"], header["bidarena"]
            results = cls(Suite(**settings), dict(zip(keys, means, strict=True)), *metadata)
            if results._compute_checksum() != header["checksum"]:
                raise ValueError("its `checksum` does not match its content.")
            return results
        except BidarenaError:
            raise
        except _READ_ERRORS as error:
            raise BidarenaError(f"{path} is corrupt, or is not a leaderboard: {error}") from error
