"""`help()` is a manual: every public name explains itself, and its examples run."""

import dataclasses
import doctest
import enum
import inspect
import re
lazy from annotationlib import Format, get_annotations

import pytest
from sklearn.base import BaseEstimator

import jaxproc
from jaxproc import fm, graphgru, hawkes, plots, tables

MODULES = {module.__name__: module for module in (jaxproc, hawkes, fm, graphgru, plots, tables)}
EXPORTS = {f"{prefix}.{name}": getattr(module, name) for prefix, module in MODULES.items() for name in module.__all__}


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("jaxproc")


def methods_of(cls):
    """Public ones that jaxproc wrote, by name. scikit-learn adds the `set_…_request` ones."""
    members = {name: getattr(cls, name) for name in dir(cls) if re.match("(?!set_.*_request)[a-z]", name)}
    return {name: member for name, member in members.items() if inspect.isroutine(member) and is_ours(member)}


def functions_of(value):
    if inspect.isclass(value):
        return methods_of(value)
    return {"the function": value} if callable(value) else {}


def listed(value, *sections):
    """The names that open the entries of these sections of its own docstring."""
    text = inspect.cleandoc(value.__doc__ or "") if inspect.isclass(value) else inspect.getdoc(value) or ""
    bodies = re.findall(rf"^(?:{'|'.join(sections)}):\n((?:    .*\n|\n)*)", text + "\n", re.MULTILINE)
    entries = re.findall(r"^    ([\w, *]+):", "".join(bodies), re.MULTILINE)
    return {name.strip(" *") for entry in entries for name in entry.split(",")}


def parameters_of(function):
    return set(inspect.signature(function, annotation_format=Format.STRING).parameters) - {"self", "cls"}


def returned_by(function):
    return get_annotations(inspect.unwrap(function), format=Format.STRING).get("return", "")


@pytest.mark.parametrize("name", EXPORTS)
def test_each_function_and_method_has_args_and_returns(name):
    for label, function in functions_of(EXPORTS[name]).items():
        assert listed(function, "Args") == parameters_of(function), label
        assert returned_by(function) == "None" or "\nReturns:\n" in inspect.getdoc(function), label


@pytest.mark.parametrize("name", [name for name, value in EXPORTS.items() if inspect.isclass(value)])
def test_each_class_lists_its_parameters_and_attributes(name):
    cls = EXPORTS[name]
    assert cls.__doc__
    if issubclass(cls, BaseEstimator):
        assert listed(cls, "Args") == set(cls().get_params())
        names = {*cls._saved.values(), *(name for name in dir(cls) if isinstance(getattr(cls, name), property))}
        assert listed(cls, "Attributes") == {name for name in names if re.fullmatch("[a-zA-Z].*_", name)}
    elif not issubclass(cls, enum.Enum):
        fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
        fields = fields or getattr(cls, "_fields", parameters_of(cls.__init__) if is_ours(cls.__init__) else ())
        assert {field for field in fields if field[0] != "_"} <= listed(cls, "Args", "Attributes")


@pytest.mark.parametrize("name", EXPORTS)
def test_the_types_that_public_calls_return_are_exported(name):
    for label, function in functions_of(EXPORTS[name]).items():
        scope = inspect.unwrap(function).__globals__
        types = [scope.get(word) for word in re.findall(r"\w+", returned_by(function))]
        hidden = [cls for cls in types if inspect.isclass(cls) and is_ours(cls) and cls not in EXPORTS.values()]
        assert hidden == [], label


def examples_of(name):
    value = (MODULES | EXPORTS)[name]
    return [
        test for test in doctest.DocTestFinder(recurse=name in EXPORTS).find(value, name, globs={}) if test.examples
    ]


@pytest.mark.parametrize("name", [name for name in MODULES | EXPORTS if examples_of(name)])
def test_the_examples_hold(name):
    for test in examples_of(name):
        assert doctest.DocTestRunner().run(test).failed == 0


@pytest.mark.parametrize("name", [name for name, value in EXPORTS.items() if hasattr(value, "fit")])
def test_each_estimator_has_an_example(name):
    assert ">>>" in EXPORTS[name].__doc__


@pytest.mark.parametrize("family", [hawkes, fm, graphgru], ids=lambda family: family.__name__)
def test_a_familys_help_has_an_example_and_lists_every_export(family):
    assert examples_of(family.__name__)
    assert set(family.__all__) <= set(dir(family))
