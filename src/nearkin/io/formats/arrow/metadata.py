"""The compression codec of an Arrow IPC file or stream.

PyArrow does not expose it, so it is read from the FlatBuffers tables of Arrow's File.fbs and Message.fbs.
"""

import io
import struct

import pyarrow as pa

_CODECS = ("lz4", "zstd")

# Field indices, each named by its FlatBuffers table and field.
_FOOTER_RECORD_BATCHES = 3
_MESSAGE_HEADER = 2
_RECORD_BATCH_COMPRESSION = 3
_COMPRESSION_CODEC = 0
_FILE_TRAILER = struct.Struct("<i6s")  # the footer's length, and the magic bytes
_OFFSET = struct.Struct("<i")
_VTABLE_ENTRY = struct.Struct("<H")
_VTABLE_HEADER_ENTRIES = 2
_BLOCK_VECTOR = struct.Struct("<iq")  # its length, and the file offset of its first block


def read_ipc_codec(stream: pa.NativeFile, *, is_stream: bool) -> str | None:
    """Return the codec of the first record batch, or None if it is uncompressed or there is none.

    `is_stream` is whether `stream` has the IPC streaming format rather than the IPC file format.
    """
    position = 0 if is_stream else _find_first_batch(stream)
    if position is None:
        return None
    stream.seek(position)
    messages = pa.ipc.MessageReader.open_stream(stream)
    message = next((message for message in messages if message.type == "record batch"), None)
    if message is None:
        return None
    content = message.metadata.to_pybytes()
    table_position = _dereference_offset(content, 0)
    for field_index in (_MESSAGE_HEADER, _RECORD_BATCH_COMPRESSION):
        field_position = _find_field(content, table_position, field_index)
        if field_position is None:
            return None
        table_position = _dereference_offset(content, field_position)
    field_position = _find_field(content, table_position, _COMPRESSION_CODEC)
    return _CODECS[0 if field_position is None else content[field_position]]


def _find_first_batch(stream: pa.NativeFile) -> int | None:
    """Return the byte offset of the first record batch in the IPC file `stream`, or None if it has none."""
    stream.seek(-_FILE_TRAILER.size, io.SEEK_END)
    footer_length, _ = _FILE_TRAILER.unpack(stream.read(_FILE_TRAILER.size))
    stream.seek(-_FILE_TRAILER.size - footer_length, io.SEEK_END)
    footer = stream.read(footer_length)
    field_position = _find_field(footer, _dereference_offset(footer, 0), _FOOTER_RECORD_BATCHES)
    if field_position is None:
        return None
    vector_position = _dereference_offset(footer, field_position)
    [block_count] = _OFFSET.unpack_from(footer, vector_position)
    if not block_count:
        return None
    _, first_block_offset = _BLOCK_VECTOR.unpack_from(footer, vector_position)
    return int(first_block_offset)


def _dereference_offset(content: bytes, position: int) -> int:
    """Return the position in `content` to which the relative offset stored at `position` points."""
    return position + int(_OFFSET.unpack_from(content, position)[0])


def _find_field(content: bytes, table_position: int, field_index: int) -> int | None:
    """Return the position of field `field_index` of the table at `table_position`, or None if it has its default."""
    vtable_position = table_position - _OFFSET.unpack_from(content, table_position)[0]
    entry_offset = (_VTABLE_HEADER_ENTRIES + field_index) * _VTABLE_ENTRY.size
    if entry_offset >= _VTABLE_ENTRY.unpack_from(content, vtable_position)[0]:
        return None
    offset = int(_VTABLE_ENTRY.unpack_from(content, vtable_position + entry_offset)[0])
    return table_position + offset if offset else None
