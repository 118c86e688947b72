"""Adapts a learned auction to the `Mechanism` protocol."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bidarena.learning.cuda_graphs import CudaGraphFunction
from bidarena.learning.devices import use_threads
from bidarena.market.mechanism import Allocation, Capabilities
from bidarena.market.page_auctions import PageAuctions
from bidarena.mechanisms.learned.base import Auction
from bidarena.mechanisms.learned.shortlist import CandidateBatch, Rules

Outcome = tuple[Tensor, Tensor]  # Winners and prices, each as [query, slot].
_MAX_CPU_ELEMENTS, _MAX_GPU_ELEMENTS = 2**21, 2**26  # Per chunk. On a CPU, it should fit the cache.
_GRAPH_SIZES = (512, 4096)  # On CUDA, a chunk is padded to one of these numbers of queries.


class LearnedPageMechanism:
    """Clears pages with `auction`, in chunks of queries. `header` is its checkpoint's header."""

    capabilities = Capabilities(
        supports_positions=False, skips_validation=True, is_thread_safe=True
    )

    def __init__(self, auction: Auction, header: Mapping[str, Any] | None = None) -> None:
        self.auction, self.header = auction, dict(header or {})
        self._graphs: dict[Hashable, _ClearingGraph] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_graphs": {}}

    def clear(self, auctions: PageAuctions) -> Allocation:
        """Return the winners and prices of `auctions`, each as [slot, page]."""
        rules, device = Rules.from_auctions(auctions), next(self.auction.parameters()).device
        ad_count = min(self.auction.settings.shortlist, len(auctions.bids))
        max_elements = _MAX_CPU_ELEMENTS if device.type == "cpu" else _MAX_GPU_ELEMENTS
        max_size = max_elements // self.auction.estimate_peak_elements(ad_count)
        max_size = min(max(max_size, 1), _GRAPH_SIZES[-1])
        boundaries = np.linspace(0, len(auctions), -(-len(auctions) // max_size) + 1).astype(int)
        shape = (rules.slots, len(auctions))
        winners, prices = np.empty(shape, np.int32), np.empty(shape, np.float32)
        # Capturing a graph in inference mode creates state that a later capture cannot modify.
        with use_threads(1), torch.inference_mode(device.type != "cuda"), torch.no_grad():
            for start, stop in pairwise(boundaries):
                candidates = CandidateBatch.from_auctions(chunk := auctions.get_slice(start, stop))
                if device.type == "cuda":
                    outcome = self._get_graph(chunk, rules, max_size, device)(candidates)
                else:
                    outcome = self._clear_candidates(rules, candidates.to_tensors(device))
                for array, tensor in zip((winners, prices), outcome, strict=True):
                    array[:, start:stop] = tensor[: stop - start].cpu().numpy().T
        return Allocation(winners, prices)

    def _clear_candidates(self, rules: Rules, candidates: CandidateBatch) -> Outcome:
        shortlist, rows = candidates.select_top_ads(self.auction.settings.shortlist, rules.reserve)
        page, prices = self.auction.clear(shortlist, rules)
        return rows.gather(1, page.clamp(min=0)).masked_fill(page < 0, -1), prices

    def _get_graph(
        self, auctions: PageAuctions, rules: Rules, max_size: int, device: torch.device
    ) -> _ClearingGraph:
        """Return the cached CUDA graph that fits `auctions`, creating it on first use."""
        size = min(max_size, *(size for size in _GRAPH_SIZES if size >= len(auctions)))
        key = (size, rules, len(auctions.bids), len(auctions.category))
        if key not in self._graphs:
            padded = CandidateBatch.from_auctions(
                auctions.select_pages(np.arange(size) % len(auctions))
            )
            clear_candidates = partial(self._clear_candidates, rules)
            self._graphs[key] = _ClearingGraph(clear_candidates, padded.to_tensors(device))
        return self._graphs[key]


class _ClearingGraph:
    """Clears batches with one CUDA graph. Rows past a batch's end keep earlier queries."""

    def __init__(self, clear: Callable[[CandidateBatch], Outcome], inputs: CandidateBatch) -> None:
        self._static_inputs, self._graph = inputs, CudaGraphFunction(partial(clear, inputs))
        self._pinned_inputs = [tensor.cpu().pin_memory() for tensor in inputs]

    def __call__(self, batch: CandidateBatch) -> Outcome:
        buffers = zip(batch, self._pinned_inputs, self._static_inputs, strict=True)
        for array, pinned_input, static_input in buffers:
            pinned_input.numpy()[: len(array)] = array
            static_input.copy_(pinned_input, non_blocking=True)
        return self._graph()
