"""Seeded measurements behind the figures in the docs."""
