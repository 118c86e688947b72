"""Traffic models and their registry."""

from bidarena.market.traffic import TrafficModel
from bidarena.market.traffic_models.auctionnet_logs import AuctionNetLogTraffic
from bidarena.market.traffic_models.generator import GeneratedTraffic
from bidarena.registry import Entry, Registry

TRAFFIC_MODELS: Registry[Entry[type[TrafficModel]]] = Registry(
    "traffic model",
    [
        Entry("auctionnet-generator", GeneratedTraffic),
        Entry("auctionnet-logs", AuctionNetLogTraffic),
    ],
)
