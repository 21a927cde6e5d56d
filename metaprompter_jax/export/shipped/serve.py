"""Answers requests over HTTP with the export in this folder. `--help` lists the flags."""

from pathlib import Path

from metaprompter_runtime.serving.command import main

if __name__ == "__main__":
    main(Path(__file__).parent)
