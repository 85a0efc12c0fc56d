"""Conversion of chat transcripts to text."""

from collections.abc import Iterable, Mapping
from typing import Any

from nearkin.errors import RowTypeError

_MESSAGE_KEYS = (("role", "content"), ("from", "value"))  # the role key and content key of each supported format
_IGNORED_CONTENT_KEYS = ("type", "id")


def format_chat(messages: Iterable[Any], row_index: int) -> str:
    """Join the messages of a chat into one text.

    Args:
        messages: The messages. System messages are omitted, and tool calls are part of their message.
        row_index: The chat's row, for error messages.

    Returns:
        The text of each message, separated by newlines.

    Raises:
        RowTypeError: A message is not in a supported format.
    """
    texts = []
    for message in messages:
        keys = _detect_message_keys(message)
        if keys is None:
            problem = f"has {message!r:.60}, but a chat message is {{role, content}} or {{from, value}}."
            raise RowTypeError(row_index, problem)
        role_key, content_key = keys
        if str(message[role_key]).lower() != "system":
            texts.append(_format_content([message.get(content_key), message.get("tool_calls")]))
    return "\n".join(texts)


def _detect_message_keys(message: Any) -> tuple[str, str] | None:
    """Return the role key and content key that `message` uses, or None if it is not a chat message."""
    if isinstance(message, Mapping):
        for role_key, content_key in _MESSAGE_KEYS:
            if message.get(role_key) is not None and (content_key in message or "tool_calls" in message):
                return role_key, content_key
    return None


def _format_content(content: Any) -> str:
    """Flatten `content`, a text or a list of parts. A part that is not text gives its values, such as an image URL."""
    if isinstance(content, Mapping):
        return _format_content([content[key] for key in sorted(content) if key not in _IGNORED_CONTENT_KEYS])
    if isinstance(content, Iterable) and not isinstance(content, str | bytes):
        return "\n".join(filter(None, map(_format_content, content)))
    return "" if content is None else str(content)
