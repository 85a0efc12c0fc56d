"""Recursion over nested Arrow types and arrays, and the conversions that Arrow's `cast` lacks."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

# Arrow has no `filter` or `take` for its view types, so they are cast to these.
VIEW_TO_LARGE_TYPE = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_LIST_FACTORIES = {
    pa.ListType: pa.list_,
    pa.LargeListType: pa.large_list,
    pa.ListViewType: pa.list_view,
    pa.LargeListViewType: pa.large_list_view,
}


def is_list(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is a list type in any layout. A map is a list of entries."""
    return isinstance(data_type, (*_LIST_FACTORIES, pa.FixedSizeListType))


def is_encoded(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is dictionary-encoded or run-end encoded."""
    return isinstance(data_type, pa.DictionaryType | pa.RunEndEncodedType)


def get_child_types(data_type: pa.DataType) -> list[pa.DataType]:
    """Return the types nested directly in `data_type`: its storage type, value type or field types."""
    if isinstance(data_type, pa.BaseExtensionType):
        return [data_type.storage_type]
    if is_encoded(data_type):
        return [data_type.value_type]
    return [data_type.field(index).type for index in range(data_type.num_fields)]


def contains_type(data_type: pa.DataType, predicate: Callable[[pa.DataType], bool]) -> bool:
    """Return whether `data_type`, or a type at any depth in it, satisfies `predicate`."""
    return predicate(data_type) or any(contains_type(child, predicate) for child in get_child_types(data_type))


def replace_child_types(data_type: pa.DataType, child_types: list[pa.DataType]) -> pa.DataType:
    """Return `data_type` with `child_types`. An extension type whose storage changes becomes that storage type."""
    if child_types == get_child_types(data_type):
        return data_type
    if isinstance(data_type, pa.BaseExtensionType):
        return child_types[0]
    if pa.types.is_dictionary(data_type):
        return pa.dictionary(data_type.index_type, child_types[0], data_type.ordered)
    if pa.types.is_run_end_encoded(data_type):
        return pa.run_end_encoded(data_type.run_end_type, child_types[0])
    if pa.types.is_map(data_type):
        return pa.map_(*child_types[0].fields, keys_sorted=data_type.keys_sorted)
    fields = [data_type.field(index).with_type(child) for index, child in enumerate(child_types)]
    if pa.types.is_struct(data_type):
        return pa.struct(fields)
    if pa.types.is_union(data_type):
        return pa.union(fields, data_type.mode, data_type.type_codes)
    if pa.types.is_fixed_size_list(data_type):
        return pa.list_(fields[0], data_type.list_size)
    return _LIST_FACTORIES[type(data_type)](fields[0])


def map_type(data_type: pa.DataType, transform: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """Apply `transform` at every depth of `data_type`, to children before their parent."""
    child_types = [map_type(child, transform) for child in get_child_types(data_type)]
    return transform(replace_child_types(data_type, child_types))


def map_schema(schema: pa.Schema, transform: Callable[[pa.DataType], pa.DataType]) -> pa.Schema:
    """Apply `map_type` with `transform` to every field of `schema`."""
    return pa.schema([field.with_type(map_type(field.type, transform)) for field in schema], schema.metadata)


def to_selectable_type(data_type: pa.DataType) -> pa.DataType:
    """Return a type that supports `filter` and `take` in place of `data_type`. Use it with `map_type`."""
    if pa.types.is_run_end_encoded(data_type):
        return data_type.value_type
    is_view = pa.types.is_string_view(data_type) or pa.types.is_binary_view(data_type)
    return VIEW_TO_LARGE_TYPE[data_type] if is_view else data_type


def to_plain_type(data_type: pa.DataType) -> pa.DataType:
    """Return `data_type` without a view layout, run-end encoding or dictionary encoding. Use it with `map_type`."""
    if not pa.types.is_dictionary(data_type):
        return to_selectable_type(data_type)
    # The decoded values can exceed the 2 GiB that 32-bit offsets address.
    return pa.large_string() if pa.types.is_string(data_type.value_type) else data_type.value_type


def widen_dictionary_index(data_type: pa.DataType, value_count: int) -> pa.DataType:
    """Return `data_type` with a dictionary index that addresses `value_count` values. Use it with `map_type`."""
    if pa.types.is_dictionary(data_type) and value_count > np.iinfo(str(data_type.index_type)).max + 1:
        return pa.dictionary(pa.int32(), data_type.value_type, data_type.ordered)
    return data_type


def get_children(array: pa.Array) -> list[pa.Array]:
    """Return the child arrays of `array`, in the order of `get_child_types`."""
    if isinstance(array.type, pa.BaseExtensionType):
        return [array.storage]
    if pa.types.is_dictionary(array.type):
        return [array.dictionary]
    if pa.types.is_struct(array.type) or pa.types.is_union(array.type):
        return [array.field(index) for index in range(array.type.num_fields)]
    return [array.values] if array.type.num_fields else []


def replace_children(array: pa.Array, children: list[pa.Array], data_type: pa.DataType) -> pa.Array:
    """Return an array of `data_type` with the validity and offsets of `array`, a struct, union, list or map."""
    if pa.types.is_struct(data_type):
        validity = array.is_valid().buffers()[1] if array.null_count else None
        return pa.Array.from_buffers(data_type, len(array), [validity], children=children)
    buffers = array.buffers()[: array.type.num_buffers]
    if pa.types.is_union(data_type) and data_type.mode == "sparse":  # whose children are already sliced
        type_codes = buffers[1].slice(array.offset) if len(array) else buffers[1]
        return pa.Array.from_buffers(data_type, len(array), [None, type_codes], children=children)
    return pa.Array.from_buffers(data_type, len(array), buffers, offset=array.offset, children=children)


def iterate_arrays(array: pa.Array, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], pa.Array]]:
    """Yield `array` and its descendants, each after the child indices that lead to it."""
    yield path, array
    for index, child in enumerate(get_children(array)):
        yield from iterate_arrays(child, (*path, index))


def convert_array(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Convert `array` to the type `target`.

    Returns:
        The converted array. Struct fields that `array` lacks are null.

    Raises:
        ArrowInvalid: An integer or a time is outside the range that `target` holds exactly.
    """
    source = array.type
    if source == target:
        return array
    if pa.types.is_null(source):
        return pa.nulls(len(array), target)
    if isinstance(source, pa.BaseExtensionType):
        return convert_array(array.storage, target)
    if isinstance(target, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(target, convert_array(array, target.storage_type))
    if pa.types.is_dictionary(source) and pa.types.is_dictionary(target):
        values = convert_array(array.dictionary, target.value_type)
        return pa.DictionaryArray.from_arrays(array.indices.cast(target.index_type), values, ordered=target.ordered)
    if is_encoded(source):
        return convert_array(_decode_array(array), target)
    if pa.types.is_run_end_encoded(target):
        return _encode_runs(array, target)
    if pa.types.is_nested(source):
        return _convert_nested(array, target)
    return array.cast(target)


def convert_column(column: pa.ChunkedArray, target: pa.DataType) -> pa.ChunkedArray:
    """Apply `convert_array` with `target` to every chunk of `column`."""
    if column.type == target:
        return column
    return pa.chunked_array([convert_array(chunk, target) for chunk in column.chunks], target)


def convert_table(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return `table` with the types of `schema`, whose fields correspond to its columns by position."""
    return pa.Table.from_arrays(list(map(convert_column, table.columns, schema.types, strict=True)), schema=schema)


def _convert_nested(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Convert the struct, union, list or map `array` to `target`, by converting its children."""
    source = array.type
    children = get_children(array)
    if pa.types.is_struct(source) and pa.types.is_map(target):  # a struct without fields
        offsets = pa.array(np.zeros(len(array) + 1, np.int32))
        keys = pa.nulls(0, target.key_type)
        return pa.MapArray.from_arrays(offsets, keys, pa.nulls(0, target.item_type), target, mask=array.is_null())
    if pa.types.is_struct(source) and source.names != target.names:
        children_by_name = dict(zip(source.names, children, strict=True))
        children = [children_by_name.get(name, pa.nulls(len(array))) for name in target.names]
    children = list(map(convert_array, children, get_child_types(target), strict=True))
    if source.id == target.id:
        return replace_children(array, children, target)
    lists = replace_children(array, children, replace_child_types(source, get_child_types(target)))
    offsets = np.append(0, lists.value_lengths().fill_null(0).to_numpy().cumsum(dtype=np.int64))
    return pa.LargeListArray.from_arrays(offsets, lists.flatten(), target, mask=lists.is_null())


def _decode_array(array: pa.Array) -> pa.Array:
    """Expand the dictionary-encoded or run-end encoded `array` into its plain values."""
    values = convert_array(get_children(array)[0], map_type(array.type, to_plain_type))
    if pa.types.is_dictionary(array.type):
        return values.take(array.indices)
    positions = np.arange(array.offset, array.offset + len(array))
    return values.take(np.from_dlpack(array.run_ends).searchsorted(positions, "right"))


def _encode_runs(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Run-end encode `array` as `target`. Values that are not of a primitive or string type get one run each."""
    import pyarrow.compute as pc

    if get_child_types(array.type):
        run_ends = pa.array(np.arange(1, len(array) + 1), target.run_end_type)
        values = array
    else:
        runs = pc.run_end_encode(array, run_end_type=target.run_end_type)
        run_ends = runs.run_ends
        values = runs.values
    return pa.RunEndEncodedArray.from_arrays(run_ends, convert_array(values, target.value_type), target)
