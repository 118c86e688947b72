"""A recorded day on disk: a memory-mapped Arrow file with a one-row batch for each tick.

The day's metadata is attached to the last batch, because an importer knows only after the last
tick whether the logged bids reproduce the logged prices.
"""

import itertools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, TypedDict

import numpy as np
import pyarrow as pa
from msgspec import Meta, Struct

from bidarena.data.log_format import DayMetadata, ImportedItem
from bidarena.data.trajectories import SEAT_COLUMNS
from bidarena.errors import BidarenaError
from bidarena.market.arrays import make_readonly
from bidarena.market.cpu.response import ResponseModel
from bidarena.market.mechanism import PositionRule
from bidarena.market.random import DayId, Split
from bidarena.market.recorded_day import RecordedDay, RecordedTick
from bidarena.market.scenario import MAX_SLOTS
from bidarena.utils.formats import convert_document

NonNegativeFloat = Annotated[float, Meta(ge=0)]  # The bound also excludes NaN.

_FIELD_TYPES = {
    "values": pa.float32(),
    "mean_value": pa.float64(),
    "bids": pa.float32(),
    "bidders": pa.int32(),
    "least_winning_cost": pa.float32(),
    "seen": pa.int8(),
    "known": pa.int32(),
    "sigmas": pa.float32(),
}
_SCHEMA = pa.schema({name: pa.large_list(dtype) for name, dtype in _FIELD_TYPES.items()})


class RuleSchema(TypedDict):
    """The stored form of a `PositionRule`."""

    slots: Annotated[int, Meta(ge=1, le=MAX_SLOTS)]
    reserve: NonNegativeFloat
    first_price: bool


class _MetadataSchema(Struct):
    """The stored form of a `DayMetadata`."""

    day: int
    advertiser: list[int]
    category: list[int]
    budget: list[NonNegativeFloat]
    target_cpa: list[NonNegativeFloat]
    reach: list[NonNegativeFloat]
    rule: RuleSchema | None


def write_recorded_day(path: Path, items: Iterable[ImportedItem]) -> DayMetadata:
    """Write the ticks in `items` up to the first `DayMetadata`, and return that metadata."""
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, _SCHEMA) as writer:
        for tick, next_item in itertools.pairwise(items):
            if not isinstance(tick, RecordedTick) or tick.sigmas is None:
                break
            arrays = (getattr(tick, name).ravel() for name in _FIELD_TYPES)
            lists = [pa.LargeListArray.from_arrays([0, len(array)], array) for array in arrays]
            metadata = next_item if isinstance(next_item, DayMetadata) else None
            text = json.dumps(metadata and _to_document(metadata))
            writer.write_batch(pa.record_batch(lists, _SCHEMA), {"day": text})
            if metadata:
                return metadata
    raise BidarenaError("`read_logs` must yield a day's ticks, with `sigmas`, then `DayMetadata`.")


def _to_document(metadata: DayMetadata) -> dict[str, object]:
    *arrays, rule = metadata
    values = [*(np.asarray(array).tolist() for array in arrays), rule and rule._asdict()]
    return dict(zip(metadata._fields, values, strict=True))


def read_recorded_day(path: Path, seed: int, split: Split) -> RecordedDay:
    """Memory-map a recorded day. `seed` and `split` key the conversions that the log lacks."""
    try:
        file = pa.ipc.open_file(pa.memory_map(str(path)))
        last_batch = file.get_batch_with_custom_metadata(file.num_record_batches - 1)
        document = json.loads(last_batch.custom_metadata["day"])
        metadata = convert_document(document, _MetadataSchema, "its metadata")
        campaigns = [np.array(getattr(metadata, name)) for name in SEAT_COLUMNS]
        advertiser, category, budget, target_cpa = campaigns
        day_id, reach = DayId(seed, metadata.day, split), np.array(metadata.reach)
        rule = PositionRule(**metadata.rule) if metadata.rule else None
        if set(map(len, campaigns)) != {len(budget)} or (rule and rule.slots > len(reach)):
            raise ValueError("the lists in its metadata have inconsistent lengths.")
        batches = map(file.get_batch, range(file.num_record_batches))
        ticks = [_read_tick(batch, len(budget), len(reach)) for batch in batches]
        response = ResponseModel(len(budget), reach, day_id).copy_without_bias()
        return RecordedDay(day_id, advertiser, category, budget, target_cpa, response, rule, ticks)
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise BidarenaError(f"{path} is corrupt: {error}") from error


def _read_tick(batch: pa.RecordBatch, advertiser_count: int, slot_count: int) -> RecordedTick:
    batch.validate(full=True)
    arrays = {name: make_readonly(batch[name].values.to_numpy()) for name in _FIELD_TYPES}
    volume = len(arrays["seen"])
    shapes = {
        **dict.fromkeys(("values", "sigmas"), (advertiser_count, volume)),
        **dict.fromkeys(("least_winning_cost", "seen"), (volume,)),
        "mean_value": (advertiser_count,),
        "bids": (slot_count + 2, volume),
        "bidders": (slot_count + 1, volume),
        "known": (slot_count, volume),
    }
    tick = RecordedTick(**{name: array.reshape(shapes[name]) for name, array in arrays.items()})
    if (index := tick.bidders.max(initial=0)) >= advertiser_count:  # Kernels do not check bounds.
        raise ValueError(f"`bidders` must be below {advertiser_count}, got {index}.")
    return tick
