"""Models other than perceptrons: time against a Sobol loop through the module, and the cost of an ensemble.

    python -m benchmarks.architectures

It takes a few minutes, on one thread.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

import pushforward as pf
from benchmarks.checkpoints import use_one_thread
from benchmarks.harness import best_time, print_table

STD, WIDTH, TOLERANCES = 0.2, 32, [0.01, 0.003, 0.001]
_SEEDS, _SOBOL_SIZES = range(10), 4 ** np.arange(3, 9)


class Headed(nn.Module):
    """A body, what to `take` of its result, and a dense layer on that."""

    def __init__(self, body: nn.Module, take: Callable[..., Tensor]) -> None:
        super().__init__()
        self.body, self.take, self.head = body, take, nn.Linear(WIDTH, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.take(self.body(x)))


def models() -> dict[str, tuple[nn.Module, tuple[int, ...]]]:
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(3, WIDTH), nn.TransformerEncoderLayer(WIDTH, 4, 64, batch_first=True))
    normed = nn.Sequential(nn.Linear(10, WIDTH), nn.LayerNorm(WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))
    return {
        "LSTM, 20 steps": (Headed(nn.LSTM(3, WIDTH, batch_first=True), lambda y: y[0][:, -1]), (20, 3)),
        "GRU, 20 steps": (Headed(nn.GRU(3, WIDTH, batch_first=True), lambda y: y[0][:, -1]), (20, 3)),
        "Transformer, 10 tokens": (Headed(encoder, lambda y: y.mean(1)), (10, 3)),
        "Layer norm and sine": (Headed(normed, torch.sin), (10,)),
    }


def sobol_loop(module: nn.Module, centre: np.ndarray, std: float, n: int, seed: int) -> np.ndarray:
    """What a user would write: the means and stds [2, outputs] at torch's own Sobol points."""
    engine, outputs = torch.quasirandom.SobolEngine(centre.size, scramble=True, seed=seed), []
    with torch.no_grad():
        for _ in range(n // (chunk := min(n, 512))):
            noise = torch.special.ndtri(engine.draw(chunk).clamp(1e-7, 1 - 1e-7))
            outputs.append(module(torch.tensor(centre).float() + std * noise.reshape(chunk, *centre.shape)))
    y = torch.cat(outputs).double().numpy()
    return np.array([y.mean(axis=0), y.std(axis=0)])


def measured(job: Callable[[int], np.ndarray], truth: np.ndarray) -> tuple[float, float]:
    """The root mean square error of a mean and a std together, in stds; and the median time."""
    runs = [best_time(partial(job, seed), 2) for seed in _SEEDS]
    error = np.sqrt(np.mean([((found - truth) ** 2).sum() for found, _ in runs])) / truth[1].item()
    return float(error), float(np.median([seconds for _, seconds in runs]))


def our_moments(net: pf.Network, law: pf.Law, tol: float, seed: int) -> np.ndarray:
    y = pf.propagate(net, law, tol=tol, seed=seed, need="moments")
    return np.array([y.mean(), y.std()])


def architectures() -> None:
    table = []
    for name, (module, shape) in models().items():
        centre = np.random.default_rng(0).normal(size=shape)
        loop = partial(sobol_loop, module.eval(), centre, STD)
        truth, net, cells = loop(2**19, 99), pf.load(module, input_shape=shape), []
        ladder = np.log(sorted(measured(partial(loop, int(n)), truth) for n in _SOBOL_SIZES)).T
        for tol in TOLERANCES:
            error, seconds = measured(partial(our_moments, net, pf.Normal(centre, std=STD), tol), truth)
            theirs = np.exp(np.interp(np.log(max(error, tol / 4)), *ladder))
            cells.append(f"{1e3 * seconds:.0f} ms, {theirs / seconds:.1f}x")
        table.append([name, *cells])
    print_table(["Model", *(f"tol {tol}" for tol in TOLERANCES)], table)


def ensemble() -> None:
    """Five perceptrons that differ by a tenth of their weights, as members that were trained alike do."""
    members = []
    for seed in range(5):
        torch.manual_seed(0)
        member = nn.Sequential(nn.Linear(10, 50), nn.ReLU(), nn.Linear(50, 50), nn.ReLU(), nn.Linear(50, 1))
        torch.manual_seed(seed)
        for weight in member.parameters():
            weight.data *= 1 + 0.1 * torch.randn_like(weight)
        members.append(pf.load(member).snapshot())
    rows, nets = np.random.default_rng(0).normal(size=(200, 10)), (pf.load(members), members[0])
    table = []
    for label, job in {
        "One input": lambda net, tol: [
            pf.propagate(net, pf.Normal(row, std=STD), tol=tol) for row in rows[:8]
        ],
        "A table": lambda net, tol: pf.propagate_batch(net, rows, STD, tol=tol),
    }.items():
        times = [[best_time(partial(job, net, tol))[1] for net in nets] for tol in TOLERANCES]
        table.append([label, *(f"{five / one:.1f}" for five, one in times)])
    print_table(["Five members over one", *(f"tol {tol}" for tol in TOLERANCES)], table)


if __name__ == "__main__":
    use_one_thread()
    with threadpool_limits(1):
        architectures()
        ensemble()
