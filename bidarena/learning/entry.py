"""The registry entry of a learned method. Importing this module does not import torch."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bidarena.errors import BidarenaError
from bidarena.registry import Entry

if TYPE_CHECKING:
    from bidarena.learning.learner import Trainable


@dataclass(frozen=True, kw_only=True)
class LearnedEntry(Entry[Any]):
    """An entry whose target is a learner class, and which is run from a checkpoint.

    Args:
        recipe: The name of the training recipe that supplies the learner's data and validation.
        wrapper: The class that turns a trained policy and its checkpoint header into an agent or
            a mechanism, or a `"module:attribute"` string.
        pretrained_scenarios: The scenarios that have a file `NAME-SCENARIO.safetensors`.
        has_universal_weights: Whether one file, `NAME.safetensors`, serves every scenario.
        weights_directory: The directory of those files.
        weights_from: The name of a second entry whose checkpoints this method can also run, and
            whose pretrained weights it uses.
        is_ablation: Whether the method exists only to measure one component of a different method.
    """

    recipe: str
    wrapper: Callable[..., Any] | str
    pretrained_scenarios: tuple[str, ...] = ()
    has_universal_weights: bool = False
    weights_directory: Path
    weights_from: str | None = None
    is_ablation: bool = False

    def load_target(self) -> type[Trainable]:
        """Return the learner class, importing it if necessary."""
        return super().load_target()

    def get_weights_path(self, scenario: str | None) -> Path:
        """Return the path of the pretrained weights for `scenario`.

        Args:
            scenario: A name in `pretrained_scenarios`, or None for the universal weights.

        Raises:
            BidarenaError: If the method has no pretrained weights for `scenario`.
        """
        stem = self.weights_from or self.name
        if self.has_universal_weights and scenario is None:
            return self.weights_directory / f"{stem}.safetensors"
        if scenario not in self.pretrained_scenarios:
            qualifier = "" if scenario is None else f" for scenario {scenario!r}"
            raise BidarenaError(
                f"{self.name!r} has no pretrained weights{qualifier}. Train it, and pass the "
                "checkpoint as `weights`."
            )
        return self.weights_directory / f"{stem}-{scenario}.safetensors"
