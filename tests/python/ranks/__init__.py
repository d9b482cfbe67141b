"""Checks that every rank of a group runs. test_distributed.py starts the processes."""
