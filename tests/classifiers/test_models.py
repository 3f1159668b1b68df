"""Models in the forms that users have, against their own forward pass."""

import zipfile

import onnxruntime
import pytest
import timm
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torchvision import models

from openood_diffnb import DiffNBError
from openood_diffnb.classifiers.exporting import to_onnx
from openood_diffnb.classifiers.lenet import LeNet
from openood_diffnb.classifiers.loading import load_model, load_models
from openood_diffnb.data.cropping import Crop
from openood_diffnb.data.normalization import KNOWN
from openood_diffnb.data.preprocessing import Preprocessing

HALF = Preprocessing(KNOWN["half"], Crop(8, 8))


def small(channels=3, outputs=4, *more):
    torch.manual_seed(0)
    body = nn.Sequential(nn.Conv2d(channels, 5, 3), nn.ReLU(), nn.Flatten(), nn.Linear(180, 7))
    return nn.Sequential(body, nn.Linear(7, outputs), *more).eval()


def saved(path, write):
    write(path)
    return path


X = torch.zeros(2, 3, 8, 8)
FORMS = {
    "compiled": lambda net, _: torch.compile(nn.DataParallel(net), backend="eager"),
    "exported": lambda net, _: torch.export.export(net, (X,)).module(),
    "exported file": lambda net, path: saved(
        path / "a.pt2", lambda p: torch.export.save(torch.export.export(net, (X,)), p)
    ),
    "onnx file": lambda net, path: saved(
        path / "a.onnx", lambda p: p.write_bytes(to_onnx(net, X[:1], False).SerializeToString())
    ),
    "onnx session": lambda net, _: onnxruntime.InferenceSession(
        to_onnx(net, X, output_names=["logits"]).SerializeToString()
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_logits_behind_a_softmax_and_the_feature(
    form, tmp_path, random_pixels
):
    net, pixels = small(3, 4, nn.Softmax(1)), random_pixels(5)
    found = (
        load_model(FORMS[form](net, tmp_path)).classifier(HALF).outputs(pixels, "logits", "feature")
    )
    torch.testing.assert_close(found, [net[:2](pixels / 127.5 - 1), net[0](pixels / 127.5 - 1)])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "form", [lambda net: net, lambda net: torch.export.export(net, (X[:, :1],))]
)
def test_one_channel_and_one_probability(form, random_pixels):
    net, grey = small(1, 1, nn.Sigmoid()), random_pixels(6)[:, :1]
    (logits,) = load_model(form(net)).classifier(HALF).outputs(grey.expand(-1, 3, -1, -1), "logits")
    torch.testing.assert_close(logits.softmax(1)[:, 1:], net(grey / 127.5 - 1))


class Prototypes(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.centres = small()[0], nn.Parameter(torch.randn(5, 7))

    def forward(self, x):
        return {"logits": -(F.normalize(self.body(x))[:, None] - self.centres).square().sum(2)}


@pytest.mark.filterwarnings("ignore")
def test_a_head_that_is_not_linear(random_pixels):
    net, pixels = Prototypes(), random_pixels(3)
    for layer, expected in ((None, net.body), ("body.2", net.body[:3])):
        (feature,) = load_model(net).classifier(HALF, None, layer).outputs(pixels, "feature")
        torch.testing.assert_close(feature, expected(pixels / 127.5 - 1))
    with pytest.raises(DiffNBError, match=r"no layer `bdy` .*`body`"):
        load_model(net).classifier(HALF, None, "bdy")
    with pytest.raises(DiffNBError, match=r"no `feature`.*msp, energy"):
        load_model(torch.export.export(net, (X,))).classifier(HALF).trial("feature")


@pytest.mark.parametrize(
    ("member", "cause"),
    [("data/constants/opaque_obj_0", "never run"), ("constants.pkl", "is TorchScript")],
)
def test_a_file_with_pickled_objects_is_refused(member, cause, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.pt2", "w") as archive:
        archive.writestr(f"a/{member}", b"")
    with pytest.raises(DiffNBError, match=cause):
        load_model(tmp_path / "a.pt2")


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("LeNet", lambda: LeNet(3)),
        ("resnet18", lambda: models.resnet18(num_classes=3)),
        ("resnet50", lambda: models.resnet50(num_classes=3)),
    ],
)
def test_openoods_checkpoint_folders_are_recognised(name, build, tmp_path):
    (folder := tmp_path / "a_base_e90_lr0.1_default/s0").mkdir(parents=True)
    torch.save(state := build().state_dict(), folder / "best.ckpt")
    model = load_models(folder.parent)["s0"]
    assert (model.architecture, model.origin) == (name, "90 epochs")
    torch.testing.assert_close(model.net.state_dict(), state)


@pytest.mark.parametrize(
    ("spec", "build"),
    [
        ("timm:test_resnet", lambda: timm.create_model("test_resnet", num_classes=3)),
        ("torchvision:squeezenet1_1", lambda: models.squeezenet1_1(num_classes=3)),
    ],
)
def test_seeds_of_any_network(spec, build, tmp_path):
    states = {seed: build().state_dict() for seed in ("s0", "s1")}
    for seed, state in states.items():
        (tmp_path / seed).mkdir()
        torch.save({"model": state}, tmp_path / seed / "best.ckpt")
    found = {seed: model.net.state_dict() for seed, model in load_models(spec, tmp_path).items()}
    torch.testing.assert_close(found, states)
    with pytest.raises(DiffNBError, match="--weights"):
        load_models(tmp_path)


def test_a_transformers_model_brings_its_own_preprocessing(tmp_path, random_pixels):
    import transformers

    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4, 8], depths=[1, 1], num_labels=3
    )
    net = transformers.ResNetForImageClassification(config).eval()
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 40}, crop_pct=0.85)
    net.save_pretrained(tmp_path), processor.save_pretrained(tmp_path)
    model, image = (
        load_model(tmp_path),
        Image.fromarray(random_pixels(1, 90)[0, :, :61].permute(1, 2, 0).numpy()),
    )
    pixels = model.preprocessing.crop(image)[None]
    logits, feature = model.classifier(model.preprocessing).outputs(pixels, "logits", "feature")
    torch.testing.assert_close(logits, net(**processor(image, return_tensors="pt")).logits)
    torch.testing.assert_close(net.classifier(feature), logits)
