import torch

from benchmarks.lab import counting_passes


def test_condrecon_shares_noise_between_classes_and_prunes(build, benchmark):
    detector, pixels = (
        build("condrecon", trials=3, timesteps="random"),
        benchmark.test.read(range(2)),
    )
    errors = detector.errors(pixels, torch.tensor([[0, 1, 2, 3, 4, 5, 1]] * 2))
    torch.testing.assert_close(errors[:, 1], errors[:, 6])
    torch.testing.assert_close(detector(pixels)[1], -errors.amin(1) / errors[:, :6].mean(1))
    pruned = build("condrecon", trials=3, candidates=2)
    with counting_passes(pruned.denoiser) as batches:
        pruned(pixels)
    assert sum(batches) == 2 * 3 * 2


def test_the_binary_score_declares_outlier_data(build, train_tiny, benchmark, tmp_path):
    binary = str(train_tiny(tmp_path, one_class=1, label_dropout=0, steps=2).out)
    detector, pixels = build("condrecon_poster", denoiser=binary), benchmark.test.read(range(4))
    posters = (-detector.errors(pixels, torch.tensor([[0, 1]] * 4)).double()).softmax(1)[:, 0]
    assert torch.equal(detector(pixels)[1].argsort(), posters.argsort())
    assert detector.declarations()["outlier_data"]
