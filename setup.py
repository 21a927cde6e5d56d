import re
from pathlib import Path

from setuptools import find_packages, setup


def read(name: str) -> str:
    return (Path(__file__).parent / name).read_text(encoding="utf-8")


EXPORT = ["onnx>=1.17,<2", "onnxruntime>=1.32,<1.33"]
SERVE = ["fastapi>=0.115,<1", "prometheus-client>=0.20,<1", "uvicorn>=0.30,<1"]

setup(
    name="metaprompter-jax",
    version=re.findall(r'__version__ = "(.+)"', read("metaprompter_jax/version.py"))[0],
    description="Few-shot text classification on frozen BERT and RoBERTa, in JAX.",
    long_description=read("README.md"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=find_packages(include=["metaprompter_jax*"]),
    package_data={
        "metaprompter_jax": [
            "py.typed",
            "__init__.pyi",
            "demo/*",
            "labelling/page/*",
            "export/shipped/*",
            "features/*.txt",
            "auto/*.json",
            "data/classes/*.json",
        ]
    },
    install_requires=[line for line in read("requirements.txt").splitlines() if line[0] != "#"],
    extras_require={
        "export": EXPORT,
        "serve": SERVE,
        "dev": [
            *EXPORT,
            *SERVE,
            "httpx>=0.27",
            "playwright>=1.49",
            "pytest>=8",
            "pytest-xdist>=3.6",
            "hypothesis>=6.100",
            "pandas>=2.2",
            "beartype>=0.22",
            "import-linter>=2.18",
            "ruff>=0.17",
            "mypy>=2",
        ],
        "cuda": ["jax[cuda13]"],
        "tpu": ["jax[tpu]"],
        "gcs": ["gcsfs>=2026.4"],
        "benchmark": ["torch==2.13.0", "setfit>=1.2"],
    },
    entry_points={"console_scripts": ["metaprompter = metaprompter_jax.cli.main:main"]},
)
