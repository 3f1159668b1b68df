import numpy as np
import pytest
import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torch.nn import functional as F
from torchvision import transforms as T
from torchvision.transforms import v2

from openood_diffnb import DiffNBError
from openood_diffnb.data.pixels import pool_grid
from openood_diffnb.data.preprocessing import Pipeline

END = [T.ToTensor(), T.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.25))]
PHOTO = Image.fromarray(load_sample_images().images[0])
TRANSFORMS = {
    "resize and crop": T.Compose([T.Resize(256), T.CenterCrop(224), *END]),
    "stretch": T.Compose([T.Resize((96, 96), T.InterpolationMode.BICUBIC), *END]),
    "stretch and crop": T.Compose([T.Resize((80, 80)), T.CenterCrop(64), *END]),
    "oblong": T.Compose([T.Resize((48, 100), T.InterpolationMode.LANCZOS), *END]),
    "oblong crop": T.Compose([T.Resize(70), T.CenterCrop((40, 64)), *END]),
    "tiny": T.Compose([T.Resize(9), T.CenterCrop(8), *END]),
    "tensors": v2.Compose(
        [v2.ToImage(), v2.Resize(73), v2.CenterCrop(64), v2.ToDtype(torch.float32, scale=True)]
    ),
    "timm": timm.data.create_transform(160, crop_pct=0.95, interpolation="bicubic"),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_measured_pipeline_gives_the_same_input(name):
    pipeline = Pipeline(TRANSFORMS[name])
    crop = pipeline.as_crop()
    mean, std = torch.tensor(list(vars(pipeline.normalization).values()))[..., None, None]
    for box in ((0, 0, 640, 427), (10, 0, 311, 427), (0, 0, 50, 41)):
        image = PHOTO.crop(box)
        ours = (crop(image) / 255 - mean) / std
        np.testing.assert_allclose(ours, TRANSFORMS[name](image), atol=2e-4)


@pytest.mark.parametrize(
    "step", [T.RandomHorizontalFlip(1), T.GaussianBlur(5, 2), lambda x: x[[2, 1, 0]]]
)
def test_a_pipeline_that_does_more_is_refused(step):
    with pytest.raises(DiffNBError, match="more than a resize"):
        Pipeline(T.Compose([T.Resize((32, 32)), T.ToTensor(), step])).as_crop()


@pytest.mark.parametrize(("shape", "grid"), [((8, 8), 3), ((7, 10), 2), ((8, 4), 2)])
def test_pooling_on_a_grid_is_adaptive_pooling(shape, grid):
    maps = torch.randn(2, 3, *shape)
    torch.testing.assert_close(pool_grid(maps, grid), F.adaptive_avg_pool2d(maps, grid))
