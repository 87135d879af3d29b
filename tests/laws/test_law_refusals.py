import numpy as np
import pytest
from scipy import stats

import pushforward as pf
from pushforward.errors import LawError

IMPOSSIBLE = [[1, 0, 0, 0], [0, 1, 0.9, 0.9], [0, 0.9, 1, -0.9], [0, 0.9, -0.9, 1]]
ONE = pf.Normal(0, 1)


def needle(x):
    return 1 + 1e3 * (abs(x - 0.53) < 0.012).all(axis=1)


REFUSALS = {
    r"columns 1, 2, 3\. .* is -0\.8,": lambda: pf.Normal(np.zeros(4), cov=IMPOSSIBLE),
    r"correlation is impossible.*columns 1, 2, 3": lambda: pf.Joint([stats.norm()] * 4, IMPOSSIBLE),
    r"symmetric; got 0.5 for columns 0, 1, and 0.4": lambda: pf.Normal([0, 0], cov=[[1, 0.5], [0.4, 1]]),
    r"1 on its diagonal; got 2 in column 1": lambda: pf.Joint([stats.norm()] * 2, [[1, 0], [0, 2]]),
    r"negative variance -1 in column 1": lambda: pf.Normal([0, 0], cov=[[1, 0], [0, -1]]),
    r"0 beside a variance of 0": lambda: pf.Normal([0, 0], cov=[[1, 0.1], [0.1, 0]]),
    r"cov must be finite": lambda: pf.Normal([0, 0], cov=[[1, np.nan], [np.nan, 1]]),
    r"shape \(2, 2\) for 2 inputs; got \(2,\)": lambda: pf.Normal([0, 0], cov=[1, 1]),
    r"either std or cov": lambda: pf.Normal(0),
    r"got -1 in column 1": lambda: pf.Normal([0, 0], [1, -1]),
    r"std must .* got nan in column 0": lambda: pf.Normal([0, 0], [np.nan, 1]),
    r"mean must be finite; got inf in column 1": lambda: pf.Normal([0, np.inf], 1),
    r"shapes \(3,\) and \(2,\)": lambda: pf.Normal([0, 0, 0], [1, 1]),
    r"mean must be numbers": lambda: pf.Normal(["a"], 1),
    r"at least low; got 0 in column 1": lambda: pf.Uniform([0, 1], [1, 0]),
    r"Row 1 of means": lambda: pf.GaussianMixture([[0], [np.nan]], 1),
    r"covs must have shape": lambda: pf.GaussianMixture([[0, 0]] * 3, np.eye(3)),
    r"covs\[1\] has the negative": lambda: pf.GaussianMixture([0, 1], [1, -1]),
    r"-1 for component 1": lambda: pf.Mixture([ONE, ONE], [2, -1]),
    r"weights are all 0": lambda: pf.Mixture([ONE], [0]),
    r"laws\[1\] describes 2 inputs": lambda: pf.Mixture([ONE, pf.Normal([0, 0], 1)]),
    r"bandwidth must": lambda: pf.KDE([0, 1], "wide"),
    r"column 0 more than once": lambda: pf.Partial([0, 0], [0, -2], pf.Normal([0, 0], 1)),
    r"column 2, but x has only 2": lambda: pf.Partial([0, 0], [2], ONE),
    r"outside indices; got nan in column 1": lambda: pf.Partial([0, np.nan], [0], ONE),
    r"law must be described by a law.*got list": lambda: pf.Partial([0, 0], [0], [1.0]),
    r"marginals\[1\] has impossible parameters": lambda: pf.Joint([0, stats.gamma(-1)]),
    r"scipy.stats.norm: ": lambda: pf.Joint([stats.norm(0, -1)]),
    r"marginals\[0\] must be a number or a frozen": lambda: pf.Joint([stats.gamma]),
    r"arrays as parameters": lambda: pf.Joint([stats.norm([0, 1])]),
    r"pdf is negative at \[-1": lambda: pf.Density(lambda x: x, -1, 1),
    r"pdf is NaN": lambda: pf.Density(lambda x: np.where(x > 0.5, np.nan, 1), 0, 1),
    r"pdf has no mass": lambda: pf.Density(lambda x: 0 * x, 0, 1),
    r"one value for each point": lambda: pf.Density(lambda x: x[0], [0, 0], [1, 1]),
    r"too narrow": lambda: pf.Density(lambda x: needle(x[:, :2]), [0] * 5, [1] * 5),
    r"1 to 6 uncertain inputs": lambda: pf.Density(np.ones_like, [0] * 7, [1] * 7),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_bad_law_is_refused_by_name(message):
    with pytest.raises(LawError, match=message):
        REFUSALS[message]()
