"""Reads requirement sheets as workloads, and writes them back with verdicts. Not public API."""
