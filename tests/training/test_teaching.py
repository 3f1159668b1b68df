import math
import shutil
from itertools import permutations

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from openood_diffnb import DiffNBError, load_denoiser
from openood_diffnb.core.execution import Execution
from openood_diffnb.core.files import read_json, write_json
from openood_diffnb.denoisers.winograd import WinogradConv2d
from openood_diffnb.students.base import Reading
from openood_diffnb.students.loading import read_observer
from openood_diffnb.training.lessons import Imitation, Lesson
from openood_diffnb.training.muon import Muon
from openood_diffnb.training.recipe import load_observer_recipe
from openood_diffnb.training.teaching import build_observer
from openood_diffnb.training.turning import ZOOMED_SIDES, TurnedExamples

VARIATIONS = ("shift", "zoomed", "recoloured", "jitter", "erased", "mixed")
PLAIN = {"teacher": "none", "flip": False} | dict.fromkeys(VARIATIONS, 0)


def examples(images, **settings):
    recipe = load_observer_recipe("student", [], PLAIN | {"batch_size": len(images)} | settings)
    return TurnedExamples(images, recipe, build_observer(recipe, 6, 8))


def test_a_target_names_the_class_and_the_turn_and_half_are_upright(benchmark):
    images = benchmark.train.spread(600)
    known = {x.numpy().tobytes(): y for x, y in zip(images.read(), images.labels, strict=True)}
    batch = examples(images).batch(0)
    turns, classes = np.divmod(batch.targets.argmax(1).numpy(), 6)
    pixels = ((batch.pixels + 1) * 127.5).round().byte().numpy()
    upright = [np.rot90(x, -turn, (1, 2)).tobytes() for x, turn in zip(pixels, turns, strict=True)]
    assert [known[x] for x in upright] == classes.tolist()
    assert np.bincount(turns) / len(turns) == pytest.approx([1 / 2, *[1 / 6] * 3], abs=0.06)


def test_a_mixed_target_follows_the_share_of_each_image(benchmark):
    images = benchmark.train.spread(200)
    flat = type(images).from_pixels(
        (torch.tensor(images.labels).byte() * 51).view(-1, 1, 1, 1).expand(-1, 3, 8, 8),
        images.labels,
    )
    batch = examples(flat, mixed=1).batch(0)
    shares = batch.targets.view(-1, 4, 6).sum(1)
    assert (shares.amax(1) < 0.9).float().mean() > 0.4
    torch.testing.assert_close(shares @ torch.linspace(-1, 1, 6), batch.pixels.mean((1, 2, 3)))


def test_a_recoloured_example_has_the_same_channels_in_any_order(benchmark):
    colour = torch.tensor([0, 51, 255], dtype=torch.uint8).view(1, 3, 1, 1)
    flat = type(benchmark.train).from_pixels(colour.expand(200, 3, 8, 8), [0] * 200)
    found = (examples(flat, recoloured=1).batch(0).pixels[..., 0, 0] + 1) * 127.5
    assert {*map(tuple, found.round().tolist())} == {*permutations((0, 51, 255))}


def test_a_zoom_scales_a_ramps_slope_by_the_side_of_its_window(benchmark):
    ramp = (torch.arange(8, dtype=torch.uint8) * 30).expand(300, 3, 8, 8)
    batch = examples(type(benchmark.train).from_pixels(ramp, [0] * 300), zoomed=1).batch(0)
    rows = batch.pixels[batch.targets.argmax(1) == 0, 0, 0] * 127.5
    sides = (rows[:, 5] - rows[:, 2]) / 90
    assert (sides.min().item(), sides.max().item()) == pytest.approx(ZOOMED_SIDES, abs=0.1)


def test_a_lesson_is_the_teachers_reading_of_the_very_example(teacher, benchmark):
    network = read_observer(teacher).eval().requires_grad_(False)
    batch = examples(benchmark.train.spread(60), mixed=1, zoomed=1).batch(0)
    lesson, expected = Lesson.given_by(network, batch), network(batch.pixels)
    torch.testing.assert_close(lesson.hidden, expected.hidden, atol=1e-3, rtol=0)
    torch.testing.assert_close(lesson.logits, expected.logits, atol=1e-3, rtol=0)


def test_the_imitation_loss_has_its_closed_form():
    settings = {"temperature": 2, "label_weight": 3, "hidden_weight": 5}
    recipe = load_observer_recipe("student", [], PLAIN | settings)
    row = torch.tensor([[1.0, 0]])
    # The teacher's odds are 9 to 1, and so 3 to 1 when softened. The student's are even.
    lesson = Lesson(row, targets=row, hidden=row, logits=row * math.log(9))
    found = Reading([], row, hidden=row.flip(1), logits=0 * row)
    divergence = 0.75 * math.log(1.5) + 0.25 * math.log(0.5)
    errors = Imitation(build_observer(recipe, 6, 8), recipe).errors(found, lesson)
    assert errors.item() == pytest.approx(3 * math.log(2) + 4 * divergence + 5)


def test_a_prepared_student_reads_as_the_plain_one_does():
    plain, fast = (read_observer("cifar10-student").eval() for _ in range(2))
    fast.prepare(Execution(torch.device("cpu"), "fp32", False))
    assert any(isinstance(layer, WinogradConv2d) for layer in fast.modules())
    x = torch.rand(8, 3, 32, 32, generator=torch.Generator().manual_seed(0)) * 2 - 1
    torch.testing.assert_close(fast(x).logits, plain(x).logits, atol=1e-3, rtol=0)


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("shape", [(16, 8, 3, 3), (32, 2, 3, 3)])
def test_muon_moves_a_kernel_as_pytorchs_moves_its_matrix(shape, bfloat16):
    torch.manual_seed(0)
    start = torch.randn(shape)
    kernel, matrix = start.clone(memory_format=torch.channels_last), start.flatten(1).clone()
    ours = Muon([kernel], 0.1, 0.2, bfloat16)
    theirs = torch.optim.Muon([matrix], 0.1, 0.2, 0.9, adjust_lr_fn="match_rms_adamw")
    for gradient in torch.randn(3, *shape):
        kernel.grad, matrix.grad = gradient.clone(), gradient.flatten(1)
        ours.step(), theirs.step()
    torch.testing.assert_close(kernel.flatten(1), matrix, atol=0.01, rtol=0)


def test_a_student_learns_the_classes_and_its_teachers_hidden_layer(teacher, student, benchmark):
    networks = [read_observer(source).eval() for source in (teacher, student)]
    taught, learned = (network(network.encode(benchmark.test.read())) for network in networks)
    right = learned.logits.view(-1, 4, 6).logsumexp(1).argmax(1) == torch.tensor(
        benchmark.test.labels
    )
    assert right.float().mean() > 0.6
    own, other = (F.cosine_similarity(learned.hidden, taught.hidden.roll(k, 0)) for k in (0, 20))
    assert own.mean() > max(0.85, other.mean() + 0.1)
    assert networks[1].card.training["parent"]["recipe"]["steps"] == 300


def test_a_continued_student_starts_where_its_parent_ended_and_keeps_its_origin(
    teach, student, benchmark, tmp_path
):
    def continued(parent, name):
        recipe = load_observer_recipe("student", [], {"pretrained": str(parent)})
        start, before = build_observer(recipe, 6, 8).eval(), read_observer(str(parent)).eval()
        x = start.encode(benchmark.test.read())
        assert start(x).logits.equal(before(x).logits)
        return teach("student", tmp_path / name, pretrained=str(parent)).out

    grandchild = read_observer(str(continued(continued(student, "child"), "grandchild")))
    assert [recipe["steps"] for recipe in grandchild.card.recipes][:4] == [5, 5, 400, 300]
    assert "taught by a diffusion model" in grandchild.description
    untaught = teach("student", tmp_path / "untaught", teacher="none").out
    assert "no diffusion model" in read_observer(str(continued(untaught, "other"))).description


def test_frozen_levels_keep_the_denoisers_weights(teach, unconditional, tmp_path):
    tuned = read_observer(
        str(teach("teacher", tmp_path, pretrained=unconditional, frozen_levels=1).out)
    )
    before, after = (x.unet.down_blocks for x in (load_denoiser(unconditional), tuned.backbone))
    same = [
        a.resnets[0].conv1.weight.equal(b.resnets[0].conv1.weight)
        for a, b in zip(before, after, strict=True)
    ]
    assert same == [True, False]


@pytest.mark.parametrize("kind", ["teacher", "student"])
def test_resume_is_exact(teach, unconditional, teacher, tmp_path, kind):
    start = {"pretrained": unconditional} if kind == "teacher" else {"teacher": teacher}
    whole = teach(kind, tmp_path / "whole", **start)
    for minutes in (1e-9, 1e-9, 0):
        parts = teach(kind, tmp_path / "parts", minutes=minutes, **start)
    assert read_observer(str(parts.out)).fingerprint == read_observer(str(whole.out)).fingerprint


def test_train_says_what_is_missing_or_mixed_up(diffnb, folders, unconditional, student, tmp_path):
    def refusal(*arguments, out=tmp_path / "new"):
        return diffnb("train", "--images", folders / "train", "--out", out, *arguments, status=1)

    assert "--set pretrained=" in refusal("--config=teacher")
    assert "--set teacher=" in refusal("--config=student")
    assert "not a teacher" in refusal("--config=student", f"--set=teacher={student}")
    assert "student.json" in refusal("--config=student", f"--set=teacher={unconditional}")
    assert "not a student of" in refusal("--config=student", "--set=pretrained=cifar100-student")
    both = f"--set=pretrained={student}", f"--set=teacher={student}"
    assert "not both" in refusal("--config=student", *both)
    assert "batch norms" in refusal("--config=student", "--set=teacher=none", "--batch-size=1")
    assert "different things" in refusal("--config=student", "--config=guide")
    copy = shutil.copytree(student, tmp_path / "student")
    assert "--config student continues it" in refusal(out=copy)
    assert "holds a student" in refusal(
        "--config=teacher", f"--set=pretrained={unconditional}", out=copy
    )


def test_a_student_whose_card_does_not_fit_its_weights_is_refused(student, tmp_path):
    card = shutil.copytree(student, tmp_path / "student") / "student.json"
    manifest = read_json(card)
    manifest["layout"]["widths"][0] = 16
    write_json(card, manifest)
    with pytest.raises(DiffNBError, match="does not match the layout"):
        read_observer(str(card.parent))
