"""Tokenising with the `tokenizers` library, which is imported only when it is used."""

import functools
import hashlib
import json
import os
import re
import weakref
from typing import Any, NamedTuple

from .. import _core
from .._errors import DataError, StorageError, UsageError
from .._plan.planned import Portable

_FILE = "tokenizer.json"
_HUB_NAME = re.compile(r"(?P<name>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>.+))?")
_CONVERT = "Pass transformers.AutoTokenizer.from_pretrained(...), which converts older formats."
# The parts of a tokenizer.json that have no bearing on the ids which `Encoder` gives.
_IGNORED_PARTS = ("version", "truncation", "padding", "decoder")


def _library() -> Any:
    try:
        import tokenizers
    except ImportError as error:
        raise ImportError(
            'tokenize needs tokenizers: pip install tokenizers, or the extra ".[tokenizers]".'
        ) from error
    return tokenizers


class Rules(NamedTuple):
    """What decides the tokens, beside a tokenizer.json."""

    adds_special_tokens: bool
    splits_special_tokens: bool  # The text of one is encoded like any other.
    max_length: int | None
    cuts_left: bool


class Encoder(Portable):
    """Called for batches of texts, from many threads. It has its own copy of the tokenizer."""

    def __init__(self, text: str, rules: Rules) -> None:
        self._text, self._rules = text, rules
        self._tokenizer = own = _library().Tokenizer.from_str(text)
        _refuse_sampling(own)
        own.encode_special_tokens = rules.splits_special_tokens
        own.no_padding()
        own.no_truncation()
        if rules.max_length is not None:
            added = own.num_special_tokens_to_add(False) if rules.adds_special_tokens else 0
            if rules.max_length <= added:
                raise UsageError(f"max_length must be above the {added} special tokens.")
            own.enable_truncation(
                rules.max_length, direction="left" if rules.cuts_left else "right"
            )
        _prepare_for_forks()

    def __reduce__(self) -> tuple[Any, ...]:
        return _shared_encoder, (self._text, self._rules)

    def slot(self) -> _core.Slot:
        return _core.text_encoder(self)

    def __call__(self, texts: list[str]) -> Any:
        """The library lets go of the GIL, and spreads the texts over its own threads."""
        adds = self._rules.adds_special_tokens
        try:
            return self._tokenizer.encode_batch_fast(texts, add_special_tokens=adds)
        except Exception as error:  # It has no classes of its own.
            raise DataError(f"the tokenizer cannot encode a text: {error}") from error

    @functools.cached_property
    def digest(self) -> str:
        """Loader states hold it. It does not depend on how the tokenizer was written down."""
        parts = json.loads(self._tokenizer.to_str(), object_hook=_without_unset)
        content = {name: part for name, part in parts.items() if name not in _IGNORED_PARTS}
        rules = _without_unset(self._rules._asdict())
        return hashlib.sha256(json.dumps([content, rules], sort_keys=True).encode()).hexdigest()


def _without_unset(entries: dict[str, Any]) -> dict[str, Any]:
    """A later version of the library writes its new options too, switched off."""
    return {k: v for k, v in entries.items() if v is not None and v is not False and v != ""}


_encoders: weakref.WeakValueDictionary[tuple[bytes, Rules], Encoder] = weakref.WeakValueDictionary()


def _shared_encoder(text: str, rules: Rules) -> Encoder:
    """The datasets of a mixture as a rule have one tokenizer, which may take 100 MB."""
    key = hashlib.sha256(text.encode()).digest(), rules
    return _encoders.get(key) or _encoders.setdefault(key, Encoder(text, rules))


@functools.cache
def _prepare_for_forks() -> None:
    """A child has none of the library's threads. It does without them by itself, unless the
    variable says to use them: then it would wait for ever."""

    def stay_on_own_threads() -> None:
        if "TOKENIZERS_PARALLELISM" in os.environ:
            os.environ["TOKENIZERS_PARALLELISM"] = "false"

    os.register_at_fork(after_in_child=stay_on_own_threads)


def _refuse_sampling(tokenizer: Any) -> None:
    model = tokenizer.model
    for option in ("dropout", "alpha"):  # of BPE, and of Unigram
        if getattr(model, option, None):
            raise UsageError(
                f"the tokenizer's model has {option}={getattr(model, option):g}, so it draws its "
                "tokens at random, and takes no seed: no run could be repeated or resumed. Set "
                f"model.{option} = None on the tokenizers.Tokenizer, or call it in map_batches."
            )


def encoder_for(tokenizer: Any, add_special_tokens: bool, max_length: int | None) -> Encoder:
    library = _library()
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = _load(_file_of(tokenizer))
    backend = getattr(tokenizer, "backend_tokenizer", None) or getattr(
        tokenizer, "_tokenizer", tokenizer
    )
    if not isinstance(backend, library.Tokenizer):
        raise TypeError(
            "tokenizer must be a tokenizers.Tokenizer, a fast tokenizer of transformers, a path or "
            f"a name on the Hugging Face Hub, not {type(tokenizer).__name__}. Call any other in "
            "map_batches."
        )
    _refuse_sampling(backend)  # Not all of that is saved.
    try:
        text = backend.to_str()
    except Exception as error:
        raise UsageError(f"the tokenizer cannot be copied: {error}. Use map_batches.") from None
    # transformers keeps these settings itself, and hands them to the backend with each call.
    splits = getattr(tokenizer, "split_special_tokens", backend.encode_special_tokens)
    side = getattr(tokenizer, "truncation_side", (backend.truncation or {}).get("direction"))
    cuts_left = max_length is not None and side == "left"
    return _shared_encoder(text, Rules(add_special_tokens, bool(splits), max_length, cuts_left))


def _load(path: str) -> Any:
    with open(path, "rb") as file:
        content = file.read()
    try:
        return _library().Tokenizer.from_buffer(content)
    except Exception as error:
        raise DataError(f"{path} is no {_FILE}: {error}. {_CONVERT}") from None


def _file_of(given: str | os.PathLike[str]) -> str:
    path = os.path.expanduser(os.fspath(given))
    if os.path.isdir(path):
        if not os.path.exists(file := os.path.join(path, _FILE)):
            raise FileNotFoundError(f"the folder {path!r} has no {_FILE}. {_CONVERT}")
        return file
    if os.path.exists(path):
        return path
    named = _HUB_NAME.fullmatch(path) if isinstance(given, str) else None
    if named is None or path.endswith(".json"):
        raise FileNotFoundError(f"the tokenizer {path!r} is no local file or folder.")
    return _from_hub(named["name"], named["revision"])


def _from_hub(name: str, revision: str | None) -> str:
    from huggingface_hub import errors, hf_hub_download

    try:
        return str(hf_hub_download(name, _FILE, revision=revision))
    except errors.GatedRepoError:
        raise PermissionError(
            f"the tokenizer {name!r} is gated. Ask for access on its page of the Hugging Face "
            "Hub, and set HF_TOKEN or run: hf auth login."
        ) from None
    except errors.RevisionNotFoundError:
        raise FileNotFoundError(f"the tokenizer {name!r} has no revision {revision!r}.") from None
    except errors.LocalEntryNotFoundError:
        raise StorageError(
            f"the tokenizer {name!r} is neither a local path nor in the Hugging Face cache, and "
            "the Hub cannot be reached."
        ) from None
    except errors.EntryNotFoundError:
        raise FileNotFoundError(f"{name!r} on the Hub has no {_FILE}. {_CONVERT}") from None
    except errors.HfHubHTTPError as error:
        if (status := error.response.status_code) not in (401, 404):
            raise StorageError(f"the tokenizer {name!r}: the Hub answered HTTP {status}.") from None
        raise FileNotFoundError(
            f"the tokenizer {name!r} is neither a local path nor on the Hugging Face Hub. If it "
            "is private, set HF_TOKEN or run: hf auth login."
        ) from None
