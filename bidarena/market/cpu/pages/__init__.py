"""Page markets: ads that affect each other's clicks, under constraints within and across pages."""
