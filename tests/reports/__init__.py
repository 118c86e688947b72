"""Tests of the report builders and writers."""
