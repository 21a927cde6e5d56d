import functools
import gc
import http.server
import os
import threading
from pathlib import Path

import hypothesis
import jax
import pytest

import metaprompter_jax
from metaprompter_jax.models.backbone import load_backbone
from metaprompter_jax.models.hub import HubError
from tests import tiny

# Before any test, or any process that it starts, imports onnxruntime.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# On a tiny model nearly all time goes to the compiler, which is five times as fast unoptimised.
_XLA_FLAGS = ["--xla_backend_optimization_level=0"]
if jax.__version_info__ < (0, 11):  # XLA aborts on a flag that it does not know, and these change.
    _XLA_FLAGS += [
        "--xla_cpu_use_fusion_emitters=false",
        "--xla_cpu_parallel_codegen_split_count=1",
        "--xla_llvm_disable_expensive_passes=true",
    ]
_XLA_FLAGS.append("--xla_gpu_enable_triton_gemm=false")
# On a GPU the tests' processes share its memory. Tests of the other plan ask for it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("METAPROMPTER_PLAN", "cpu")
os.environ.setdefault("XLA_FLAGS", " ".join(_XLA_FLAGS))
# Each operation would carry pytest's deep stack through the compiler.
jax.config.update("jax_traceback_in_locations_limit", 0)
# Tracing makes millions of objects, and a full collection walks every cached program.
gc.set_threshold(100_000)
# The threads of t-SNE spin while another worker has the core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
jax.config.update("jax_numpy_rank_promotion", "raise")
hypothesis.settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A machine with no network, as GPU machines often are, says so with `HF_HUB_OFFLINE=1`."""
    try:
        return (yield)
    except (HubError, OSError) as error:
        is_about_hub = isinstance(error, HubError) or "huggingface.co" in str(error)
        if is_about_hub and os.environ.get("HF_HUB_OFFLINE") == "1":
            pytest.skip("it needs a model that is not cached, and HF_HUB_OFFLINE is set")
        raise


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps out of the user's cache, and lets tests and their processes share what they compile."""
    folder = tmp_path_factory.mktemp("cache")
    os.environ["METAPROMPTER_CACHE"] = str(folder)
    shared = folder.parents[1] if "PYTEST_XDIST_WORKER" in os.environ else folder
    compiled = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(shared / "compiled"))
    jax.config.update("jax_compilation_cache_dir", compiled)
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return tiny.write_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def models(model, tmp_path_factory):
    """The arguments that keep `auto` on tiny models."""
    sentences = tiny.write_sentence_model(tmp_path_factory.mktemp("sentences"))
    return {"model": str(model), "sentence_model": str(sentences)}


@pytest.fixture(scope="session")
def blind(tmp_path_factory):
    """A sentence encoder to which every word is the same."""
    tensors = {name: x for name, x in tiny.weights(2).items() if name.startswith("bert.")}
    tensors["bert.embeddings.word_embeddings.weight"][:] = 0.1
    folder = tiny.write_sentence_model(tmp_path_factory.mktemp("blind"))
    return str(tiny.write_model(folder, tensors))


@pytest.fixture(scope="session")
def entailment_model(tmp_path_factory):
    return str(tiny.write_entailment_model(tmp_path_factory.mktemp("entailment")))


@pytest.fixture(scope="session")
def backbone(model):
    return load_backbone(model)


@pytest.fixture(scope="session")
def small(model):
    """Settings for tasks that the tiny model gets through in no time."""
    return {"model": model, "ways": 3, "shots": 2, "queries": 2, "inner_steps": 2}


@pytest.fixture(scope="session")
def pool_folder(small, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pool")
    metaprompter_jax.meta_train(
        train=tiny.corpus(), output=folder, steps=60, validate_every=0, outer_rate=0.02, **small
    )
    return folder


@pytest.fixture(scope="session")
def hub_tokenizer():
    """Gives the reference tokenizer of a hub model, and ours."""
    import transformers

    from metaprompter_jax.runtime.tokenizer import Tokenizer, TokenizerSettings

    @functools.cache
    def load(name):
        reference = transformers.AutoTokenizer.from_pretrained(name)
        return reference, Tokenizer(TokenizerSettings.of(reference), 512)

    return load


@pytest.fixture(scope="session")
def raw_dir():
    folder = Path(os.environ.get("METAPROMPTER_RAW_DIR", Path(__file__).parents[2] / "shared/data"))
    if not (folder / "hwu64").is_dir():
        pytest.skip("the public datasets are not here; set METAPROMPTER_RAW_DIR")
    return folder


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The address of a loopback server for the files in `tmp_path`. The cache is empty."""
    monkeypatch.setenv("METAPROMPTER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
