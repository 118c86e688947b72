"""Writers, which render a `Report` in one file format each."""
