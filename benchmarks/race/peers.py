"""The other tools, each called in the fastest way that its documentation offers.

A `Model` maps inputs [n, d] to outputs [n, outputs], and is always given whole batches. The peers are imported
on first use, since they are optional.
"""

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np
import onnxruntime
import torch
from scipy.special import ndtri
from scipy.stats import qmc

Model = Callable[[np.ndarray], np.ndarray]


def onnx_model(session: onnxruntime.InferenceSession, rows: int) -> Model:
    """The session, in chunks of `rows`, which should stay in cache."""

    def model(x: np.ndarray) -> np.ndarray:
        x = np.asarray(x, np.float32)
        chunks = (x[start : start + rows] for start in range(0, len(x), rows))
        return np.concatenate([session.run(None, {"input": chunk})[0] for chunk in chunks])

    return model


def sobol_normals(dimension: int, points: int, seed: int) -> np.ndarray:
    """Standard normal points [points, dimension] from SciPy's scrambled Sobol sequence."""
    return ndtri(qmc.Sobol(dimension, seed=seed).random(points).clip(1e-12))


def openturns(seed: int) -> ModuleType:
    """The package, seeded and on one thread."""
    import openturns as ot

    ot.TBB.SetThreadsNumber(1)
    ot.RandomGenerator.SetSeed(seed)
    return ot


def openturns_sobol(ot: ModuleType, law: Any, points: int) -> np.ndarray:
    """A randomised Sobol design [points, d] for an OpenTURNS distribution."""
    experiment = ot.LowDiscrepancyExperiment(ot.SobolSequence(), law, points)
    experiment.setRandomize(True)
    return np.asarray(experiment.generate())


def punpy_outputs(
    model: Model,
    rows: np.ndarray,
    std: np.ndarray,
    points: int,
    seed: int,
    correlation: np.ndarray | None = None,
) -> np.ndarray:
    """Outputs [rows, points, outputs] under normal noise, in one vectorised call.

    Columns are separate quantities only where there is a correlation between them; else one array is faster.
    """
    import punpy

    def measurement(*quantities: np.ndarray) -> np.ndarray:
        x = quantities[0] if correlation is None else np.stack(quantities, axis=-1)
        return model(x.reshape(-1, rows.shape[1])).reshape(*x.shape[:-1], -1)

    np.random.seed(seed)  # noqa: NPY002  (punpy draws from NumPy's global generator)
    x, u = (
        [a] if correlation is None else list(a.T) for a in (rows, np.broadcast_to(std, rows.shape).copy())
    )
    propagation = punpy.MCPropagation(points, parallel_cores=0, dtype=np.float32, MCdimlast=False)
    _, outputs, _ = propagation.propagate_random(
        measurement, x, u, corr_between=correlation, return_samples=True
    )
    return outputs.swapaxes(0, 1)


def distprop_moments(
    module: Callable[[torch.Tensor], torch.Tensor], rows: np.ndarray, std: float, outputs: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each row's linearised mean and covariance, under independent noise of one size."""
    import distprop

    layer = distprop.SDP(module, std=std, num_outputs=outputs, create_graph=False)
    means, covs = (
        found.detach().double().numpy() for found in layer(torch.tensor(rows, dtype=torch.float32))
    )
    return zip(means, covs, strict=True)
