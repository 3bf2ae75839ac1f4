"""The spot share webhook. It runs alone, and needs only the API server."""
