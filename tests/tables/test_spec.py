import contextlib

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pushforward as pf
from pushforward.tables.job import Settings, prepare
from pushforward.tables.spec import Spread, Uncertainty, load_spec
from tests.networks import chain, dense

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


_WORDS = st.sampled_from(["a", "b", "c", "u", "5%", "uniform", "lognormal", "column", "relative", ""])
_JUNK = st.recursive(
    _WORDS
    | st.floats()
    | st.integers()
    | st.just(10**400)
    | st.booleans()
    | st.dates()
    | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_WORDS, inner, max_size=2),
    max_leaves=5,
)


def _tables(**entries):
    return st.fixed_dictionaries({}, optional={key: value | _JUNK for key, value in entries.items()})


_SIZES = st.floats(0, 2) | _tables(column=_WORDS, relative=st.booleans())
_NAMES = st.lists(_WORDS, max_size=3)
_SPECS = _tables(
    features=_NAMES,
    classes=_NAMES,
    coverage=st.floats(0, 1),
    columns=st.dictionaries(_WORDS, _tables(law=_WORDS, std=_SIZES, half_width=_SIZES)),
    correlations=st.lists(_tables(columns=_NAMES, value=st.floats(), matrix=st.lists(st.lists(st.floats())))),
    limits=_tables(above=st.floats()),
)
_NET = chain(3, dense([1, 1, 1]), feature_names=("a", "b", "c"))


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(_SPECS)
def test_any_keys_load_and_match_or_are_refused(keys):
    with contextlib.suppress(pf.PushforwardError):
        spec = load_spec({"version": 1, **keys})
        prepare(_NET, pd.DataFrame(1.0, [0], list("abcu")), None, Settings(spec))


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(
    st.integers(0, len(EXAMPLE)),
    st.integers(0, 8),
    st.binary(max_size=4) | st.sampled_from([b"[", b"{", b"."]),
)
def test_any_damaged_file_loads_or_is_refused(tmp_path_factory, place, cut, inserted):
    path = tmp_path_factory.getbasetemp() / "damaged.toml"
    path.write_bytes(EXAMPLE.encode()[:place] + inserted + EXAMPLE.encode()[place + cut :])
    with contextlib.suppress(pf.PushforwardError):
        load_spec(path)
