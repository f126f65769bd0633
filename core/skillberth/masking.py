"""Hides secret values in text and in byte streams, also in the encodings that tools print by accident.

This catches accidents only: code that can read a value can print it in a form not known here.
Standard library only, because the broker imports it.
"""

import base64
import json
import re
import string
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

MASK = "[redacted]"
SHORTEST = 4  # A shorter value occurs all over ordinary output, where the masks would reveal it.
MOST_LINES = 256  # The gateway searches all tool output for each line of a secret.

_SHORTEST_FRAGMENT = 6
_URL_SAFE = bytes.maketrans(b"+/", b"-_")
# `base64` and `xxd -p` wrap their output. A line break counts as wrapping only after a long run of such
# characters, so that short lines are not held back.
_RUN = 32
_ENCODING_CHARACTERS = f"{string.ascii_letters}{string.digits}+/_-".encode()
# This table reduces a text to "e" for those characters, "n" for line breaks and "." for the rest.
_KINDS = bytes(ord("e" if c in _ENCODING_CHARACTERS else "n" if c in b"\r\n" else ".") for c in range(256))
_RUN_AND_BREAK = b"e" * _RUN + b"n"

_SAMPLED_FROM = 32 * 1024
_SAMPLES = 10  # Bytes are sampled so densely that this many in a row fall inside any secret.
_TAIL_STEP = 4096
_LONG_LINE = 24
# A line as wide as wrapped base64 or hex may be continued by the next one.
_CONTINUED = re.compile(rb"(?:[A-Za-z0-9+/]{60}|[A-Za-z0-9_-]{60})(?:\r\n|[\r\n])\Z")


def mask(text: str, values: Iterable[str]) -> str:
    masker = StreamMasker(values)
    data = text.encode("utf-8", "surrogatepass")
    return (masker.feed(data) + masker.flush()).decode("utf-8", "surrogatepass")


class StreamMasker:
    """Masks a stream, with the same result however it is cut. It holds back only what may begin a secret.

    A caller who chooses the input and sees the pieces can therefore guess a secret byte by byte.
    Use BlindMasker for such a caller.
    """

    def __init__(self, values: Iterable[str], *, keep_length: bool = False) -> None:
        """With `keep_length`, each byte of a secret becomes an asterisk, so sizes and offsets stay true."""
        self._keep_length = keep_length
        variants = {variant for value in values for variant in (value, value.strip())}
        self._forms = {form for value in variants if len(value) >= SHORTEST for form in _forms(value)}
        self._window = 2 * (max(map(len, self._forms), default=0) + _RUN + 2)
        self._buffer = b""
        self._done = 0  # how much of the buffer has been passed on
        self._ends_masked = False  # whether what has been passed on ends in a mask
        self.count = 0  # how many places have been masked

    def finds_nothing_in(self, whole: bytes) -> bool:
        """A quick way to learn that masking a short text would leave it as it is."""
        return not any(_wraps(whole)) and not any(form in whole for form in self._forms)

    def feed(self, chunk: bytes) -> bytes:
        if not self._forms:
            return chunk
        self._buffer += chunk
        return self._release(final=False)

    def flush(self) -> bytes:
        rest = self._release(final=True)
        self._buffer, self._done, self._ends_masked = b"", 0, False
        return rest

    def _release(self, *, final: bool) -> bytes:
        buffer, done = self._buffer, self._done
        views = self._views_to_search(buffer)
        spans = [span for view in views for form in self._forms for span in view.matches(form)]
        hold = len(buffer) if final else self._hold_from(views)
        pieces = []
        for start, end in sorted(spans):
            if start > hold:
                break
            if end > done and (start >= done or not self._ends_masked):  # Overlapping matches share one mask.
                pieces += [buffer[done:start], b"" if self._keep_length else MASK.encode()]
                self.count += 1
                self._ends_masked = True
            if self._keep_length:
                pieces.append(b"*" * (end - max(start, done)))
            done = max(done, end)
        pieces.append(buffer[done:hold])
        self._ends_masked &= hold <= done
        dropped = max(0, len(buffer) - self._window)
        self._buffer, self._done = buffer[dropped:], max(done, hold) - dropped
        return b"".join(pieces)

    def _views_to_search(self, buffer: bytes) -> list["_View"]:
        return _views(buffer)

    def _hold_from(self, views: list["_View"]) -> int:
        return min(view.unfinished(form) for view in views for form in self._forms)


class BlindMasker(StreamMasker):
    """Holds back a tail of fixed size, so the pieces that it gives say nothing of a partial match."""

    def __init__(self, values: Iterable[str], *, keep_length: bool = False) -> None:
        super().__init__(values, keep_length=keep_length)
        self._window += -self._window % _TAIL_STEP  # Rounding up also hides a secret's exact length.

    def _views_to_search(self, buffer: bytes) -> list["_View"]:
        """Most large downloads are binary, and a sample of their bytes shows that they hold no secret."""
        if len(buffer) > _SAMPLED_FROM and (step := min(map(len, self._forms), default=0) // _SAMPLES) > 1:
            alphabet = set(b"\r\n".join((b"", *self._forms)))
            sample = buffer[::step].translate(bytes(byte in alphabet for byte in range(256)))
            if b"\1" * _SAMPLES not in sample:
                return []
        return _views(buffer)

    def _hold_from(self, views: list["_View"]) -> int:
        return max(0, len(self._buffer) - self._window)


class LineMasker(BlindMasker):
    """Holds back a fixed tail as its base class does, but passes finished lines on at once.

    It cannot wait for the rest of a secret of several lines, so it also masks each long line of one.
    """

    def __init__(self, values: Iterable[str], *, keep_length: bool = False) -> None:
        values = list(values)
        lines = (line.strip() for value in values for line in value.splitlines())
        super().__init__(values, keep_length=keep_length)
        self._forms |= {
            form
            for line in lines
            if len(line) >= _LONG_LINE and not line.startswith("-----")  # Every PEM file has these lines.
            for form in _forms(line)
        }

    def _hold_from(self, views: list["_View"]) -> int:
        buffer, earliest = self._buffer, super()._hold_from(views)
        end = len(buffer)
        while (end := max(buffer.rfind(b"\n", earliest, end), buffer.rfind(b"\r", earliest, end))) >= 0:
            if not _CONTINUED.search(buffer, max(0, end - 61), end + 1):
                return end + 1
        return earliest


class _View:
    """The buffer with some spans left out. Results are positions in the whole buffer."""

    def __init__(self, buffer: bytes, gaps: Iterable[tuple[int, int]] = ()) -> None:
        self._size = len(buffer)
        self._starts, self._origins = [0], [0]
        pieces = []
        for start, end in gaps:
            pieces.append(buffer[self._origins[-1] : start])
            self._starts.append(self._starts[-1] + len(pieces[-1]))
            self._origins.append(end)
        self._data = b"".join([*pieces, buffer[self._origins[-1] :]])

    def matches(self, form: bytes) -> Iterator[tuple[int, int]]:
        at = -1
        while (at := self._data.find(form, at + 1)) >= 0:
            yield self._origin(at), self._origin(at + len(form) - 1) + 1

    def unfinished(self, form: bytes) -> int:
        """Where a match begins that the next chunk could complete, or else the end."""
        at = max(len(self._data) - len(form), -1)
        while (at := self._data.find(form[:1], at + 1)) >= 0:
            if form.startswith(self._data[at:]):
                return self._origin(at)
        return self._size

    def _origin(self, position: int) -> int:
        piece = bisect_right(self._starts, position) - 1
        return self._origins[piece] + position - self._starts[piece]


def _views(buffer: bytes) -> list[_View]:
    wraps = list(_wraps(buffer))
    return [_View(buffer), _View(buffer, wraps)] if wraps else [_View(buffer)]


def _wraps(buffer: bytes) -> Iterator[tuple[int, int]]:
    """The line breaks that follow a long run. A regular expression takes eight times as long to find them."""
    kinds, at = buffer.translate(_KINDS), 0
    while (at := kinds.find(_RUN_AND_BREAK, at)) >= 0:
        at += _RUN
        yield at, at + (2 if buffer.startswith(b"\r\n", at) else 1)


def _forms(value: str) -> Iterator[bytes]:
    raw = value.encode("utf-8", "surrogatepass")
    for text in (value, raw.hex(), raw.hex().upper(), *_escaped(value), *_url_encoded(raw)):
        yield text.encode("utf-8", "surrogatepass")
    for form in _base64_encoded(raw):
        if len(form) >= _SHORTEST_FRAGMENT:
            yield from (form, form.translate(_URL_SAFE))


def _escaped(value: str) -> Iterator[str]:
    yield repr(value)[1:-1]
    for ascii_only in (True, False):
        text = json.dumps(value, ensure_ascii=ascii_only)[1:-1]
        yield text
        yield text.replace("/", "\\/")  # PHP
        yield re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", text)  # Go


def _url_encoded(raw: bytes) -> Iterator[str]:
    for text in (quote(raw, safe=""), quote(raw), quote(raw, safe="!'()*"), quote_plus(raw)):
        yield text
        yield re.sub("%..", lambda found: found[0].lower(), text)


def _base64_encoded(raw: bytes) -> Iterator[bytes]:
    # The first `shared` characters also depend on the bytes before the secret.
    for offset, shared in enumerate((0, 2, 3)):
        padded = bytes(offset) + raw
        encoded = base64.b64encode(padded)
        yield encoded[shared : len(padded) * 4 // 3]  # The secret is followed by more bytes.
        yield encoded[shared:].rstrip(b"=")  # The secret is last.
