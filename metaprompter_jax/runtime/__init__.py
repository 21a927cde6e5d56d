"""From a text to an answer, in NumPy. The classifiers call it, and an export copies it as it is.

So its imports are relative, and it imports jaxtyping only for a type checker.
"""

import os

# onnxruntime reads this as it is imported. Otherwise it makes a device id, and uploads events.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
