"""Log formats and their registry. A format's module is imported only when it is used."""

from bidarena.data.log_format import LogFormat
from bidarena.registry import Entry, Registry

LOG_FORMATS: Registry[Entry[type[LogFormat]]] = Registry(
    "log format",
    [
        Entry("auctionnet", "bidarena.data.formats.auctionnet.log_format:AuctionNetFormat"),
        Entry("minari", "bidarena.data.formats.minari:MinariFormat"),
    ],
)
