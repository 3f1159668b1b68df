"""Any classifier in the form that OpenOOD's postprocessors expect."""

import copy
import importlib
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..classifiers.architectures import architectures
from ..classifiers.base import Classifier
from ..classifiers.network import TorchClassifier
from ..core.errors import DiffNBError
from .methods import needs_of

HEAD_METHODS = ("fc", "feature_size", "get_fc", "get_fc_layer", "forward_threshold")
STAGE_METHODS = ("intermediate_forward", "layer4", "avgpool", "fc")
WANTED = {
    "feature": "the input of the last layer",
    "head": "a last layer that is linear, with one output for each class",
    "levels": "a network's inner maps",
    "stages": "one of OpenOOD's ResNets",
}


class HostNetwork(nn.Module):
    """OpenOOD's forward flags and methods, over what a `TorchClassifier` finds."""

    def __init__(self, classifier: TorchClassifier) -> None:
        super().__init__()
        self.classifier, self.net, self.watched = classifier, classifier.net, classifier.watched
        if classifier.has("feature"):
            self.feature_size = classifier.trial("feature")[0].shape[1]
            if head := _linear_head(classifier):
                self.fc = head

    def forward(
        self, x: Tensor, return_feature: bool = False, return_feature_list: bool = False
    ) -> Any:
        wanted = {"feature"} if return_feature else {"feature1"} if return_feature_list else set()
        found = self.classifier.find(x, wanted)
        if return_feature:
            return found["logits"], found["feature"].flatten(1)
        levels = [value for name, value in found.items() if name[7:].isdigit()]
        maps = [level if level.ndim == 4 else level[..., None, None] for level in levels]
        return (
            (found["logits"], [level.contiguous() for level in maps]) if wanted else found["logits"]
        )

    def forward_threshold(self, x: Tensor, threshold: float) -> Tensor:
        return self.fc(self(x, return_feature=True)[1].clip(max=threshold))

    def get_fc(self) -> tuple[np.ndarray, np.ndarray]:
        return self.fc.weight.detach().cpu().numpy(), self.fc.bias.detach().cpu().numpy()

    def get_fc_layer(self) -> nn.Linear:
        return self.fc


@torch.no_grad()
def _linear_head(classifier: TorchClassifier) -> nn.Linear | None:
    """A copy of the layer that turns the feature into the logits, with a bias."""
    logits, feature = classifier.trial("logits", "feature")
    head = nn.Linear(feature.shape[1], logits.shape[1], device=logits.device)
    for layer in reversed(list(classifier.net.modules())):
        if (
            isinstance(layer, nn.Linear | nn.Conv2d)
            and layer.weight.flatten(1).shape == head.weight.shape
        ):
            head.weight.copy_(layer.weight.flatten(1))
            head.bias.zero_() if layer.bias is None else head.bias.copy_(layer.bias)
            if torch.allclose(head(feature), logits, atol=1e-2 * logits.abs().max().item()):
                return head
    return None


def _in_host_class(net: nn.Module) -> nn.Module:
    """The layers of an architecture that OpenOOD has too, in its class, which has more methods."""
    from torchvision.models import ResNet

    kind = f"{type(net).__module__}:{type(net).__name__}"
    for known in architectures().values():
        if known.openood and (known.build == kind if known.build else type(net) is ResNet):
            twin = getattr(importlib.import_module("openood.networks.utils"), known.openood)(
                num_classes=1
            )
            if twin.state_dict().keys() == net.state_dict().keys():
                for name, layer in net.named_children():
                    setattr(twin, name, layer)
                twin.feature_size = twin.fc.in_features
                return twin
    return net


def _has(net: nn.Module, need: str) -> bool:
    if need in ("head", "stages"):
        methods = HEAD_METHODS if need == "head" else STAGE_METHODS
        return all(hasattr(net, name) for name in methods)
    if isinstance(net, HostNetwork):
        return net.classifier.has("feature" if need == "feature" else "feature2")
    flag = "return_feature" if need == "feature" else "return_feature_list"
    return flag in net.forward.__code__.co_varnames


def host_network(classifier: Classifier, method: str) -> nn.Module:
    """A copy, because some postprocessors change their network."""
    needs = needs_of(method)
    if not isinstance(classifier, TorchClassifier):
        raise DiffNBError(f"OpenOOD's {method} needs a PyTorch module, not a script or a graph")
    if needs.network not in (None, type(classifier.net).__name__):
        raise DiffNBError(
            f"OpenOOD's {method} needs a network that was trained for it, as its {needs.network}; "
            "give that as --classifier file.py:function"
        )
    own = copy.deepcopy(classifier)
    net = _in_host_class(own.net)
    is_hosts = type(net).__module__.startswith("openood.") or "return_feature" in own.flags
    if not is_hosts or not all(_has(net, need) for need in needs.needs):
        net = HostNetwork(own)
    if lacking := [need for need in needs.needs if not _has(net, need)]:
        raise DiffNBError(
            f"OpenOOD's {method} needs {WANTED[lacking[0]]}, which this classifier is without"
        )
    if needs.wrapper:
        net = getattr(importlib.import_module("openood.evaluation_api.evaluator"), needs.wrapper)(
            net
        )
    return net.eval().requires_grad_(False)
