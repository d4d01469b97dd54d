"""Trains a tiny language model on two corpora of JSON Lines, and resumes on any number of ranks.

    torchrun --nproc-per-node 2 examples/train_language_model.py run/ --steps 20
    torchrun --nproc-per-node 4 examples/train_language_model.py run/ --steps 40

The second command goes on from the first one's checkpoint. It prints the sequences' checksums and
the losses that one run of 40 steps would. Needs `tokenizers`, and fetches GPT-2's tokenizer.

The corpora are `prose/` and `code/` in the given folder. If those are missing, they are made of
the help texts and the modules of this Python, by the Python Software Foundation.
"""

import argparse
import json
import sysconfig
import zlib
from pathlib import Path
from pydoc_data.topics import topics

import pyarrow as pa
import torch
import torch.distributed as dist
from torch import nn

import feedrail as fr

WEIGHTS = {"prose": 0.7, "code": 0.3}
VOCABULARY, END_OF_TEXT = 50_257, 50_256
LENGTH, WIDTH = 64, 32
GLOBAL_BATCH = 8  # Also the number of streams, so it runs on 1, 2, 4 or 8 ranks.


def write_corpora(folder: Path) -> None:
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[:40]
    texts = {"prose": topics.values(), "code": [path.read_text("utf-8") for path in modules]}
    for name in WEIGHTS:
        if (folder / name).exists():
            continue
        (folder / name).mkdir(parents=True)
        documents = [part for text in texts[name] for part in text.split("\n\n") if part.strip()]
        for number in range(4):
            with pa.output_stream(folder / name / f"{number}.jsonl.zst") as file:
                for document in documents[number::4]:
                    file.write(json.dumps({"text": document}).encode() + b"\n")


def make_loader(folder: Path, tokenizer: str) -> fr.Loader:
    packed = {
        name: fr.read_json(folder / name)
        .shuffle()
        .repeat()
        .tokenize("text", tokenizer)
        .pack("input_ids", LENGTH + 1, separator=END_OF_TEXT, positions=True, segments=True)
        for name in WEIGHTS
    }
    rows = fr.mix(packed, WEIGHTS).shard(streams=GLOBAL_BATCH)
    batch_size = GLOBAL_BATCH // dist.get_world_size()
    return rows.iter_torch_batches(batch_size=batch_size, dtypes=torch.int64)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(LENGTH, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 1, 4 * WIDTH, dropout=0, batch_first=True)
        nn.init.normal_(self.tokens.weight, std=0.02)
        nn.init.normal_(self.positions.weight, std=0.02)

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        """The mean loss of predicting each next token."""
        given = {name: column[:, :-1] for name, column in batch.items()}
        # A token sees the earlier ones of its own document.
        segments = given["segment_ids"]
        sees = (segments[:, :, None] == segments[:, None, :]).tril()
        hidden = self.tokens(given["input_ids"]) + self.positions(given["position_ids"])
        logits = self.layer(hidden, src_mask=~sees) @ self.tokens.weight.T
        return nn.functional.cross_entropy(
            logits.flatten(0, 1), batch["input_ids"][:, 1:].flatten()
        )


def train(folder: Path, checkpoint: Path, steps: int, tokenizer: str) -> None:
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Model())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    loader = make_loader(folder, tokenizer)
    done = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        loader.load_state_dict(saved["loader"])
        done = saved["steps"]
    if done >= steps:
        return

    with loader:
        for step, batch in enumerate(loader, done + 1):
            optimizer.zero_grad()
            loss = model(batch)
            loss.backward()
            optimizer.step()
            checksum = sum(zlib.crc32(row.numpy()) for row in batch["input_ids"])
            sums = torch.tensor(
                [checksum, loss.item() / dist.get_world_size()], dtype=torch.float64
            )
            dist.all_reduce(sums)
            if dist.get_rank() == 0:
                print(f"step {step}: sequences {int(sums[0]):x}, loss {sums[1]:.5f}")
            if step == steps:
                break
        position = loader.state_dict(gather=True)
    if dist.get_rank() == 0:
        states = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(states | {"loader": position, "steps": steps}, checkpoint.with_suffix(".new"))
        checkpoint.with_suffix(".new").replace(checkpoint)
        print(loader.stats())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="for the corpora and the checkpoint")
    parser.add_argument("--steps", type=int, default=40, help="where to stop (default: 40)")
    parser.add_argument("--tokenizer", default="gpt2", help="GPT-2's, by its name or its path")
    options = parser.parse_args()
    dist.init_process_group("gloo")
    if dist.get_rank() == 0:
        write_corpora(options.folder)
    dist.barrier()
    train(options.folder, options.folder / "checkpoint.pt", options.steps, options.tokenizer)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
