"""The `metaprompter` command: flags in, library call, result out."""
