"""A verb's request is one typed value. Its flags, its help and its checks are all declared on that value."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import FrozenInstanceError, dataclass, fields
from typing import Any, ClassVar, Generic, ParamSpec, Protocol, Self, TypeVar, cast, overload

from losscast.errors import InputError
from losscast.options import Flag, flag_for

Given = TypeVar("Given")
Value = TypeVar("Value")
Arguments = ParamSpec("Arguments")
Asked = TypeVar("Asked", bound="Request")
Answer = TypeVar("Answer")
Found = TypeVar("Found", covariant=True)
REQUIRED: Any = object()


class Option(Generic[Given, Value]):
    """A field that is given as people type it, and read in base units. `parse` takes a value and its flag."""

    def __init__(
        self, flag: Flag, parse: Callable[[Any, str], Any] | None = None, default: Any = None
    ) -> None:
        self.flag, self.parse, self.default = flag, parse, default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.spelt = name, flag_for(name, self.flag)

    @overload
    def __get__(self, request: None, owner: type) -> Given: ...

    @overload
    def __get__(self, request: "Request", owner: type) -> Value: ...

    def __get__(self, request: Any, owner: type) -> Any:
        if request is not None:
            return vars(request)[self.name]
        if self.default is REQUIRED:
            raise AttributeError(self.name)  # which is how a dataclass learns that there is no default
        return self.default

    def __set__(self, request: "Request", given: Given) -> None:
        if self.name in vars(request):
            raise FrozenInstanceError(self.name)
        value = self.default if given is None and self.default is not REQUIRED else given
        vars(request)[self.name] = (
            self.parse(value, self.spelt) if self.parse and value is not None else value
        )


def _names(group: str) -> list[str]:
    return group.split()


@dataclass(frozen=True)
class Exclusive:
    """Groups of options, such as "params total_params", of which only one may be used."""

    groups: tuple[str, ...]
    why: str

    def broken_by(self, given: Collection[str]) -> list[str]:
        used = [[name for name in _names(group) if name in given] for group in self.groups]
        found = [names[0] for names in used if names]
        return found if len(found) > 1 else []

    def displaces(self, name: str, given: Collection[str], settled: Collection[str]) -> bool:
        return bool(self.broken_by({*settled, name})) and not self.broken_by(settled)

    def message(self, spelt: list[str]) -> str:
        return f"{spelt[0]} and {spelt[1]} {self.why}. Give one of them."


@dataclass(frozen=True)
class Needs:
    """Options that mean nothing without one of some others. With no `what`, a flag is let through."""

    names: str
    one_of: str
    what: str = ""

    def broken_by(self, given: Collection[str]) -> list[str]:
        if any(name in given for name in _names(self.one_of)):
            return []
        return [name for name in _names(self.names) if name in given]

    def message(self, spelt: list[str]) -> str:
        return self.what and f"{spelt[0]} needs {self.what}."


@dataclass(frozen=True)
class Unless:
    """Options whose defaults belong to another question than the one that any of `asked` puts."""

    names: str
    asked: str

    def displaces(self, name: str, given: Collection[str], settled: Collection[str]) -> bool:
        return name in _names(self.names) and any(each in given for each in _names(self.asked))


Rule = Exclusive | Needs | Unless


# Not `frozen`, under which mypy types an inherited field as it is given. Each `Option` guards itself.
@dataclass(kw_only=True)
class Request:
    """Its docstring and `EXAMPLE` are the command's help."""

    EXAMPLE: ClassVar[str]
    RULES: ClassVar[tuple[Rule, ...]] = ()

    @classmethod
    def options(cls) -> dict[str, Option[Any, Any]]:
        """The verb's own first, then those that it shares."""
        found = {
            name: each
            for kind in cls.__mro__
            for name, each in vars(kind).items()
            if isinstance(each, Option)
        }
        return {name: inspect.getattr_static(cls, name) for name in found}

    @classmethod
    def _rules(cls) -> Iterator[Rule]:
        return (rule for kind in cls.__mro__ for rule in vars(kind).get("RULES", ()))

    @classmethod
    def applicable(cls, given: Collection[str], layers: list[Mapping[str, Any]]) -> dict[str, Any]:
        """The defaults that apply beside the options given. An earlier layer wins over a later one."""
        taken: dict[str, Any] = {}
        rules = list(cls._rules())
        for layer in layers:
            settled = {*given, *taken}
            for name in layer.keys() - settled:
                if not any(
                    rule.displaces(name, given, settled) for rule in rules if not isinstance(rule, Needs)
                ):
                    taken[name] = layer[name]
        needs = [rule for rule in rules if isinstance(rule, Needs)]
        while idle := {name for rule in needs for name in rule.broken_by({*given, *taken})} & taken.keys():
            taken = {name: value for name, value in taken.items() if name not in idle}
        return dict(sorted(taken.items()))

    def __post_init__(self) -> None:
        options = self.options()
        given = {name for name, each in options.items() if _is_given(getattr(self, name), each.default)}
        for rule in self._rules():
            if not isinstance(rule, Unless) and (broken := rule.broken_by(given)):
                spelt = [_in_message(options[name]) for name in broken]
                if message := rule.message(spelt):
                    raise InputError(message)

    def but(self, **changes: Any) -> Self:
        """The same request with other values, which are already in base units."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), **changes)
        return other

    def as_dict(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}


def _is_given(value: Any, default: Any) -> bool:
    return value is not None and value is not default and not (isinstance(value, tuple) and not value)


def _in_message(option: Option[Any, Any]) -> str:
    return f"the {option.name}" if option.flag.positional else f"`--{option.spelt}`"


def verb(
    kind: Callable[Arguments, Asked],
) -> Callable[[Callable[[Asked], Answer]], Callable[Arguments, Answer]]:
    """Turn a function of a request into one that takes the request's fields as its arguments."""

    def decorate(answer: Callable[[Asked], Answer]) -> Callable[Arguments, Answer]:
        @functools.wraps(answer)
        def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Answer:
            return answer(kind(*arguments, **options))

        declared: Any = kind
        lines = [f"    {name}: {each.flag.help}" for name, each in declared.options().items()]
        call.__doc__ = "\n".join([inspect.cleandoc(kind.__doc__ or ""), "", "Args:", *lines])
        signature = inspect.signature(kind)
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        vars(call)["__signature__"] = inspect.Signature(
            bare, return_annotation=answer.__annotations__["return"]
        )
        return call

    return decorate


class OfTables(Protocol[Arguments, Found]):
    """Python's types cannot put any number of tables before a set of keywords, so one and two are listed."""

    @overload
    def __call__(self, table: object, /, *none: Arguments.args, **options: Arguments.kwargs) -> Found: ...

    @overload
    def __call__(
        self, first: object, second: object, /, *none: Arguments.args, **options: Arguments.kwargs
    ) -> Found: ...

    @overload
    def __call__(
        self, first: object, second: object, third: object, /, *more: object, **options: Any
    ) -> Found: ...


def verb_of_tables(
    kind: Callable[Arguments, Asked], answer: Callable[[Asked], Answer]
) -> OfTables[Arguments, Answer]:
    """As `verb`, where the first field gathers all the positional arguments."""
    plain: Any = verb(kind)(answer)
    declared: Any = kind
    field, parameters = next(iter(declared.options())), dict(inspect.signature(plain).parameters)

    @functools.wraps(plain)
    def call(*tables: object, **options: Any) -> Any:
        return plain(**{field: tables}, **options)

    del parameters[field]
    first = inspect.Parameter(field, inspect.Parameter.VAR_POSITIONAL)
    vars(call)["__signature__"] = inspect.signature(plain).replace(parameters=[first, *parameters.values()])
    call.__name__ = call.__qualname__ = answer.__name__.lstrip("_")
    return cast(OfTables[Arguments, Answer], call)
