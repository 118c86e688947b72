"""Loads and serializes agents in a supervised process, so that the host never runs their code."""

import pickle
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field

from bidarena.errors import AgentError, BidarenaError, UserCodeError
from bidarena.market.scale import MarketScale
from bidarena.parallel import supervised_process as supervision
from bidarena.parallel.serialization import SerializationError, serialize
from bidarena.parallel.supervised import get_supervised_process
from bidarena.simulation.assignment import SeatAssignment
from bidarena.simulation.loading import AgentSpec
from bidarena.utils.introspection import format_exception
from bidarena.utils.seeding import use_global_seed
from bidarena.utils.text import sanitize_text

_MAX_CAUSE_LENGTH = 300
_DIRECTORIES = re.compile(r"(?<![\w.])(?:[A-Za-z]:)?[/\\](?:[^/\\()\n]+[/\\])+(?=[^/\\\s]+\.py\b)")


@dataclass(frozen=True)
class Entrant:
    """A serialized agent. The dicts are by scenario, on which pretrained weights depend."""

    payloads: dict[str, bytes] = field(default_factory=dict)
    trained_for: dict[str, str | None] = field(default_factory=dict)
    import_paths: list[str] = field(default_factory=list)
    load_error: str | None = None  # The cause for which the agent forfeits every match.

    def deserialize_agent(self, scenario: str) -> SeatAssignment:
        """Return a new copy, whose class and module hold no state from another match."""
        sys.path += [path for path in self.import_paths if path not in sys.path]
        return pickle.loads(self.payloads[scenario])


def load_entrant(scales: Mapping[str, MarketScale], name: str, spec: AgentSpec) -> Entrant:
    """Load an agent for each scenario in `scales`. Call this in a supervised job.

    An invalid `spec` raises a `BidarenaError`. A failure in the agent's code sets `load_error`.
    """
    payload = serialize(spec, f"Agent {name!r}", embed_modules=True).data
    process, timeout = get_supervised_process(), supervision.LOADING_TIMEOUT_SECONDS
    try:
        result = process.call_function(_load_in_child, pickle.dumps(scales), payload, timeout)
    except supervision.WorkerLostError as error:
        result = f"While loading, it {error.problem}."
    if isinstance(result, Entrant):
        return result
    return Entrant(load_error=sanitize_cause(result))


def _load_in_child(scales: Mapping[str, MarketScale], spec_payload: bytes) -> Entrant | str:
    """Return the entrant, or an error message if the agent's code fails."""
    supervision.set_active_owner(0)
    entrant = Entrant()
    try:
        for scenario, scale in scales.items():
            with use_global_seed(0):
                assignment = SeatAssignment([pickle.loads(spec_payload)], scale, 1)
            entrant.payloads[scenario] = serialize(assignment, "The agent", embed_modules=True).data
            entrant.trained_for[scenario] = assignment.trained_for[0]
    except (AgentError, UserCodeError, SerializationError) as error:
        return str(error)
    except BidarenaError:
        raise
    except BaseException as error:
        return f"Loading it raised {format_exception(error)}"
    entrant.import_paths.extend(sys.path)
    return entrant


def sanitize_cause(message: str) -> str:
    """Shorten `message` to one publishable line that names files but not their directories."""
    text = sanitize_text(_DIRECTORIES.sub("", message[:2000]))
    return text if len(text) <= _MAX_CAUSE_LENGTH else text[: _MAX_CAUSE_LENGTH - 3] + "..."
