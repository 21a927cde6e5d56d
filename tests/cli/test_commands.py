import csv
import decimal
import io
import json
import re
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from metaprompter_jax import FewShotClassifier
from metaprompter_jax.cli.main import COMMANDS, main
from metaprompter_jax.tables.formats import File
from tests import tiny
from tests.test_docs import snippets

TOPICS = ("sport", "animal", "fruit")
TEXTS, LABELS = tiny.corpus(4, TOPICS)


def as_flags(arguments):
    return [f"--{name}={value}" for name, value in arguments.items()]


@pytest.fixture(scope="module")
def classifier(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    train = tiny.write_csv(folder / "train.csv", TEXTS, LABELS, header="Note,Kind")
    flags = [f"--train={train}", f"--output={folder / 'saved'}", *as_flags(models)]
    assert main(["fit", *flags, "--text_column=note", "--label_column=kind"]) == 0
    return folder / "saved"


def rows(output):
    return list(csv.reader(io.StringIO(output)))


def test_predict_keeps_rows_and_columns_and_remembers_the_text_column(run, classifier, tmp_path):
    path = tmp_path / "in.csv"
    path.write_text(f"id,text,Note,prediction\n=1+1,x,{TEXTS[0]},a\n007,y,,b\n3,z,{TEXTS[4]},c\n")
    out, err = run("predict", "--classifier", classifier, "--input", path)
    assert [row[:-1] for row in rows(out)] == [
        ["id", "text", "Note", "input_prediction", "prediction"],
        ["'=1+1", "x", TEXTS[0], "a", "sport"],
        ["007", "y", "", "b", ""],
        ["3", "z", TEXTS[4], "c", "animal"],
    ]
    assert err == "notice: Rows with an empty text, which get no prediction: 1.\n"


OUR_TYPES = {"prediction": pa.string(), "confidence": pa.float64()}


@pytest.mark.parametrize("is_piped", [False, True])
def test_parquet_keeps_its_types(run, classifier, tmp_path, monkeypatch, is_piped):
    given = {
        "note": pa.array([TEXTS[0], ""], pa.large_string()),
        "price": pa.array([decimal.Decimal("1.10"), None], pa.decimal128(18, 2)),
        "nothing": pa.array([None, None], pa.int8()),
        "id": pa.array([2**64 - 1, 1], pa.uint64()),
        "at": pa.array([1, 10**9], pa.timestamp("ns")),
        "kind": pa.array(["a", "a"]).dictionary_encode(),
        "seen": pa.array([[("a", "b")], []], pa.map_(pa.string(), pa.string())),
    }
    pq.write_table(pa.table(given), path := tmp_path / "in.parquet")
    flags = [f"--input={'-' if is_piped else path}", "--format=parquet", "--min_confidence=1"]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    said = run("predict", "--classifier", classifier, *flags, f"--output={tmp_path}/out.parquet")
    output = pq.read_table(tmp_path / "out.parquet")
    assert output.select([*given]).equals(pq.read_table(path)) and "empty text" in said.err
    assert {name: output[name].type for name in OUR_TYPES} == OUR_TYPES
    assert output["confidence"].is_valid().to_pylist() == [True, False]


def test_our_columns_have_fixed_types_whatever_the_input(run, classifier, tmp_path):
    (tmp_path / "in.txt").write_text("\n")
    flags = [f"--input={tmp_path}/in.txt", f"--output={tmp_path}/out.parquet"]
    run("predict", "--classifier", classifier, *flags)
    assert pq.read_schema(tmp_path / "out.parquet") == pa.schema({"text": pa.string()} | OUR_TYPES)


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_a_file_is_read_through_once(run, classifier, tmp_path, monkeypatch, command):
    lines, ends = File.lines, []

    def counted(file, *arguments, **options):
        yield from lines(file, *arguments, **options)
        ends.append(file)

    monkeypatch.setattr(File, "lines", counted)
    path = tiny.write_csv(tmp_path / "a.csv", TEXTS * 5, LABELS * 5)
    run(command, "--classifier", classifier, "--input", path)
    assert len(ends) == 1


def test_rows_that_wait_on_disk_come_out_as_those_in_memory(run, classifier, tmp_path, monkeypatch):
    path = tiny.write_csv(tmp_path / "a.csv", TEXTS, LABELS)
    flags = ["--classifier", classifier, "--input", path]
    in_memory = run("predict", *flags).out
    monkeypatch.setattr("metaprompter_jax.cli.inputs._SPOOL_BYTES", 100)
    assert run("predict", *flags).out == in_memory
    assert [row[0] for row in rows(in_memory)[1:]] == TEXTS


def test_the_flags_that_settle_a_file_and_one_for_excel(run, classifier, tmp_path):
    (tmp_path / "in.dat").write_text(f'"é~{TEXTS[0]}\n')
    form = ["--format=csv", "--separator=~", "--quoting=none", "--noheader", "--text_column=2"]
    files = [f"--input={tmp_path}/in.dat", f"--output={tmp_path}/out.csv", "--bom"]
    assert run("predict", "--classifier", classifier, *form, *files) == ("", "")
    written = [row[:3] for row in rows((tmp_path / "out.csv").read_text("utf-8"))]
    assert written == [["\ufeff1", "2", "prediction"], ['"é', TEXTS[0], "sport"]]


def test_predict_imports_nothing_that_only_a_fit_or_a_first_load_needs(classifier):
    code = (
        "import sys; from metaprompter_jax.storage import derived; derived.SETTLING_SECONDS = 0; "
        "from metaprompter_jax.cli.main import main; "
        f"assert main(['predict', '--classifier', {str(classifier)!r}]) == 0; "
        "print(*sys.modules, file=sys.stderr)"
    )
    for _ in range(2):
        done = subprocess.run(
            [sys.executable, "-c", code], input=TEXTS[0], capture_output=True, text=True, check=True
        )
    slow = {"transformers", "sklearn", "pandas", "orbax", "matplotlib", "scipy.optimize"}
    assert not slow & set(done.stderr.split())


def test_a_new_process_reads_standard_input_and_agrees(classifier):
    command = [sys.executable, "-m", "metaprompter_jax", "predict", f"--classifier={classifier}"]
    done = subprocess.run(command, input="\n".join(TEXTS), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    expected = FewShotClassifier.load(classifier).predict_proba(TEXTS).max(axis=1)
    np.testing.assert_allclose(
        [float(row[2]) for row in rows(done.stdout)[1:]], expected, atol=1e-5
    )


def test_cuts_across_batches_make_one_notice(run, classifier, tmp_path, monkeypatch):
    monkeypatch.setattr("metaprompter_jax.estimators.predictions._ROWS_AT_ONCE", 1)
    (tmp_path / "in.txt").write_text(("cat " * 999 + "\n") * 3)
    flags = [f"--input={tmp_path / 'in.txt'}", f"--output={tmp_path / 'out.jsonl'}"]
    output = run("predict", "--classifier", classifier, "--min_confidence=1", *flags)
    assert output == ("", "notice: 3 texts were cut to 496 tokens.\n")
    lines = (tmp_path / "out.jsonl").read_text().splitlines()
    assert [json.loads(line)["prediction"] for line in lines] == [None] * 3


def test_evaluate_counts_an_unseen_label_as_wrong(run, classifier, tmp_path):
    texts, labels = [TEXTS[0], TEXTS[1], TEXTS[4], TEXTS[5]], ["Sport", "Sport", "animal", "[red]x"]
    flags = [
        "--classifier",
        classifier,
        "--input",
        tiny.write_csv(tmp_path / "a.csv", texts, labels),
    ]
    out, err = run("evaluate", *flags, "--json")
    report = json.loads(out)
    # F1 is 1 for sport, 2/3 for animal and 0 for the unseen label.
    assert (report["accuracy"], report["macro_f1"]) == (0.75, pytest.approx(5 / 9))
    assert "'[red]x'" in err
    assert "[red]x" in run("evaluate", *flags).out
    (tmp_path / "a.csv").write_text("id,text\n1,cat\n2,dog\n")
    assert "No value in the column 'id'" in run("evaluate", *flags, code=1).err


def test_labels_match_across_the_ways_that_programs_write_them(run, models, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name, labels in (("a", ["1", "+ve", "2.0"]), ("b", ["1.0", "'+ve", "2"])):
        tiny.write_csv(tmp_path / f"{name}.csv", TEXTS, np.repeat(labels, 4))
    out, err = run("fit", "--train=~/b.csv", "--train=~/a.csv", "--output=~/c", *as_flags(models))
    assert re.search(r"\+ve +4", out) and "--train is given 2 times" in err
    report = json.loads(run("evaluate", "--classifier=~/c", "--input=~/b.csv", "--json").out)
    assert (report["unseen_labels"], report["accuracy"]) == ([], 1)


def test_a_preset_without_a_pool_does_not_claim_one(run, model, tmp_path):
    data = tiny.write_csv(tmp_path / "all.csv", *tiny.corpus())
    plan = {"preset": "ds", "steps": 1, "validate_every": 0, "ways": 2, "shots": 2, "queries": 2}
    flags = as_flags(plan | {"model": model, "train": data, "output": tmp_path / "out"})
    assert run("meta-train", *flags).out.startswith("Saved the weights of step 1 of 1")


@pytest.mark.slow
def test_meta_train_then_meta_test_then_fit(run, small, tmp_path):
    data = tiny.write_csv(tmp_path / "all.csv", *tiny.corpus())
    (tmp_path / "flags").write_text("".join(f"--{name}={value}\n" for name, value in small.items()))
    shared, pool = f"--flagfile={tmp_path / 'flags'}", tmp_path / "pool"
    steps = ["--preset=paper", "--steps=2", "--valid_tasks=2"]
    assert (
        "validation accuracy"
        in run("meta-train", shared, *steps, "--train", data, "--output", pool).out
    )
    report = json.loads(
        run("meta-test", shared, "--pool", pool, "--input", data, "--tasks=3", "--json").out
    )
    assert len(report["task_accuracies"]) == 3 and 0 <= report["accuracy"] <= 1
    assert (report["settings"]["inner_steps"], report["settings"]["pool"]["step"]) == (2, 2)
    train = tiny.write_csv(tmp_path / "new.csv", TEXTS, LABELS)
    assert (
        "metaprompter on 12"
        in run(
            "fit",
            "--method=metaprompter",
            "--pool",
            pool,
            "--train",
            train,
            "--output",
            tmp_path / "c",
        ).out
    )


def test_zero_shot_then_examples_then_a_new_class(run, models, tmp_path):
    folder = tmp_path / "saved"
    out = run(
        "fit",
        '--labels=sport, animal,"a, b"',
        "--output",
        folder,
        "--include_models",
        *as_flags(models),
    ).out
    assert "cannot be estimated" in out
    assert FewShotClassifier.load(folder).classes_.tolist() == ["a, b", "animal", "sport"]
    for topics in (("sport", "animal"), ("metal",)):
        texts, labels = tiny.corpus(4, topics)
        train = tiny.write_csv(tmp_path / "more.csv", texts, [label.upper() for label in labels])
        out, err = run(
            "fit", "--classifier", folder, "--train", train, "--output", folder, "--json"
        )
    assert json.loads(out)["checked"] == 12 and "New classes: 'METAL'." in err
    folder = folder.rename(tmp_path / "moved")
    assert FewShotClassifier.load(folder).predict(texts).tolist() == ["METAL"] * 4
    flags = ["--classifier", folder, "--train", train, "--output", folder, "--max_length=3"]
    assert "--max_length cannot change" in run("fit", *flags, code=1).err


def test_explain_and_the_confusion_matrix(run, classifier, tmp_path):
    flags = [
        "--classifier",
        classifier,
        "--input",
        tiny.write_csv(tmp_path / "a.csv", TEXTS, LABELS),
    ]
    header, first, *_ = rows(run("predict", *flags, "--explain").out)
    assert header[-2:] == ["nearest", "words"] and first[-2].startswith(f"sport: {TEXTS[0]} | ")
    run("evaluate", *flags, "--plot", tmp_path / "confusion.png")
    assert (tmp_path / "confusion.png").read_bytes().startswith(b"\x89PNG")
    assert "--plot must be" in run("evaluate", *flags, "--plot=a.doc", code=1).err


@pytest.mark.real_models
@pytest.mark.slow
def test_the_readmes_first_screen(run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    [examples], [program] = snippets("README.md", "csv"), snippets("README.md")
    (tmp_path / "examples.csv").write_text(examples)
    (tmp_path / "held_out.csv").write_text("text,label\nWhere is my order?,delivery\n")
    (tmp_path / "new.csv").write_text("text\nWhere is my order?\nRefund my last payment\n")
    for line in snippets("README.md", "sh")[2].splitlines():
        run(*line.split()[1:])
    predicted = rows((tmp_path / "predictions.csv").read_text())
    assert [row[1] for row in predicted] == ["prediction", "delivery", "billing"]
    exec(program, {})
    assert capsys.readouterr().out == "['delivery']\n"


@pytest.mark.real_models
def test_the_demo_gets_most_right_with_real_weights(run):
    right, total = map(int, re.search(r"(\d+) of (\d+) are right", run("demo").out).groups())
    assert right >= 0.75 * total


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train"], "Unknown command 'train'"),
        (["fit", "--trian=a.csv"], "trian"),
        (["fit", "--output=x"], "--train is required"),
        (["fit", "--train=absent.csv", "--output=x"], "--train: absent.csv does not exist"),
        (["predict", "stray"], "Unexpected argument 'stray'"),
        (["predict", "--classifier=.", "--output=out.pdf"], "must end in"),
        (["meta-test", "--tasks=many"], "--tasks=many"),
        (["meta-test", "--dataset=imdb"], "Unknown dataset 'imdb'"),
        (["meta-test", "--label_words={oops"], "--label_words"),
        (["meta-test", "--flagfile=absent"], "absent"),
        (["evaluate", f"--classifier={__file__}", f"--input={__file__}"], "Give the folder"),
        (["meta-test"], "either dataset"),
    ],
)
def test_a_mistake_gets_one_line(run, arguments, message):
    out, err = run(*arguments, code=1)
    assert out == "" and err.startswith("error: ") and err.count("\n") == 1 and message in err


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_only_the_commands_own_flags(run, command):
    out = run(command, "--help").out
    assert "--model" in out and ("--ways" in out) == command.startswith("meta-")


def test_fit_has_a_flag_for_each_argument_of_the_classifier(run):
    flags = set(re.findall(r"^  --(?:\[no\])?(\w+)", run("fit", "--help").out, re.MULTILINE))
    assert flags >= FewShotClassifier().get_params().keys() >= {"method", "clean", "candidates"}


def test_help_and_mistyped_flags_load_nothing_heavy():
    code = (
        "import sys; from metaprompter_jax.cli.main import main;"
        "main(['meta-train', '--help']); main(['fit', '--oops']);"
        "assert not {'jax', 'transformers', 'sklearn', 'tensorflow_datasets'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0
