import pytest

import pushforward as pf
from pushforward.tables.spec import Spread, Uncertainty, load_spec

EXAMPLE = """
version = 1
features = ["a", "b", "c"]
coverage = 0.9
[columns]
a = { std = "5%" }
b = { law = "uniform", half_width = { column = "u", relative = true } }
[[correlations]]
columns = ["a", "b"]
value = 0.5
[limits]
above = 2
"""


def test_every_kind_of_entry_is_read(tmp_path):
    (tmp_path / "spec.toml").write_text(EXAMPLE, encoding="utf-8-sig")
    spec = load_spec(tmp_path / "spec.toml")
    assert (spec.features, spec.coverage, spec.above, spec.below) == (("a", "b", "c"), 0.9, 2, None)
    assert spec.columns["a"] == Uncertainty("normal", Spread(0.05, relative=True))
    assert spec.columns["b"] == Uncertainty("uniform", Spread(column="u", relative=True, half_width=True))
    assert spec.correlations[0].matrix == ((1, 0.5), (0.5, 1))
    assert spec.amended({"B": 2}, above=3).columns["b"] == Uncertainty("uniform", Spread(2))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("coverage", "covrage", "Unknown key 'covrage' in the top level. Did you mean 'coverage'"),
        ("half_width", "halfwidth", "in columns.b. Did you mean 'half_width'"),
        ("uniform", "unifrom", "Did you mean 'uniform'"),
        ("uniform", "normal", "has no half_width"),
        ("version = 1", "", "'version' is missing"),
        ("version = 1", "version = 2\nnew_key = 1", "reads version 1"),
        ("version = 1", 'version = "1"', "version must be a whole number"),
        ("a = {", "Sepal.Length = {", 'write "Sepal.Length"'),
        pytest.param(
            '"a", "b"]', f"{str(list(range(10**5)))[1:]}", "past the limit", id="too many correlated"
        ),
        ('"5%"', "-1", "columns.a.std must be a number, 0 or more"),
        ('"5%"', "true", "columns.a.std must be"),
        ('{ std = "5%" }', "0.5", "columns.a must be a table"),
        ("value = 0.5", "matrix = [[1, 0.5]]", "2 lists of 2 numbers"),
        ("[[correlations]]", "[correlations]", r"\[\[correlations\]\]"),
        ('"b", "c"', '"b", "b"', "features repeats 'b'"),
        ("above = 2", "above = nan", "above must be a finite number"),
        ("above = 2", "above =", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    (tmp_path / "spec.toml").write_text(EXAMPLE.replace(old, new))
    with pytest.raises(pf.PushforwardError, match=message):
        load_spec(tmp_path / "spec.toml")
