import pytest

from openood_diffnb import DiffNBError
from openood_diffnb.benchmark.datasets import load_benchmark
from openood_diffnb.benchmark.runs import Run
from openood_diffnb.data.normalization import KNOWN


def test_a_data_set_in_openoods_own_spelling(diffnb, eval_arguments, data, tmp_path):
    """Paths that start with ./data, loader settings, and a normalisation in numbers."""
    text = (data / "digits.yml").read_text()
    text = text.replace("data_dir: ", "data_dir: ./data/").replace("_pth: ", "_pth: ./data/")
    numbers = "mean: [0.5, 0.5, 0.5]\n  std: [5e-1, 0.5, 0.5]\n  num_workers: '@{num_workers}'"
    (tmp_path / "own.yaml").write_text(text.replace("normalization_type: half", numbers))
    arguments = ["--postprocessor=msp", "--out", tmp_path]
    diffnb(*eval_arguments, *arguments)
    expected = str(Run(tmp_path / "msp"))
    assert expected in diffnb(
        "eval", "--config", tmp_path / "own.yaml", *eval_arguments[3:], *arguments
    )


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        (
            "image_size: 8",
            "image_size: 8\n  presize: 9",
            "line 5: unknown option `presize` .*`pre_size`",
        ),
        ("farood:", "far_ood:", "`far_ood` .*`farood`"),
        ("ood_dataset:", "ood_datasets:", "`ood_datasets` .*`ood_dataset`"),
        (
            "imglist_pth: lists/test",
            "imglist_path: lists/test",
            "`test.imglist_path` .*`imglist_pth`",
        ),
        ("datasets:\n    - photos", "dataset:\n    - photos", "`dataset` .*`datasets`"),
        ("- photos", "- photo", "no set `photo` .*`photos`"),
    ],
)
def test_a_mistake_names_the_key_and_the_right_one(data, tmp_path, right, wrong, message):
    (tmp_path / "a.yml").write_text((data / "digits.yml").read_text().replace(right, wrong))
    with pytest.raises(DiffNBError, match=message):
        load_benchmark(str(tmp_path / "a.yml"), data)


def test_an_id_that_does_not_exist_is_not_passed_over(data):
    with pytest.raises(DiffNBError, match=r"--id nosuch\.yml"):
        load_benchmark("nosuch.yml", data, [data / "digits.yml"])


def test_the_later_normalisation_wins(data, tmp_path):
    (tmp_path / "numbers.yml").write_text("dataset: {mean: [0, 0, 0], std: [1, 1, 1]}")
    (tmp_path / "named.yml").write_text("dataset: {normalization_type: imagenet}")
    for order, expected in ((["numbers", "named"], "imagenet"), (["named", "numbers"], "none")):
        configs = [data / "digits.yml", *(tmp_path / f"{name}.yml" for name in order)]
        assert load_benchmark(None, data, configs).normalization == KNOWN[expected]


@pytest.mark.parametrize("name", ["007", "1.10", "no"])
def test_a_set_name_stays_text(data, tmp_path, name):
    text = (data / "digits.yml").read_text().replace("- photos", f"- {name}")
    (tmp_path / "a.yml").write_text(text.replace("photos:", f"{name}:"))
    assert list(load_benchmark(str(tmp_path / "a.yml"), data).test_sets)[-1] == name
