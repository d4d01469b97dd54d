import datetime
import itertools
import warnings
from functools import partial

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from plans import PLANS, shuffled
from torch.utils.data import DataLoader

import feedrail as fr
from feedrail.accelerate import _peers, prepare

# Each is an epoch and the batches that the loop has had of it. Every third ends an accumulation.
SAVES = [(0, 3), (1, 4), (1, "all")]


def accelerator(accumulate=1, **options):
    config = DataLoaderConfiguration(**options)
    return Accelerator(cpu=True, gradient_accumulation_steps=accumulate, dataloader_config=config)


def refusal(action):
    try:
        action()
    except ValueError as error:
        return str(error)


def train(folder, plan, resume=None):
    """The epoch and rows of each batch, whether it was a repeat, and whether the optimizer ran."""
    acc = accelerator(accumulate=3)
    model = torch.nn.Linear(1, 1)
    torch.nn.init.ones_(model.weight), torch.nn.init.zeros_(model.bias)
    model, optimizer = acc.prepare(model, torch.optim.SGD(model.parameters(), 1e-3))
    loader = prepare(acc, PLANS[plan][0]().iter_torch_batches(batch_size=12 // acc.num_processes))
    if resume:
        acc.load_state(folder / f"accelerate-{plan}-{resume[0]}-{resume[1]}")
    steps = []
    for epoch in range(loader.epoch, 3):
        for number, batch in enumerate(loader, 1):
            with acc.accumulate(model):
                acc.backward(model(batch["id"][:, None] / 90).square().mean())
                optimizer.step()
                optimizer.zero_grad()
            steps.append([epoch, batch["id"].tolist(), loader.is_repeat, acc.sync_gradients])
            if not resume and (epoch, number) in SAVES:
                acc.save_state(folder / f"accelerate-{plan}-{epoch}-{number}")
        if not resume and (epoch, "all") in SAVES:
            acc.save_state(folder / f"accelerate-{plan}-{epoch}-all")
    acc.wait_for_everyone()
    return {"steps": steps, "weight": acc.unwrap_model(model).weight.item()}


def evaluate():
    acc, found = accelerator(), {}
    for rows, batch_size in [(33, 4), (33, 5), (1, 4), (0, 4)]:
        loader = prepare(acc, fr.range(rows).iter_torch_batches(batch_size=batch_size))
        ids, names, means, steps = [], [], [], 0
        for batch in loader:
            ids += acc.gather_for_metrics(batch)["id"].tolist()
            names += acc.gather_for_metrics([str(each) for each in batch["id"].tolist()])
            means += acc.gather_for_metrics(batch["id"].double().mean().repeat(batch_size)).tolist()
            steps += 1
        found[f"{rows}/{batch_size}"] = [ids, names, sum(means), steps, len(loader)]
    stock = acc.prepare(DataLoader(range(33), batch_size=4))
    found["stock"] = [each for batch in stock for each in acc.gather_for_metrics(batch).tolist()]
    return found


def split_batches():
    acc = accelerator(split_batches=True)
    loader = prepare(acc, fr.range(24).to_torch(batch_size=8))
    odd = refusal(lambda: prepare(acc, fr.range(24).to_torch(batch_size=7)))
    return [[len(batch["id"]) for batch in loader], odd]


def replicas():
    """Both processes are of one rank, as in a tensor-parallel group."""
    acc = accelerator()
    loader = prepare(acc, shuffled(9).shard(0, 1).iter_torch_batches(batch_size=4))
    return [
        [batch["id"].tolist(), acc.gather_for_metrics(batch["id"]).tolist()] for batch in loader
    ]


def after_a_break(folder):
    def loader_of(acc):
        return prepare(acc, shuffled(40).iter_torch_batches(batch_size=4))

    acc, rows = accelerator(), []
    for batch in loader_of(acc):
        rows += batch["id"].tolist()
        if len(rows) == 8:
            break
    acc.save_state(folder / "break")
    acc.wait_for_everyone()
    acc = accelerator()
    loader = loader_of(acc)
    acc.load_state(folder / "break")
    skipping = refusal(lambda: acc.skip_first_batches(loader, 2))
    return [rows + [each for batch in loader for each in batch["id"].tolist()], skipping]


def long_accumulation(folder):
    """Its beginning lies further back than the engine remembers."""

    def rows(resume):
        acc, found = accelerator(accumulate=12), []
        loader = prepare(acc, shuffled(60).iter_torch_batches(batch_size=1, epoch=0))
        if resume:
            acc.load_state(folder / f"long-{resume}")
        for number, batch in enumerate(loader, 1):
            with acc.accumulate():
                found += batch["id"].tolist()
            if not resume and number in (18, 19, 23):
                acc.save_state(folder / f"long-{number}")
        acc.wait_for_everyone()
        return found

    return [rows(resume) for resume in (None, 18, 19, 23)]


def in_a_dataloader():
    acc, batches = accelerator(), fr.range(8).to_torch(batch_size=2)
    loader = prepare(acc, DataLoader(batches, batch_size=None, collate_fn=lambda b: b["id"] * 10))
    rows = [each for batch in loader for each in acc.gather_for_metrics(batch).tolist()]
    return [rows, refusal(lambda: prepare(acc, DataLoader(batches, batch_size=4)))]


def plain(ds, batch_size=4, **options):
    acc = accelerator(**options)
    return acc, acc.prepare(DataLoader(ds.to_torch(batch_size=batch_size), batch_size=None))


def rows_through(acc, loader):
    return [each for batch in loader for each in acc.gather_for_metrics(batch["id"]).tolist()]


def plain_routes():
    found = {}
    for name, ds in {"unsharded": shuffled(33), "sharded": shuffled(33).shard()}.items():
        acc, loader = plain(ds)
        found[name] = [len(loader), rows_through(acc, loader), rows_through(acc, loader)]
    found["saving"] = refusal(loader.dataset.state_dict)
    loader.set_epoch(1)
    state = loader.dataset.state_dict()
    acc, loader = plain(shuffled(33).shard())
    loader.dataset.load_state_dict(state)
    found["resumed"] = rows_through(acc, loader)

    refused = {
        "not dispatched": lambda: plain(shuffled(32).shard(), dispatch_batches=False),
        "given rank": lambda: plain(shuffled(32).shard(acc.process_index, 2)),
        "rows per rank": lambda: plain(shuffled(32).shard(rows_per_rank=16)),
        "blocks": lambda: plain(shuffled(32), None),
    }
    found["refused"] = {
        name: refusal(lambda m=make: rows_through(*m())) for name, make in refused.items()
    }
    bare = fr.range(32).shard().iter_torch_batches(batch_size=4)
    skipped = acc.skip_first_batches(bare, 3)
    found["skipped"] = [len(skipped), [batch["id"].tolist() for batch in skipped]]
    return found


def peeks(folder):
    def loader_of(acc):
        return prepare(acc, shuffled(40).iter_torch_batches(batch_size=4))

    def rows(batches):
        return [batch["id"].tolist() for batch in batches]

    acc = accelerator()
    found = {"whole": rows(loader_of(accelerator()))}
    loader = loader_of(acc)
    found["peeked"] = rows(next(iter(loader)) for _ in range(2))
    found["epoch"], found["after"] = loader.epoch, rows(itertools.islice(loader, 2))
    acc.save_state(folder / "peek")
    acc.wait_for_everyone()
    acc = accelerator()
    loader = loader_of(acc)
    acc.load_state(folder / "peek")
    next(iter(loader))
    found["resumed"] = rows(loader)

    optimizer, found["trained"] = torch.optim.SGD(torch.nn.Linear(1, 1).parameters()), []
    for _ in range(2):
        found["trained"] += rows([next(iter(loader))])
        optimizer.step()
    return found


def mistakes(folder):
    acc = accelerator()
    rank = acc.process_index
    found = {
        "seeds": refusal(lambda: prepare(acc, fr.range(8).shuffle(seed=rank).iter_torch_batches())),
        "rows": refusal(lambda: prepare(acc, fr.range(8 + rank).shard().iter_torch_batches())),
        "loader": refusal(lambda: acc.prepare(fr.range(8).iter_torch_batches())),
        "to_torch": refusal(lambda: acc.prepare(fr.range(8).to_torch())),
        "sharded": refusal(lambda: acc.prepare(fr.range(8).shard().iter_torch_batches())),
    }
    list(prepare(acc, fr.range(8).iter_torch_batches()))
    acc.save_state(folder / "evaluated")
    acc.wait_for_everyone()
    acc = accelerator()
    loader = prepare(acc, fr.range(9).iter_torch_batches())
    with warnings.catch_warnings(record=True) as warned:
        acc.load_state(folder / "evaluated")
    found["changed"] = [loader.epoch, str(warned[-1].message), rows_through(acc, loader)]
    found["begun"] = refusal(lambda: acc.load_state(folder / "peek"))
    return found


def saving_alone(folder):
    """It leaves the group broken, so it goes last."""
    acc, found = accelerator(), {}
    patience, _peers._WAIT_FOR_OTHERS = _peers._WAIT_FOR_OTHERS, datetime.timedelta(seconds=0.1)
    between = prepare(acc, shuffled(40).iter_torch_batches(batch_size=4))
    between.load_state_dict(between.state_dict())
    for name, ds in {"sharded": shuffled(40).shard(), "unsharded": shuffled(40)}.items():
        list(itertools.islice(prepare(acc, ds.iter_torch_batches(batch_size=4)), 2))
        if acc.is_main_process:
            found[name] = refusal(lambda: acc.save_state(folder / "alone"))
        acc.wait_for_everyone()
    _peers._WAIT_FOR_OTHERS = patience
    _peers._GROUPS.clear()
    return found


def scenarios(folder, ranks):
    yield "gathered", evaluate
    for plan in PLANS:
        if ranks == 2:
            yield f"accelerate-{plan}", partial(train, folder, plan)
        for save in SAVES:
            yield f"accelerate-{plan}-{save[0]}-{save[1]}", partial(train, folder, plan, save)
    if ranks == 2:
        yield "split", split_batches
        yield "replicas", replicas
        yield "break", partial(after_a_break, folder)
        yield "long", partial(long_accumulation, folder)
        yield "dataloader", in_a_dataloader
        yield "peeks", partial(peeks, folder)
        yield "mistakes", partial(mistakes, folder)
        yield "plain", plain_routes
        yield "alone", partial(saving_alone, folder)
