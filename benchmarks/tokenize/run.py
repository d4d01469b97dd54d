"""Text to packed tokens with GPT-2's tokenizer, beside the tokenizer alone, datasets and Grain.

3,000 documents become batches of 8 rows of 2,048 tokens. Feedrail reads them from Parquet, and the
others have them in memory. `encode_batch` alone neither takes the ids out nor packs them; nor does
`encode_batch_fast`, which the other contenders call. An untimed pass warms each contender and
checks its tokens. The first run takes the tokenizer from the Hugging Face cache, or downloads it.
"""

import os
from functools import partial
from pathlib import Path

from benchmarks.harness.driver import (
    Contender,
    Worker,
    Workers,
    alternate,
    cached,
    chosen,
    parse_options,
    require_same,
)
from benchmarks.harness.report import Report, at_least
from benchmarks.tokenize.data import BATCH_SIZE, DOCUMENTS, LENGTH

# Contenders have a home folder of their own.
HF_HOME = {"HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))}

FEEDRAIL = Contender("Feedrail", "benchmarks.tokenize.with_feedrail", peer=False)
ALONE = Contender("encode_batch", "benchmarks.tokenize.with_tokenizers", env=HF_HOME)
FAST = Contender("encode_batch_fast", ALONE.module)
HUGGING_FACE = Contender(
    "Hugging Face", "benchmarks.tokenize.with_hugging_face", env={"HF_HUB_OFFLINE": "1"}
)
GRAIN = Contender("Grain", "benchmarks.tokenize.with_grain")


def main():
    options = parse_options(__doc__)

    def generate(folder):
        with Worker(ALONE, options) as worker:
            worker.call("generate", folder=folder)
            return worker.call("read", **files_in(folder), method=ALONE.name, verify=True).value

    def trial(contender):
        method = {"method": contender.name} if contender in (ALONE, FAST) else {}
        read = partial(workers[contender].call, "read", **files_in(folder), **method)
        require_same(contender.name, read(verify=True).value, expected)

        def million_tokens_per_second():
            reply = read()
            padding = reply.value - expected["tokens"]
            require_same(contender.name, 0 <= padding < LENGTH * BATCH_SIZE, True)
            return expected["tokens"] / reply.seconds / 1e6

        return million_tokens_per_second

    folder, expected = cached(options, "tokenize", DOCUMENTS, generate)
    with Report("tokenize", options) as report, Workers(options) as workers:
        contenders = chosen(options, FEEDRAIL, ALONE, FAST, HUGGING_FACE, GRAIN)
        samples = alternate({each.name: trial(each) for each in contenders}, options.repeats)
        report.add("Text to packed tokens, million tokens/s", samples, {ALONE.name: at_least(0.9)})


def files_in(folder):
    return {"file": folder / "texts.parquet", "tokenizer": folder / "tokenizer.json"}


if __name__ == "__main__":
    main()
