"""Unbroken timers."""
