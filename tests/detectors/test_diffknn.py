import pytest
import torch
from diffusers import DDPMScheduler, UNet2DModel
from torch import nn

from openood_diffnb.benchmark.metrics import auroc
from openood_diffnb.classifiers.network import TorchClassifier
from openood_diffnb.data.images import ImageSet
from openood_diffnb.data.normalization import KNOWN
from openood_diffnb.detectors.base import Context
from openood_diffnb.detectors.diffknn.probe import class_evidence, ordinary_views
from openood_diffnb.detectors.registry import Setup
from openood_diffnb.detectors.scoring import fit


def test_diffknn_separates_photos_from_digits(build, benchmark, unconditional):
    detector = build("diffknn", denoiser=unconditional)
    confs = [detector(benchmark.test_sets[name].read())[1].numpy() for name in ("digits", "photos")]
    assert auroc(*confs) > 99
    assert detector.state["steady"][:2].tolist() == [True, False]  # a digit has no mirror image


def test_a_view_that_the_data_contains_counts_as_ordinary():
    belief = torch.tensor([[0.5, 0.0, 0.5, 0.0], [0.0, 0.98, 0.0, 0.02]])  # 2 views × 2 classes
    ordinary = ordinary_views(belief.log(), torch.tensor([0, 1]), 2)
    assert ordinary.tolist() == [[True, True], [True, False]]
    torch.testing.assert_close(
        class_evidence(belief.log(), ordinary).exp().diag(), torch.tensor([1, 0.98])
    )


@pytest.mark.parametrize(
    "layout",
    [
        {
            "in_channels": 1,
            "out_channels": 2,
            "time_embedding_type": "learned",
            "num_train_timesteps": 1000,
        },
        {"num_class_embeds": 3, "resnet_time_scale_shift": "scale_shift"},
    ],
)
def test_diffknn_takes_any_unet_and_100_classes(layout, random_pixels, tmp_path):
    blocks = {"down_block_types": ["AttnDownBlock2D"], "up_block_types": ["AttnUpBlock2D"]}
    unet = UNet2DModel(8, block_out_channels=[8], norm_num_groups=4, **blocks, **layout)
    unet.save_pretrained(tmp_path), DDPMScheduler().save_pretrained(tmp_path)
    net = nn.Sequential(nn.Flatten(), nn.Linear(192, 16), nn.ReLU(), nn.Linear(16, 100))
    setup = Setup.named("diffknn").assigned({"denoiser": str(tmp_path), "views": "rotation"})
    train = ImageSet.from_pixels(random_pixels(200), torch.arange(200) % 100)
    detector = fit(setup.build(TorchClassifier(net, KNOWN["half"], 8), Context()), train)
    flat = torch.zeros(2, 3, 8, 8, dtype=torch.uint8)
    assert detector(flat)[1].max() < detector(train.read())[1].min()
