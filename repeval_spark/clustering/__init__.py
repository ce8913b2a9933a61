"""Choosing k, fitting clusters on a sample, and measuring them over all rows."""
