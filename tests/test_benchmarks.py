"""Each experiment that needs no host, at toy size, against what its figures must be."""

import csv
import shutil

import pytest
from click.testing import CliRunner
from sklearn.metrics import roc_auc_score

from benchmarks import docs, record
from benchmarks.__main__ import commands
from benchmarks.speed import gpu
from openood_diffnb import load_denoiser
from openood_diffnb.benchmark.runs import Run

TINY_RECIPE = ["--config=small", "--set=widths=8", "--set=grid_images=0", "--set=batch_size=8"]


@pytest.fixture
def experiment(eval_arguments, trained, tmp_path, monkeypatch):
    """Run one, and return the rows that it recorded, by their first cell."""
    monkeypatch.setattr("openood_diffnb.detectors.diffknn.probe.MIN_STEPS", 50)
    monkeypatch.setattr(record, "RESULTS", shutil.copytree(record.RESULTS, tmp_path / "results"))

    def number(cell):
        try:
            return float(cell.split(" (")[0])
        except ValueError:
            return cell

    def run(name, *own):
        shared = [*eval_arguments[1:], "--denoiser", trained, "--limit=12", "--out", tmp_path]
        arguments = [name, *map(str, shared), "--record=toy", *own]
        result = CliRunner().invoke(commands, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        with (record.RESULTS / "toy.csv").open(encoding="utf-8") as file:
            return {row[0]: list(map(number, row[1:])) for row in list(csv.reader(file))[1:]}

    return run


def test_accuracy_is_that_of_the_runs_and_reaches_the_manual(experiment, tmp_path, monkeypatch):
    rows = experiment("accuracy", "--postprocessor=msp", "--postprocessor=knn K=3", "--near-only")
    msp, knn = (Run(tmp_path / "accuracy" / name).mean["AUROC"]["nearood"] for name in rows)
    assert [rows["knn K=3"][i] for i in (1, -1)] == pytest.approx([knn, knn - msp], abs=0.006)
    page = tmp_path / "page.md"
    page.write_text("<!-- results: toy: nearood -->\nstale\n<!-- end -->")
    monkeypatch.setattr(docs, "pages", lambda: [page])
    statuses = [CliRunner().invoke(docs.main, x).exit_code for x in (["--check"], [], ["--check"])]
    assert statuses == [1, 0, 0]
    assert f"| knn K=3 | {knn:.2f} |" in page.read_text()


def test_each_ablation_changes_the_score_by_what_its_row_says(experiment):
    rows = experiment("ablation", "--control=knn", "--train-limit=40", "--set=probe_epochs=1")
    assert "knn" in rows
    assert len({tuple(row) for row in rows.values()}) > len(rows) / 2
    for _, near, change, *_ in rows.values():
        assert change == pytest.approx(near - rows["diffknn"][1], abs=0.016)


def test_the_tradeoff_counts_passes(experiment):
    rows = experiment("tradeoff", "--row=diffnb_paper", "--row=diffnb steps=3 repeats=2 guidance=0")
    (passes, kept, *aurocs), cheap, *_ = rows.values()
    assert (passes, cheap[0]) == (120, 6)
    assert min(kept, *aurocs) > 75


def test_growth_follows_a_falling_loss(experiment):
    rows = experiment("growth", *TINY_RECIPE, "--set=steps=40", "--set=warmup=0", "--snapshots=3")
    losses = [rows[examples][0] for examples in ("80", "160", "320")]
    assert losses == sorted(set(losses), reverse=True)


def test_growth_counts_on_from_the_denoiser_that_it_continues(experiment, trained):
    start = ["--set=steps=2", f"--set=pretrained={trained}", "--snapshots=1"]
    rows = experiment("growth", *TINY_RECIPE, *start)
    assert list(rows) == [str(700 * 32), str(700 * 32 + 2 * 8), "msp"]


@pytest.fixture
def directly(build, benchmark, trained):
    """A detector's AUROC on the experiments' near-OOD images, or on two other sets."""

    def measure(name, sets=None, **options):
        detector = build(name, **{"denoiser": trained, **options})
        sets = sets or [benchmark.test_sets[key] for key in ("digits", "digits6to9")]
        inside, outside = (detector(images.spread(12).read())[1] for images in sets)
        is_id = [1] * len(inside) + [0] * len(outside)
        return pytest.approx(100 * roc_auc_score(is_id, [*inside, *outside]), abs=0.006)

    return measure


def test_the_poster_sets_one_class_against_the_rest(experiment, directly, benchmark, tmp_path):
    rows = experiment("poster", *TINY_RECIPE, "--set=steps=5", "--one-class=2", "--unseen=5")
    test = benchmark.test
    sides = [test.select(i for i, y in enumerate(test.labels) if (y == 2) == x) for x in (1, 0)]
    denoiser = str(tmp_path / "poster-class2-1")
    expected = directly("condrecon_poster", sides, denoiser=denoiser)
    assert rows["conditional (outlier data)"][0] == expected
    assert list(rows)[1:] == ["unconditional", "without classes 5 (outlier data)"]


def test_bfloat16_changes_the_scores_but_hardly_the_auroc(experiment, student, tmp_path):
    experiment("precision", f"--row=diffknn student={student} denoiser=auto", "--train-limit=60")
    rows = record.read_table("toy")[1:]
    assert [row[1:3] for row in rows] == [
        [a, b] for a in ("fp32", "bf16") for b in ("fp32", "bf16")
    ]
    assert [float(row[3]) for row in rows] == pytest.approx([float(rows[0][3])] * 4, abs=3)
    assert len(list((tmp_path / "cache").glob("*/Readings/*.sqlite"))) == 2


def test_false_alarms_average_the_rate(experiment):
    rows = experiment("false-alarms", "--postprocessor=knn", "--limit=19")
    mean = float(rows["digits, 1000 random splits"][2].split()[0])
    assert mean == pytest.approx(10, abs=1)


def test_the_unconditional_neighbourhoods(experiment, directly):
    rows = experiment("neighborhoods", "--set=inversion_steps=2", "--set=steps=2")
    assert rows["random, unit vectors"][0] == directly(
        "diffnb_paper", neighborhood="random", steps=2
    )


def test_figure_2_shows_the_blind_spot_and_its_repair(experiment):
    rows = experiment("figure2")
    assert (rows["nothing"][-1], rows["moving"][-1]) == (50, 100)


def test_figure_3_starts_at_the_image_and_leaves_it(experiment):
    start, _, end = experiment("figure3", "--steps=4", "--frames=3")["asymmetric"]
    assert start < 3 < end


def test_figure_5_has_ood_images_move_further(experiment):
    assert experiment("figure5", "--set=steps=2")["feature"][-1] > 1


def test_figure_6_has_an_error_for_each_size(experiment):
    errors = [error for (error,) in experiment("figure6").values()]
    assert len(set(errors)) == 4
    assert all(5 < error < 128 for error in errors)


def test_figure_7_goes_from_pixels_to_logits(experiment, directly):
    image, *_, logits = experiment("figure7", "--set=steps=2")["L1 of unit vectors"]
    assert [image, logits] == [
        directly("diffnb_paper", steps=2, space=x) for x in ("image", "logits")
    ]


def test_figure_8_changes_one_setting_at_a_time(experiment, directly):
    rows = experiment("figure8", "--set=steps=1")  # the last row of each setting
    for setting in ("guidance", "timestep", "repeats"):
        value, measured = rows[setting]
        assert measured == directly("diffnb_paper", steps=1, **{setting: int(value)})


def test_figure_9_has_higher_orders_invert_better(experiment):
    rows = experiment("figure9", "--timestep=200")
    assert rows["pndm"][0] < rows["ddim"][0] / 2


def test_a_packaged_denoiser_is_its_source_in_half_precision(trained, tmp_path):
    commands(
        ["package", trained, f"--out={tmp_path}"],
        standalone_mode=False,
    )
    packaged, weight = load_denoiser(tmp_path), load_denoiser(trained).unet.conv_in.weight
    assert packaged.unet.conv_in.weight.equal(weight.half().float())


def test_the_gpu_check_notices_a_wrong_score(tmp_path, monkeypatch):
    toy = ["gpu", "--limit=8", "--compared=4", "--width=2", "--recipe=small", "--set=batch_size=2"]
    arguments = [*toy, "--row=diffnb denoiser=cifar10-small", f"--out={tmp_path}"]
    monkeypatch.setattr("openood_diffnb.detectors.with_denoiser.misplaced_labels", lambda *_: {})
    monkeypatch.setitem(gpu.TOLERANCES, "bf16", 0)
    assert "cifar10-small in bf16\n" in (output := CliRunner().invoke(commands, arguments).output)
    assert "| fp32 | 0.00 |" in output
