"""Sparse policy evaluation."""
