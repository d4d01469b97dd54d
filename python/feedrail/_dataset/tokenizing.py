"""The method of `Dataset` that turns text into tokens."""

from typing import Any, Self

from .._arguments import optional_integer
from .._functions.tokenizer import encoder_for
from .._plan.planned import Planned


class Tokenizing(Planned):
    def tokenize(
        self,
        column: str,
        tokenizer: Any,
        *,
        name: str = "input_ids",
        add_special_tokens: bool = True,
        max_length: int | None = None,
    ) -> Self:
        """Replaces a column of text by lists of int32 tokens.

        Null stays null, and an empty text has only the special tokens. The padding and truncation
        that a tokenizer has saved are ignored. A loader state fits only the same tokens.

        Args:
            column: Of strings.
            tokenizer: A `tokenizers.Tokenizer` or a fast tokenizer of `transformers`, which is
                copied; the path of a tokenizer.json or of its folder; or a name on the Hugging
                Face Hub, such as "gpt2" or "owner/model@revision".
            name: Of the column of tokens.
            add_special_tokens: Whether a text gets those that the tokenizer's template puts
                around it, such as Llama's first token or BERT's [CLS] and [SEP]. GPT-2 has none.
            max_length: Cuts each text to this many tokens, the special ones included.
        """
        for argument, given in (("column", column), ("name", name)):
            if not isinstance(given, str):
                raise TypeError(f"{argument} must be the name of one column, not {given!r}.")
        if not isinstance(add_special_tokens, bool):
            raise TypeError(
                f"add_special_tokens must be True or False, not {add_special_tokens!r}."
            )
        max_length = optional_integer("max_length", max_length, 1)
        encoder = encoder_for(tokenizer, add_special_tokens, max_length)
        return self._then(
            "tokenize", encoder=encoder, column=column, name=name, tokenizer=encoder.digest
        )
