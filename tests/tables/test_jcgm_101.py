"""The additive model of JCGM 101:2008, section 9.2: the sum of four independent inputs of mean zero."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import pushforward as pf
from tests.networks import chain, dense

TOL = 1e-3


def with_one_wide_rectangle(t):
    """The CDF of three unit rectangular inputs and one of standard deviation 10."""
    three, wide = stats.irwinhall(3, -3 * 3**0.5, 12**0.5), stats.uniform(-(300**0.5), 1200**0.5)
    return integrate.quad(lambda s: three.pdf(s) * wide.cdf(t - s), *three.support())[0]


@pytest.mark.parametrize(
    ("law", "stds", "cdf", "upper"),
    [
        ("normal", [1, 1, 1, 1], stats.norm(0, 2).cdf, 3.92),
        ("uniform", [1, 1, 1, 1], stats.irwinhall(4, -4 * 3**0.5, 12**0.5).cdf, 3.88),
        ("uniform", [1, 1, 1, 10], with_one_wide_rectangle, 17.0),
    ],
)
def test_the_sum_matches_its_closed_form(law, stds, cdf, upper):
    columns = {name: {"law": law, "std": std} for name, std in zip("abcd", stds, strict=True)}
    table, spec = pd.DataFrame(0.0, [0], list("abcd")), {"version": 1, "columns": columns}
    row = pf.propagate_table(chain(4, dense([1, 1, 1, 1])), table, spec=spec, tol=TOL).iloc[0]
    std = np.linalg.norm(stds)
    assert (row["mean"], row["std"]) == pytest.approx((0, std), abs=TOL * std)
    assert (cdf(row["lower"]), cdf(row["upper"])) == pytest.approx((0.025, 0.975), abs=TOL)
    assert row["upper"] == pytest.approx(upper, rel=0.005)
