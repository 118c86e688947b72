"""The raw logs and trajectory files of AuctionNet."""
