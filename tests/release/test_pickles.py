"""Objects pickled by each release, in `record.py`, still load and answer the same."""

import inspect
import json
import lzma
import pickle
import pkgutil
import runpy
import warnings
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import InconsistentVersionWarning

HERE = Path(__file__).parent
FORMATS = sorted(folder.name for folder in HERE.glob("format_*"))
RECORDS = {
    f"{folder}/{name}": record
    for folder in FORMATS
    for name, record in pickle.loads((HERE / folder / "answers.pickle").read_bytes()).items()
}
RECORDER = runpy.run_path(str(HERE / "record.py"))  # pytest's import mode hides it from `import`
REFIT_TOLERANCE = 5e-3  # two solves to a gap of 1e-6 agree to about its square root


def load(name):
    folder, stem = name.split("/")
    (path,) = (HERE / folder / "pickles").glob(f"{stem}.pickle*")
    content = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        return pickle.loads(content)


def ask(subject, question, name):
    inputs = pickle.loads((HERE / name.split("/")[0] / "inputs.pickle").read_bytes())
    return RECORDER["ask"](subject, question, inputs)


def assert_same(actual, expected, tolerance, question):
    if isinstance(expected, list | tuple):
        for part, wanted in zip(actual, expected, strict=True):
            assert_same(part, wanted, tolerance, question)
    elif sparse.issparse(expected):
        assert_same(actual.toarray(), expected.toarray(), tolerance, question)
    elif np.asarray(expected).dtype.kind == "f":
        assert np.shape(actual) == np.shape(expected), question
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=question)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=question)


def assert_attributes(subject, name):
    documented = RECORDS[name].get("attributes", [])  # format 1 lists none
    assert [key for key in documented if not hasattr(subject, key)] == []


def assert_answers(subject, name):
    record = RECORDS[name]
    assert_attributes(subject, name)
    tolerance = record["tolerance"]
    if not record["fitted"]:
        ask(subject, record["fit"], name)
        tolerance = REFIT_TOLERANCE
    for question, answer in record["answers"].items():
        assert_same(ask(subject, question, name), answer, tolerance, question)


@pytest.mark.parametrize("folder", FORMATS)
def test_every_public_class_of_the_release_is_stored(folder):
    values = map(pkgutil.resolve_name, json.loads((HERE / folder / "signatures.json").read_text()))
    classes = {each for each in values if inspect.isclass(each) and not inspect.isabstract(each)}
    assert {type(load(name)) for name in RECORDS if name.startswith(f"{folder}/")} == classes


@pytest.mark.parametrize("name", RECORDS)
def test_answers_the_same(name):
    assert_answers(load(name), name)


@pytest.mark.parametrize("name", [name for name in RECORDS if RECORDS[name]["fitted"]])
def test_answers_the_same_when_saved_again(name):
    assert_answers(pickle.loads(pickle.dumps(load(name))), name)


@pytest.mark.parametrize("name", RECORDS)
def test_prints_and_clones(name):
    subject = load(name)
    assert repr(subject)
    if isinstance(subject, BaseEstimator):
        assert type(subject).__name__ in subject._repr_html_()
        assert clone(subject).get_params().keys() == subject.get_params().keys()


@pytest.mark.parametrize(
    "name", [name for name, record in RECORDS.items() if record["fit"] and record["fitted"]]
)
@pytest.mark.filterwarnings("ignore:X has missing values in column")
def test_a_clone_refits(name):
    stored, record = load(name), RECORDS[name]
    refitted = ask(clone(stored), record["fit"], name)
    assert_attributes(refitted, name)
    assert all(hasattr(refitted, key) for key in vars(stored) if not key.startswith("_"))
    question, expected = next(iter(record["answers"].items()))
    answer = ask(refitted, question, name)
    if record["tuned"]:
        assert answer.shape[0] == expected.shape[0]
        assert not np.isnan(answer.sum())
    else:
        assert_same(answer, expected, REFIT_TOLERANCE, question)


def test_an_older_value_fit_reports_the_ridge_that_it_was_given():
    fits = [load(name) for name in RECORDS if "/ValueEstimator-" in name]
    ridges = [(fit.ridge, fit.ridge_) for fit in fits if hasattr(fit, "coef_")]
    assert any(given for given, _ in ridges)
    assert all(given == reported for given, reported in ridges)
