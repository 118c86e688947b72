"""The row indices of a tick's totals, a [row, seat] table that every simulator fills in."""

VOLUME = 0  # Set when the tick opens, as is the next row.
MEAN_VALUE = 1
MULTIPLIER = 2  # Set on bidding. With per-impression bids, it is mean bid / mean value.
MEAN_BID = 3
WINS = 4  # Set on settlement. It counts the slots won, whether or not they were exposed.
SPEND = 5
EXPECTED_CONVERSIONS = 6
CONVERSIONS = 7
LEAST_WINNING_COST = 8  # The mean over the tick's impressions.
WIN_RATE = 9  # Per impression. The ledger derives this row and the next.
CONVERSION_RATE = 10
TOTALS_ROW_COUNT = 11
