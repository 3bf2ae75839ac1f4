"""The pages. Each is thin over the modules beside this package."""
