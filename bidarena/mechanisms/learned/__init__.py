"""Page mechanisms that learn from clicks: GenAuction, EdgeNet and learned VCG."""
