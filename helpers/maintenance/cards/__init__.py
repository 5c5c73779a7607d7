"""Measures a card for `actlab.estimate`, and holds estimates against it."""
