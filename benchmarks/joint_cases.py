"""Rows whose blanks follow a mixture of normals, and their joint histograms by Sobol points and ONNX Runtime."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

import pushforward as pf
from benchmarks.harness import one_thread_session
from pushforward.laws.parts import UnitNormals

BINS = 25

_CHUNK = 2**13
_PILOT = 2**16


class Case(NamedTuple):
    """One uncertain row of an ONNX `model`. `published` is the L1 of PLT's authors for it, or for its table."""

    group: str
    name: str
    model: bytes
    law: pf.Law
    published: float


def authors_cases(folder: Path) -> Iterator[Case]:
    """The cases that Krapf et al. published for one data set."""
    model = (folder / "model.onnx").read_bytes()
    for case in json.loads((folder / "cases.json").read_text())["cases"]:
        blanks = pf.GaussianMixture(case["centres"], case["kernel_covariance"])
        law = pf.Partial(case["features"], case["uncertain"], blanks)
        group = f"{folder.name} {case['percent_uncertain']}%"
        yield Case(group, case["id"], model, law, case["reported"]["plt"]["l1"])


class Sampler:
    """The competitor. All components share SciPy's scrambled points, and are counted with their weights.

    Sharing them leaves the network and the binning as the only costs, which is several times faster than drawing
    a point for each sample.
    """

    def __init__(self, case: Case) -> None:
        self._session, parts = one_thread_session(case.model), case.law.parts()
        self._port, self._rank = self._session.get_inputs()[0].name, max(p.embedding.rank for p in parts)
        frames, weights = [], []
        for part in parts:
            assert isinstance(part.measure, UnitNormals)
            frame = np.zeros((len(part.measure.weights), 1 + self._rank, case.law.size), np.float32)
            frame[:, 0] = part.embedding(part.measure.centres)
            frame[:, 1 : 1 + part.embedding.rank] = part.embedding.basis().T
            frames.append(frame)
            weights.append(part.weight * part.measure.weights)
        # Component k puts the point z at (1, z) @ frames[k].
        self._frames = np.concatenate(frames)
        self._points = 2 ** int(np.log2(_CHUNK / len(self._frames)))
        self.weights = np.concatenate(weights).repeat(self._points)

    def outputs(self, seed: int) -> Iterator[np.ndarray]:
        """Endless chunks [outputs, samples], whose samples have the `weights`."""
        sequence, points = (
            qmc.Sobol(self._rank, rng=seed),
            np.ones((self._points, 1 + self._rank), np.float32),
        )
        while True:
            points[:, 1:] = ndtri(sequence.random(self._points).clip(1e-12))
            x = (points @ self._frames).reshape(len(self.weights), -1)
            yield self._session.run(None, {self._port: x})[0].T.copy()

    def edges(self) -> np.ndarray:
        """Even edges [outputs, BINS + 1] that span a pilot sample."""
        chunks = self.outputs(seed=0)
        pilot = np.hstack([next(chunks) for _ in range(_PILOT // len(self.weights))]).astype(float)
        low, high = pilot.min(1), pilot.max(1)
        # An output that is constant, to single precision, gets the middle bin.
        margin = np.where(high - low > 1e-4, 1e-3 * (high - low), 0.1)
        return np.linspace(low - margin, high + margin, BINS + 1).T


class Histogram:
    """The counts of one scrambling in even bins, to which more samples can be added."""

    def __init__(self, sampler: Sampler, edges: np.ndarray, seed: int) -> None:
        self._weights, self._outputs, self.samples = sampler.weights, sampler.outputs(seed), 0
        self._low, self._width = np.float32(edges[:, :1]), np.float32(edges[:, 1:2] - edges[:, :1])
        # One more bin at each end takes what lies outside.
        self._counts = np.zeros((BINS + 2,) * len(edges))
        self._strides = np.array(self._counts.strides, np.float32) / self._counts.itemsize

    def extend(self, samples: int) -> Self:
        """Add whole chunks until there are `samples` in all."""
        while self.samples < samples:
            steps = np.floor((next(self._outputs) - self._low) / self._width + 1).clip(0, BINS + 1)
            np.add.at(self._counts.ravel(), (self._strides @ steps).astype(np.intp), self._weights)
            self.samples += len(self._weights)
        return self

    def masses(self) -> np.ndarray:
        return self._counts[(slice(1, -1),) * self._counts.ndim] / self._counts.sum()
