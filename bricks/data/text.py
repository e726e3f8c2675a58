"""Text files with one sentence on each line."""

from __future__ import annotations

import gzip
import hashlib
import os
import re
import weakref
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TextIO

from bricks.data.datasets import Dataset
from bricks.data.iterators import EpochIterator

# A byte that could not be decoded, or the NUL that UTF-16 has beside each ASCII letter.
_MISREAD = re.compile("[\0\udc80-\udcff]")
_SAMPLES, _SAMPLE_BYTES = 32, 256


class Lines(EpochIterator):
    """The lines of several files, without their endings. A file is opened by the first read from it."""

    def __init__(self, paths: Sequence[Path], encoding: str) -> None:
        self.paths, self.encoding = paths, encoding
        self.index, self.number, self._offset = 0, 0, 0
        self._file: TextIO | None = None

    @property
    def place(self) -> str:
        """Where the last line came from."""
        return f"{self.paths[self.index]}, line {self.number}"

    @property
    def jumps(self) -> bool:
        return self._file is None  # Forked copies would share the offset of an open file.

    def __next__(self) -> str:
        while self.index < len(self.paths):
            line = self._read()
            if self.number == 1:
                line = line.removeprefix("\ufeff")
            if line:
                if ("\0" in line or not line.isascii()) and (found := _MISREAD.search(line)):
                    raise self._encoding_error(" has a NUL" if found[0] == "\0" else "")
                if self.number == 1 and line[-1] != "\n" and "\r" in line[:-1]:
                    raise ValueError(f"{self.place}: the file has CR but no LF. End its lines with LF or CRLF.")
                return line.removesuffix("\n").removesuffix("\r")
            self.close()
            self.index, self.number, self._offset = self.index + 1, 0, 0
        raise StopIteration

    def _read(self) -> str:
        path = self.paths[self.index]
        self.number += 1
        try:
            if self._file is None:
                opener: Any = gzip.open if path.suffix == ".gz" else open
                # A lone CR does not end a line, or it would shift one of two parallel files.
                file = self._file = opener(path, "rt", encoding=self.encoding, errors="surrogateescape", newline="\n")
                self._close_file = weakref.finalize(self, file.close)
                file.seek(self._offset)
            return self._file.readline()
        except UnicodeError:  # Some encodings fail for a whole block, which starts at or before the bad line.
            raise self._encoding_error(" or soon after") from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{self.place}: the compressed file is damaged ({error}).") from None

    def _encoding_error(self, detail: str = "") -> ValueError:
        return ValueError(
            f"{self.place}{detail}: the text is not {self.encoding}. Give TextFile the file's encoding, "
            "such as encoding='cp1252' or encoding='utf-16'."
        )

    def close(self) -> None:
        if self._file is not None:
            self._offset, self._file = self._file.tell(), None
            self._close_file()

    def state_dict(self) -> dict[str, Any]:
        offset = self._offset if self._file is None else self._file.tell()
        return {"file": self.index, "line": self.number, "offset": str(offset)}  # It can have more than 64 bits.

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.close()
        self.index, self.number, self._offset = state["file"], state["line"], int(state["offset"])


class TextFile(Dataset):
    """One example for each line of ``files``: the list of the numbers that ``dictionary`` gives its tokens.

    Tokens are the words between white space, or with ``level="character"`` the characters of the stripped line.
    ``preprocess`` first changes the line. ``bos_token`` and ``eos_token`` surround each example, and ``unk_token``
    stands for a token that the dictionary lacks; None turns each off. A file whose name ends in .gz is unpacked. ::

        sentences = TextFile(["train.txt"], {"<S>": 0, "</S>": 1, "<UNK>": 2, "cat": 3}, preprocess=str.lower)
        stream = Padding(BucketByLength(sentences.get_example_stream(), 32), time_major=True)
    """

    provides_sources = ("features",)
    unsaved_attributes = ("_dictionary_digest",)

    def __init__(
        self,
        files: Sequence[str | os.PathLike[str]] | str | os.PathLike[str],
        dictionary: Mapping[str, int],
        bos_token: str | None = "<S>",
        eos_token: str | None = "</S>",
        unk_token: str | None = "<UNK>",
        level: str = "word",
        preprocess: Callable[[str], str] | None = None,
        encoding: str | None = None,
    ) -> None:
        super().__init__()
        self.files = [Path(file).absolute() for file in ([files] if isinstance(files, str | os.PathLike) else files)]
        if not self.files:
            raise ValueError("TextFile was given no files.")
        for path in self.files:
            if not path.is_file():
                raise FileNotFoundError(f"TextFile cannot read {path}, which is not a file.")
        for name, token in (("bos_token", bos_token), ("eos_token", eos_token), ("unk_token", unk_token)):
            if token is not None and token not in dictionary:
                raise ValueError(f"The dictionary lacks the {name} {token!r}. Add it, or pass {name}=None.")
        if level not in ("word", "character"):
            raise ValueError(f"level must be 'word' or 'character', not {level!r}.")
        self.dictionary, self.level, self.preprocess = dictionary, level, preprocess
        self.bos_token, self.eos_token, self.unk_token = bos_token, eos_token, unk_token
        self.encoding = encoding or "utf-8"

    def open(self) -> Lines:
        return Lines(self.files, self.encoding)

    def close(self, state: Lines) -> None:
        state.close()

    def get_data(self, state: Any = None, request: Any = None) -> tuple[Any, ...]:
        if state is None or request is not None:
            raise ValueError("A TextFile is read in order. Use Batch(dataset.get_example_stream(), ConstantScheme(n)).")
        line, dictionary = next(state), self.dictionary
        if self.preprocess is not None:
            try:
                line = self.preprocess(line)
            except StopIteration as error:
                raise RuntimeError(f"{state.place}: preprocess raised StopIteration.") from error
        tokens = line.split() if self.level == "word" else line.strip()
        if self.unk_token is not None:
            find, unknown = dictionary.get, dictionary[self.unk_token]
            numbers = [find(token, unknown) for token in tokens]
        else:
            try:
                numbers = [dictionary[token] for token in tokens]
            except KeyError as error:
                raise ValueError(
                    f"{state.place}: the dictionary lacks {error}. Add it, or give an unk_token."
                ) from None
        if self.bos_token is not None:
            numbers.insert(0, dictionary[self.bos_token])
        if self.eos_token is not None:
            numbers.append(dictionary[self.eos_token])
        return (numbers,)

    @cached_property
    def _dictionary_digest(self) -> str:
        # All of it: one that is built from a set numbers its words differently in each process.
        entries = sorted(f"{token!a} {number}" for token, number in self.dictionary.items())
        return hashlib.sha256("\n".join(entries).encode()).hexdigest()[:16]

    def fingerprint(self) -> dict[str, Any]:
        sizes, digest = [path.stat().st_size for path in self.files], hashlib.sha256()
        samples = max(_SAMPLES // len(sizes), 1)
        for path, size in list(zip(self.files, sizes, strict=True))[:: len(sizes) // _SAMPLES + 1]:
            with path.open("rb") as file:
                for sample in range(samples):
                    file.seek(size * sample // samples)
                    digest.update(file.read(_SAMPLE_BYTES))
        return {
            "number of files": len(sizes),
            "number of bytes": sum(sizes),
            "hash of the text": digest.hexdigest()[:16],
            "hash of the dictionary": self._dictionary_digest,
        }
