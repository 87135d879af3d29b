"""The researcher's job: the mean and covariance of a residual network's logits under pixel noise.

The network has two blocks of 8 channels, batch norm, max-pooling and in-place ReLUs. It is fitted to
scikit-learn's digits, enlarged to 16x16 with pixels from 0 to 1.
"""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import pushforward as pf
from benchmarks.checkpoints import Record, resume
from benchmarks.harness import one_thread_session, sobol_outputs
from benchmarks.race import peers
from benchmarks.race.track import OURS, Entrant, Race, root_mean_square
from benchmarks.torch_models import (
    Block,
    fit,
    moments_of,
    normed_conv,
    sampled_moments,
    to_onnx,
)
from pushforward.results.distances import moment_distances

Moments = list[tuple[np.ndarray, np.ndarray]]

PIXEL_STDS = (0.01, 0.1, 0.3)

_CHANNELS = 8
_CLASSES = 10


class Digits:
    """The network in the form that each tool takes, and flat images that it was not trained on."""

    def __init__(self, quick: bool) -> None:
        side, held_out = (4, 1) if quick else (16, 4)
        generated = 16 * np.random.default_rng(0).random((80, 64)), np.arange(80) % _CLASSES
        pixels, labels = map(torch.tensor, generated if quick else load_digits(return_X_y=True))
        images = nn.functional.interpolate(
            pixels.float().view(-1, 1, 8, 8) / 16, side, mode="bilinear"
        ).flatten(1)
        torch.manual_seed(0)
        self.module = _network(side)
        fit(self.module, images[held_out:], labels[held_out:], 2 if quick else 150)
        self.images = images[:held_out].double().numpy()
        self.session = one_thread_session(to_onnx(self.module, images[:1]))
        self.model, self.net = (
            peers.onnx_model(self.session, 32),
            pf.load(self.module, input_shape=(side**2,)),
        )


def _network(side: int) -> nn.Sequential:
    relu = nn.ReLU(inplace=True)
    return nn.Sequential(
        nn.Unflatten(1, (1, side, side)),
        normed_conv(1, _CHANNELS, 3, padding=1),
        relu,
        Block(_CHANNELS, _CHANNELS, relu),
        nn.MaxPool2d(2),
        Block(_CHANNELS, _CHANNELS, relu),
        nn.Flatten(),
        nn.Linear(_CHANNELS * (side // 2) ** 2, _CLASSES),
    )


def around_images(job: Digits, noise: np.ndarray) -> Moments:
    return [moments_of(job.model(image + noise)) for image in job.images]


def by_pushforward(method: str, job: Digits, std: float, tol: float, seed: int) -> Moments:
    found = (pf.propagate(job.net, pf.Normal(image, std=std), method, tol, seed) for image in job.images)
    return [(y.mean(), y.cov()) for y in found]


def by_ptpe(job: Digits, std: float, _effort: None, _seed: int) -> Moments:
    images = torch.tensor(job.images, dtype=torch.float32)
    means, covs = pf.propagate_moments(job.net, images, torch.full_like(images, std**2), "ptpe")
    return list(zip(means.double().numpy(), covs.double().numpy(), strict=True))


def by_sobol_loop(job: Digits, std: float, points: int, seed: int) -> Moments:
    stds, images = np.full(job.images.shape[1], std), enumerate(job.images, start=seed * len(job.images))
    return [moments_of(sobol_outputs(job.session, image, stds, points, k)) for k, image in images]


def by_shared_points(job: Digits, std: float, points: int, seed: int) -> Moments:
    return around_images(job, std * peers.sobol_normals(job.images.shape[1], points, seed))


def by_openturns(job: Digits, std: float, points: int, seed: int) -> Moments:
    """One design serves all the images."""
    ot = peers.openturns(seed)
    law = ot.JointDistribution([ot.Normal(0, std)] * job.images.shape[1])
    return around_images(job, peers.openturns_sobol(ot, law, points))


def by_punpy(job: Digits, std: float, points: int, seed: int) -> Moments:
    return [moments_of(y) for y in peers.punpy_outputs(job.model, job.images, np.array(std), points, seed)]


def by_distprop(job: Digits, std: float, _effort: None, _seed: int) -> Moments:
    return list(peers.distprop_moments(job.module, job.images, std, _CLASSES))


def reference(job: Digits, std: float, points: int) -> Record:
    means, covs, noises = zip(
        *(sampled_moments(job.session, x, std, points) for x in job.images), strict=True
    )
    return {"means": means, "covs": covs, "noise": root_mean_square([noise[-1] for noise in noises])}


def distances(truth: Record, answers: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    pairs = zip(answers, truth["means"], truth["covs"], strict=True)
    return np.array([moment_distances(*found, mean, cov).wasserstein for found, mean, cov in pairs])


def race(job: Digits, std: float, folder: Path, points: int) -> Race:
    truth = resume(folder, f"logits{std}-reference", points, partial(reference, job, std, points))
    sizes, tols = (256, 1024, 4096), (0.2, 0.1, 0.05)
    entrants = [
        Entrant(OURS, partial(by_pushforward, "auto", job, std), (*tols, 0.03, 0.02, 0.012)),
        Entrant(f"{OURS}, control variates", partial(by_pushforward, "control_variates", job, std), tols),
        Entrant(f"{OURS}, PTPE", partial(by_ptpe, job, std)),
        Entrant("Sobol loop", partial(by_sobol_loop, job, std), sizes),
        Entrant("Sobol loop, shared points", partial(by_shared_points, job, std), sizes),
        Entrant("OpenTURNS", partial(by_openturns, job, std), sizes, "openturns"),
        Entrant("punpy", partial(by_punpy, job, std), sizes, "punpy"),
        Entrant("distprop", partial(by_distprop, job, std), package="distprop"),
    ]
    return Race(
        f"Logits, pixel std {std}", "Relative W2", entrants, partial(distances, truth), float(truth["noise"])
    )


def races(folder: Path, quick: bool) -> list[Race]:
    job, points = Digits(quick), 2 ** (12 if quick else 15)
    return [race(job, std, folder, points) for std in (PIXEL_STDS[:1] if quick else PIXEL_STDS)]
