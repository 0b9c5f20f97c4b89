import math
from pathlib import Path

import pytest

from bench.experiment.schema import load
from bench.experiment.yaml_file import Document
from bench.search.quota import Quota

EXAMPLES = Path(__file__).parents[3] / "examples"
EXAMPLE = (EXAMPLES / "search_then_train.yml").read_text()


def read(tmp_path, content):
    path = tmp_path / "e.yml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    experiment = load(path)
    return experiment.general, experiment.steps


@pytest.mark.parametrize(
    "saved",
    [
        EXAMPLE.encode("utf-8-sig"),
        EXAMPLE.encode("utf-16"),
        EXAMPLE.replace("\n", "\r\n"),
        EXAMPLE.replace("\n", "  \n\n"),
        EXAMPLE.replace("1e-3", "0.001").replace("1e-2", "1.0E-2"),
        EXAMPLE.replace("images: 256", "images: 2.56e2").replace("epochs: 10", "epochs: 010").replace(": 20", ': "20"'),
        EXAMPLE.replace("CATEGORY", "category").replace("SGD", "sgd").replace("AshaHpo", "ASHAHPO"),
        EXAMPLE.replace("    images: 256", "    common: {images: 256}"),
        EXAMPLE.replace("    images: 256", "    images: 256\n    common:"),
        EXAMPLE.replace(": ", ":\N{NO-BREAK SPACE}").replace("\n  ", "\n\N{NO-BREAK SPACE} "),
    ],
    ids=["bom", "utf-16", "crlf", "blank lines", "decimals", "whole numbers", "letter case", "common", "empty", "nbsp"],
)
def test_a_file_means_the_same_however_it_was_saved(tmp_path, saved):
    general, steps = read(tmp_path, saved)
    assert steps["hpo"].search_space.parameters["trainer.optimizer.params.lr"].values == [0.001, 0.01]
    assert (general, steps) == read(tmp_path, EXAMPLE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "    images:",
            "    num_wokers:",
            "line 17, loading.dataset.num_wokers: unknown key. Did you mean num_workers?",
        ),
        ("general:", "genral:", "line 3, genral: unknown key. Did you mean general?"),
        ("  search_space:", "  Search_space:", "Did you mean search_space?"),
        ("key: dataset.batch_size", "key: dataset.batchsize", "dataset.batch_size is not among"),
        ("key: dataset.num_workers", "key: dataset.workers", "Did you mean dataset.num_workers?"),
        ("key: dataset.num_workers", "key: network.backbone.deep", "Choose from network.backbone.depth, network"),
        (
            "dataset.num_workers, type: INT, range: [1, 4]",
            "network.backbone.depth, type: INT, range: [18, 50]",
            "from 0.1 to 4",
        ),
        ("key: dataset.num_workers", "key: trainer.epochs", "can't be searched"),
        ("key: dataset.num_workers", "key: dataset.loader", "dataset.loader is given twice"),
        (
            "hpo, fully_train",
            "hpo, fullytrain",
            "pipeline[2]: there is no section fullytrain. Did you mean fully_train?",
        ),
        ("hpo, fully_train", "hpo, ../up", "can't name a step"),
        ("hpo, fully_train", "hpo, hpo", "each name once"),
        ("backend: pytorch", "backend: mindspore", "mindspore is not supported. The only backend is pytorch"),
        ("type: AshaHpo", "type: Boss", "Did you mean BossHpo? Choose from RandomSearch, AshaHpo, BohbHpo"),
        (
            "type: AshaHpo",
            "type: PBTHpo",
            "line 26, loading.search_algorithm.policy.max_epochs: PBTHpo does not take it",
        ),
        ("type: AshaHpo", "type: CARSAlgorithm", "CARSAlgorithm is not supported. Architecture search is BackboneNas"),
        (
            "AshaHpo\n    objective_keys: throughput",
            "BossHpo\n    objective_keys: [mAP, flops]",
            "ranks by one objective",
        ),
        (
            "RandomSearch\n    objective_keys: mAP\n    policy:\n      num_sample",
            "PBTHpo\n    policy:\n      total_epochs",
            "line 46, hpo.search_algorithm.policy.total_epochs: is 3, and 2 members need 4",
        ),
        ("type: AshaHpo", "type: BackboneNas\n    range: {min_sample: 9, max_sample: 3}", "is above max_sample"),
        ("type: INT,", "type: BINARY_CODE,", "BINARY_CODE is not supported. Architecture search is BackboneNas"),
        ("    host_evaluator:", "    device_evaluator:", "device_evaluator is not supported. Use host_evaluator"),
        ("type: TrainPipeStep", "type: SearchPipeStep", "fully_train: a SearchPipeStep needs search_algorithm"),
        ("type: SearchPipeStep", "type: TrainPipeStep", "belongs in a SearchPipeStep"),
        ("keys: throughput", "keys: [througput]", "Did you mean throughput?"),
        (
            "[8, 16, 32]",
            "[0, 32]",
            "line 30, loading.search_space.hyperparameters[1].range: dataset.batch_size: should",
        ),
        ("[1, 4]", "[4, 1]", "INT takes two whole numbers"),
        ("type: INT,", "type: FLOAT,", "takes no fractions"),
        ("[1e-3, 1e-2]", "[-3, -2]", "not exponents"),
        ("[1e-3, 1e-2]", "[1e-3, .inf]", "takes two numbers"),
        ("range: [SGD]", "range: [Adam]", "is never 'Adam'"),
        ("range: [SGD]", "range: [SGD, AdamW]", "EQUAL takes one value"),
        ("child: dataset.pin_memory", "child: dataset.loader", "form a circle"),
        ("dataset.batch_size: 32", "dataset.batch_size: 64", "is never 64"),
        ("size: 128", "size: yes", "must be a number, not true"),
        ("size: 128", "size: 128\n    size: 64", "line 21: size is already given on line 20"),
        ("size: 128", "size: [128", "line 21"),
        ("    size: 128", "\tsize: 128", "Indent with spaces"),
        ("timeout: 0.5", "timeout: 0", "general.timeout: should be greater than 0, not 0"),
        ("timeout: 0.5", "timeout: 1:30", "general.timeout: should be a valid number, not '1:30'"),
        ("timeout: 0.5", "timeout: 1:30.5", "general.timeout: should be a valid number, not '1:30.5'"),
        ("timeout: 0.5", "timeout: !!int [1]", "line 7: this is not a valid !!int"),
        ("timeout: 0.5", "timeout: !!bool soon", "line 7: this is not a valid !!bool"),
        ("path: tasks", "path: 2024-13-01", "line 6: this is not a valid !!timestamp"),
        ("[loading, hpo, fully_train]", "[]", "pipeline: this list is empty."),
        ("backend: pytorch", "skip_trainer_error: true", "skip_trainer_error is not supported. A search always"),
        (
            "images: 256",
            "val:\n      shuffle: true",
            "line 18, loading.dataset.val.shuffle: Scoring takes every val image",
        ),
        (
            "images: 256",
            "train:\n      shufle: true",
            "line 18, loading.dataset.train.shufle: unknown key. Did you mean",
        ),
        ("flops < 10", "flop < 10", "general.quota: 'flop' is unknown. Did you mean flops?"),
        ("general:", "format: 2\ngeneral:", "Upgrade loaderbench"),
    ],
)
def test_a_mistake_gets_one_line_with_its_place(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=r"^\S*e\.yml, line \d+[^\n]*$") as refusal:
        read(tmp_path, EXAMPLE.replace(old, new, 1))
    assert message in str(refusal.value)


@pytest.mark.parametrize("folder", ["data猫", "实验①", "猫狗/数据", "кот", "a\N{NO-BREAK SPACE}b"])
def test_utf8_is_read_as_utf8(tmp_path, folder):
    (tmp_path / "e.yml").write_text(f"data_path: {folder}\n", encoding="utf-8")
    assert Document(tmp_path / "e.yml").content == {"data_path": folder}


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.yml")), ids=lambda path: path.name)
def test_the_examples_are_valid(example):
    assert list(load(example).steps) == Document(example).content["pipeline"]


def test_yaml_tags_run_nothing(tmp_path):
    with pytest.raises(ValueError, match="line 1: could not determine a constructor"):
        read(tmp_path, f"pipeline: !!python/object/apply:os.mkdir ['{tmp_path}/made']")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "must hold `pipeline`"),
        ("a: &a [*a]", "nested more than"),
        ("a: " + "[" * 600, "nested more than"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)), "20,000 values"),
        ("#" * 300_000, "too large"),
    ],
    ids=["empty", "circular", "deep", "aliases", "large"],
)
def test_a_file_past_the_limits_is_refused(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


def test_a_quota_is_strict_at_a_bound_and_includes_the_ends_of_a_range():
    quota = Quota.parse("FLOPS<1e1 AND params in [100, 1000] and host_latency <= 5 and memory > .5")
    assert quota.broken_by({"flops": 9.99, "params": 1000, "latency": 5, "memory": 1}) is None
    assert quota.broken_by({"flops": 10}) == "flops is 10 billion, outside FLOPS<1e1"
    for figures in ({"params": 99.9}, {"latency": 5.1}, {"memory": 0.5}, {"flops": math.nan}):
        assert quota.broken_by(figures)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("flops < 10 or params < 3", "can't read"),
        ("flops < __import__('os').getpid()", "can't read"),
        ("memory < 4GB", "can't read"),
        ("flops < 1 and flops > 2", "no value of flops"),
        ("params in [9, 1]", "no value of params"),
        ("runtime > 1", "only an upper limit"),
        ("device_latency < 3", "Use latency"),
        ("model_valid", "model_valid is not supported"),
    ],
)
def test_a_quota_outside_the_grammar_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        Quota.parse(text)
