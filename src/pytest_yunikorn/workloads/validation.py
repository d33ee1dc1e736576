"""Checks the arguments of fixture calls against their type annotations, so that no option is silently ignored."""

import difflib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, wraps
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    Required,
    TypeVar,
    Union,
    Unpack,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

__tracebackhide__ = True

T = TypeVar("T")


class OptionError(ValueError):
    """A fixture call got an unknown option, an invalid value, or options that contradict each other."""


def require_non_negative(key: str, value: float) -> None:
    """Raise `OptionError` unless `value`, the value of the option `key`, is 0 or more."""
    if not value >= 0:  # This form also rejects NaN.
        raise OptionError(f"{key} must be 0 or more, not {value}")


# Each function in an `Annotated` type is called with the option's key and its value.
Count = Annotated[int, require_non_negative]
"""An integer that is 0 or more."""
Seconds = Annotated[float, require_non_negative]
"""A duration in seconds that is 0 or more."""


def require_choice(description: str, value: str, choices: Iterable[str]) -> None:
    """Raise `OptionError`, with the most similar choice, unless `value` is one of `choices`."""
    valid_values = list(choices)
    if value in valid_values:
        return
    message = f"unknown {description} {value!r}."
    by_lower_case = {choice.lower(): choice for choice in valid_values}
    if matches := difflib.get_close_matches(str(value).lower(), by_lower_case, n=1):
        message += f" Did you mean {by_lower_case[matches[0]]!r}?"
    raise OptionError(f"{message} Valid: {', '.join(valid_values) or 'none'}")


def validate_value(key: str, value: Any, annotation: Any) -> None:
    """Raise `OptionError`, naming `key` or the nested key at fault, unless `value` conforms to `annotation`."""
    if not _has_outer_type(value, annotation):
        raise OptionError(f"{key} must be {_describe_type(annotation)}, not {type(value).__name__}")
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin in (Annotated, Required):
        validate_value(key, value, arguments[0])
        for check_constraint in arguments[1:]:
            check_constraint(key, value)
    elif origin in (Union, UnionType):
        validate_value(key, value, next(member for member in arguments if _has_outer_type(value, member)))
    elif origin is Literal:
        require_choice(key, value, arguments)
    elif is_typeddict(annotation):
        _validate_typed_dict(key, value, annotation)
    elif origin in (dict, Mapping):
        for name, item in value.items():
            validate_value(f"the key {name!r} of {key}", name, arguments[0])
            validate_value(f"{key}[{name!r}]", item, arguments[1])
    elif origin in (list, Sequence):
        for index, item in enumerate(value):
            validate_value(f"{key}[{index}]", item, arguments[0])


def validate_arguments(function: Callable[..., T], call_name: str) -> Callable[..., T]:
    """Return a wrapper of the method `function` that validates its arguments. Errors start with `call_name`."""
    signature = inspect.signature(function)
    positional_names = list(signature.parameters)

    @wraps(function)
    def call_validated(*arguments: Any, **keywords: Any) -> T:
        annotations = _get_parameter_types(function)
        try:
            if not annotations.accepts_any_keyword:
                for name in keywords:
                    require_choice("option", name, annotations.by_name)
            signature.bind(*arguments, **keywords)
            for name, value in (dict(zip(positional_names, arguments, strict=False)) | keywords).items():
                validate_value(name, value, annotations.by_name.get(name, Any))
        except OptionError as error:
            raise OptionError(f"{call_name}(): {error}") from None
        return function(*arguments, **keywords)

    return call_validated


def validate_public_methods(cls: type[T]) -> type[T]:
    """Class decorator: apply `validate_arguments` to every public method."""
    for name, member in list(vars(cls).items()):
        if inspect.isfunction(member) and not name.startswith("_"):
            setattr(cls, name, validate_arguments(member, f"{cls.__name__}.{name}"))
    return cls


class _ParameterTypes:
    """The annotations of a function's parameters, with `**options: Unpack[...]` expanded."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.by_name: dict[str, Any] = {}
        self.accepts_any_keyword = False
        parameters = inspect.signature(function).parameters
        for name, annotation in get_type_hints(function, include_extras=True).items():
            if name == "return":
                continue
            if get_origin(annotation) is Unpack:
                self.by_name.update(_get_field_types(get_args(annotation)[0]))
            elif parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
                self.accepts_any_keyword = True
            else:
                self.by_name[name] = annotation


# Annotations are resolved on the first call, when their forward references exist.
_get_parameter_types = cache(_ParameterTypes)


@cache
def _get_field_types(typed_dict: Any) -> dict[str, Any]:
    return get_type_hints(typed_dict, include_extras=True)


def _validate_typed_dict(key: str, value: Mapping[str, object], typed_dict: Any) -> None:
    field_types = _get_field_types(typed_dict)
    for name, item in value.items():
        require_choice(f"{key} key", name, field_types)
        validate_value(f"{key}[{name!r}]", item, field_types[name])
    for name in sorted(typed_dict.__required_keys__):
        if name not in value:
            raise OptionError(f"{key} needs the key {name!r}")


def _get_outer_types(annotation: Any) -> list[Any]:
    """Return the classes that `annotation` allows, ignoring their contents."""
    origin = get_origin(annotation)
    if origin in (Annotated, Required):
        return _get_outer_types(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return [cls for member in get_args(annotation) for cls in _get_outer_types(member)]
    if origin is Literal:
        return [str]
    if origin is Mapping or is_typeddict(annotation):
        return [Mapping]
    if origin in (list, Sequence):
        return [list, tuple]
    if annotation is float:
        return [int, float]
    if annotation is Any or isinstance(annotation, TypeVar):
        return [object]
    return [origin or annotation]


def _has_outer_type(value: object, annotation: Any) -> bool:
    classes = _get_outer_types(annotation)
    if isinstance(value, bool):  # To Python a bool is an int.
        return bool in classes or object in classes
    return isinstance(value, tuple(classes))


def _describe_type(annotation: Any) -> str:
    names = {NoneType: "None", Mapping: "dict", Callable: "a function"}
    return " or ".join(dict.fromkeys(names.get(cls, cls.__name__) for cls in _get_outer_types(annotation)))
