"""Code that sleeps while other threads compute for it, and code that only sleeps.

The cases run in a process of their own, since a library's pool stays for good.
"""

import json
import os

import pytest

from support import run_script

CASES = """
    import hashlib, json, os, threading, time
    from concurrent.futures import ThreadPoolExecutor
    from tokenizers import Tokenizer, models, pre_tokenizers
    import feedrail as fr

    tokenizer = Tokenizer(models.WordLevel({"a": 0}, "a"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    texts, block = ["a " * 2000] * 8, bytes(32 << 20)
    clerks = ThreadPoolExecutor(64)

    def tokenise(batch):
        tokenizer.encode_batch(texts)
        return batch

    def own_threads(batch):  # They live long enough to be sampled, also on a busy machine.
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(hashlib.sha512, [block] * 2))
        return batch

    def nap(batch):
        time.sleep(0.05)
        return batch

    def awaits_io(batch):
        return clerks.submit(nap, batch).result()

    def run(work, as_hook=False, step=lambda: None):
        ds = fr.range(32 * 16, override_num_blocks=32)
        ds = ds if as_hook else ds.map_batches(work)
        began = time.process_time()
        for _ in ds.iter_batches(batch_size=16, collate_fn=work if as_hook else None):
            step()
        used, figures = time.process_time() - began, ds.stats().to_dict()
        loop, last = figures["iterator"], figures["operators"][-1]
        usage = loop["usage"]["collate"] if as_hook else last["usage"]
        width = loop["prefetch_batches"] if as_hook else last["concurrency"]
        return usage["behaviour"], usage["computing_s"] / used, width, figures["machine"]["cores"]

    tokenise(None)  # The library's threads are older than any run.
    found = {
        "function": run(tokenise),
        "hook": run(tokenise, as_hook=True),
        "own threads": run(own_threads),
    }
    def keep_busy():
        while True:
            tokenizer.encode_batch(texts[:2])
    threading.Thread(target=keep_busy, daemon=True).start()
    found["nap"], found["future"] = run(nap), run(awaits_io)
    print(json.dumps(found), flush=True)
    os._exit(0)
"""


@pytest.fixture(scope="module")
def found():
    if not os.path.exists("/proc/thread-self/syscall"):
        pytest.skip("the kernel does not tell what a thread waits for")
    return json.loads(run_script(CASES, env=os.environ | {"TOKENIZERS_PARALLELISM": "true"}))


@pytest.mark.parametrize("case", ["function", "hook", "own threads"])
def test_what_other_threads_compute_for_a_call_is_its_own(found, case):
    behaviour, share_of_process, width, cores = found[case]
    assert behaviour == "computes" and share_of_process > 0.3
    assert width <= max(10, 4 * cores)


@pytest.mark.parametrize("case", ["nap", "future"])
def test_a_call_that_waits_beside_busy_threads_sleeps_and_is_widened(found, case):
    behaviour, _, width, cores = found[case]
    assert behaviour == "sleeps"
    assert width > min(cores, 4)
