"""A checkpoint's tokenizer, set up so that users' text is only ever text and is never cut."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, normalizers

_CONTROL_TOKENS = {"[": r"(?:PAD|CLS|SEP|UNK|MASK)\]", "<": r"(?:/?s|pad|unk|mask)>"}  # first character: the rest


class Encoder:
    def __init__(self, tokenizer_file: Path) -> None:
        tokenizer: Any = Tokenizer.from_file(str(tokenizer_file))
        # The vocabulary itself holds "[SEP]" and the like, so a user's copy has to be spelt apart.
        spell_apart = [
            normalizers.Replace(Regex(rf"{re.escape(c)}(?={n})"), f"{c} ") for c, n in _CONTROL_TOKENS.items()
        ]
        tokenizer.normalizer = normalizers.Sequence([*filter(None, [tokenizer.normalizer]), *spell_apart])
        # optimum's environment holds tokenizers below 1.0, which has another interface.
        if hasattr(tokenizer, "compile"):
            tokenizer.truncation = tokenizer.padding = None
            self._encode: Callable[..., Any] = partial(tokenizer.compile().encode, encode_special_tokens=True)
            self.pair: Callable[[str, str], Any] = lambda first, second: self._encode((first, second))
        else:
            tokenizer.no_truncation()
            tokenizer.no_padding()
            tokenizer.encode_special_tokens = True
            self._encode = self.pair = tokenizer.encode
        self.frame: list[int] = self._encode("").ids  # what stands around a text: [CLS] and [SEP]

    def __call__(self, text: str) -> list[int]:
        tokens: list[int] = self._encode(text, add_special_tokens=False).ids
        return tokens
