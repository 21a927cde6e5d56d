"""Classifies texts with the export in this folder.

    python predict.py "A text" "Another"
    python predict.py < texts.txt

Each answer is a line of JSON. A tab stands between the two texts of a pair.
"""

import hashlib
import importlib
import importlib.util
import sys
from pathlib import Path

# By its path, and under a name of its own, so that it works from any folder and beside another.
_path = Path(__file__).resolve().with_name("metaprompter_runtime") / "__init__.py"
_name = f"metaprompter_runtime_{hashlib.sha256(bytes(_path)).hexdigest()[:16]}"
_spec = importlib.util.spec_from_file_location(_name, _path)
assert _spec and _spec.loader
_spec.loader.exec_module(sys.modules.setdefault(_name, importlib.util.module_from_spec(_spec)))

Classifier = importlib.import_module(f"{_name}.runtime.classifier").Classifier
InputError = importlib.import_module(f"{_name}.errors").InputError

if __name__ == "__main__":
    importlib.import_module(f"{_name}.runtime.command").main()
