"""What Numba's named tuples lack."""

from typing import TypeVar

from fastnms.cpu.lang.primitive import Use, Value, as_first, lowers
from fastnms.cpu.lang.scalars import same_type

__all__ = ["replace"]

Record = TypeVar("Record", bound=tuple[object, ...])


def replace(record: Record, name: str, value: object) -> Record:
    """`record._replace(name=value)`. The name is a constant, and the field keeps its type."""
    old = getattr(record, name)
    new = same_type(value, old) if isinstance(old, float) else value
    return record._replace(**{name: new})  # type: ignore[attr-defined]


@lowers(replace, as_first)
def _(use: Use, record: Value, name: Value, value: Value) -> Value:
    position = use.types[0].fields.index(use.types[1].literal_value)
    return use.builder.insert_value(record, use.cast(value, 2, use.types[0][position]), position)
