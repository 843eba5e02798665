"""Detecting objects in wide frames, and tracking them."""
