"""The HTTP server for a classifier, and the parts of it that the labelling page shares.

An export copies it, with the few modules that it imports. So its imports are relative.
"""
