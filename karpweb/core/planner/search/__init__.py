"""Finds the steps of a plan."""
