import torch
from torch import Tensor
from torch.nn import functional as F

from openood_diffnb.benchmark.metrics import auroc
from openood_diffnb.denoisers.generation import travel
from openood_diffnb.report.plots import panels, show_image

from ..lab import Lab, experiment

CELL, TIMESTEP, STEPS = 4, 300, 5


@experiment(limit=16)
def main(lab: Lab) -> None:
    """DiffNB, Figure 2: a detector that sees half of the image, and three ways to repair it.

    Nearly white images are in-distribution, and the detector measures the darkness that it sees.
    In the bad case, a picture lies entirely where it does not look.
    """
    denoiser = lab.denoiser
    torch.manual_seed(0)
    pictures = denoiser.encode(lab.benchmark.test.read())
    stripes = torch.arange(pictures.shape[-1], device=pictures.device) // CELL
    seen = (stripes[:, None] + stripes) % 2 == 0
    blank = 1 - 0.05 * torch.rand_like(pictures)
    cases = {"in-distribution": blank, "bad case": torch.where(seen, blank, pictures)}

    def reconstruct(x: Tensor) -> Tensor:
        noisy = denoiser.schedule.add_noise(x, torch.randn_like(x), TIMESTEP)
        return travel(denoiser, noisy, TIMESTEP, 0, STEPS).clamp(-1, 1)

    operators = {
        "nothing": lambda x: x,
        "moving": lambda x: x.roll(CELL, 3),
        "mixing": lambda x: F.avg_pool2d(x, CELL + 1, 1, CELL // 2, count_include_pad=False),
        "reconstruction": reconstruct,
    }
    figure, axes = panels(2, 2 * len(operators), 1.3, 1.6)
    rows: list[list[object]] = [["Operator", *(f"darkness seen, {c}" for c in cases), "AUROC"]]
    for column, (name, operator) in enumerate(operators.items()):
        darkness = []
        for row, (case, x) in enumerate(cases.items()):
            result = operator(x)
            visible = torch.where(seen, result, 1)
            darkness.append((1 - result[..., seen]).mean((1, 2)).cpu().numpy() / 2)
            show_image(axes[row, 2 * column], denoiser.decode(result)[0], f"{case}\n{name}")
            show_image(axes[row, 2 * column + 1], denoiser.decode(visible)[0], "as seen")
        rows.append([name, *(f"{d.mean():.3f}" for d in darkness), auroc(*(-d for d in darkness))])
    figure.set_facecolor("lightsteelblue")
    lab.report(rows, figure, {"pictures": lab.benchmark.test})
