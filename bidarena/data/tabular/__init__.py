"""Streaming readers of CSV and Parquet tables, which validate every cell."""
