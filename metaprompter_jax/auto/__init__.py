"""The default classifier: sources of features, their views, and how those are weighed."""
