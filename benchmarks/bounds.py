"""How the gap between guaranteed bounds falls with the boxes, and what a box costs in passes through the network.

Each case is also sampled, and the sampled probability must lie between the bounds.
"""

import time
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import stats

import pushforward as pf
from benchmarks.checkpoints import command_line, use_one_thread
from benchmarks.harness import data_folder, print_table
from benchmarks.surrogates import rows, surrogate
from pushforward.analysis.problem import checked_problem
from pushforward.graph.criteria import truth_criterion
from pushforward.graph.network import derived
from pushforward.methods.bounds.method import bound_probability

BOXES, QUICK_BOXES, DRAWS = (10**4, 10**5, 10**6), (10, 100), 2**16
# The network, how many of its inputs are uncertain, their law, and how many standard deviations of the output the
# limit lies above its mean.
SURROGATES = [
    ("relu50x2", 3, "normal", 2),
    ("relu50x2", 3, "normal", 6),
    ("relu50x2", 3, "gamma", 2),
    ("relu50x2", 5, "uniform", 1),
    ("relu50x2", 5, "normal", 2),
    ("relu50x2", 8, "uniform", 1),
    ("relu128x3", 3, "uniform", 1),
    ("tanh50x2", 4, "uniform", 1),
]
QUICK = [("relu16x2", 2, "normal", 2)]
NOISE = {"normal": (stats.norm, 0.3), "uniform": (stats.uniform, 1.0), "gamma": (stats.gamma, 0.2)}
# Property 2 of Katz et al. (2017): the first score is never the largest on this box.
ACAS_BOX = [0.6, -0.5, -0.5, 0.45, -0.5], [0.679857769, 0.5, 0.5, 0.5, -0.45]


def cases(quick: bool) -> Iterator[tuple[str, pf.Network, pf.Law, str]]:
    for name in () if quick else ("4_3", "4_9", "2_1", "5_8"):
        net = pf.load(data_folder() / f"acas/acasxu_{name}.onnx")
        yield f"ACAS Xu {name}, 5 uniform", net, pf.Uniform(*ACAS_BOX), "argmax(y) == 0"
    for name, count, kind, deviations in QUICK if quick else SURROGATES:
        net, row, (family, scale) = pf.load(surrogate(name)), rows()[0], NOISE[kind]
        law = pf.Joint([*row[:-count], *(family(*[2] * family.numargs, x, scale) for x in row[-count:])])
        y = net(law.sample(DRAWS))
        yield f"{name}, {count} {kind}", net, law, f"y[0] > {y.mean() + deviations * y.std()}"


def main(arguments: Sequence[str] | None = None) -> None:
    options = command_line(__doc__).parse_args(arguments)
    use_one_thread()
    budgets, table = QUICK_BOXES if options.quick else BOXES, []
    for name, model, inputs, event in cases(options.quick):
        net, law = checked_problem(derived(model, [("event", event)], is_event=True), inputs)
        x, started = law.sample(DRAWS), time.process_time()
        hits, one_pass = int(net(x).sum()), (time.process_time() - started) / DRAWS
        gaps = []
        for boxes in budgets:
            started = time.process_time()
            found = bound_probability(truth_criterion(net), law, atol=0, rtol=0, max_boxes=boxes)
            one_box = (time.process_time() - started) / found.boxes
            gaps.append(f"{found.upper - found.lower:.1e}")
        fewest, most = stats.binom.ppf([1e-6, 1 - 1e-6], DRAWS, [found.lower, found.upper])
        holds = "yes" if fewest <= hits <= most else "NO"
        middle = (found.lower + found.upper) / 2
        table.append(
            [name, f"{middle:.2e}", *gaps, holds, f"{1e6 * one_box:.0f}", np.round(one_box / one_pass, 1)]
        )
    header = [f"Gap, {boxes:,} boxes" for boxes in budgets]
    print_table(["Case", "Middle", *header, "Holds the sample", "µs a box", "Passes a box"], table)


if __name__ == "__main__":
    main()
