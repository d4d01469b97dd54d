import os
import shutil
import time
from functools import partial

import numpy as np
import torch
import transformers
from accelerate_scenarios import refusal
from plans import PLANS, shuffled

import feedrail as fr
from feedrail.transformers import Trainer
from support.sequences import word_tokenizer

RANKS = int(os.environ["WORLD_SIZE"])


class Model(torch.nn.Module):
    """Its loss is the mean over a step's rows on all ranks, and its output each row's id."""

    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.zeros(90))

    def forward(self, id, labels=None, num_items_in_batch=None, **others):
        losses = self.weights[id] * self.training + id
        rows = len(id) if num_items_in_batch is None else num_items_in_batch
        return {"loss": losses.sum() / rows, "logits": id}


class Recorder(transformers.TrainerCallback):
    """Each step's rows over all ranks, from which weights have a gradient."""

    def __init__(self):
        self.steps = []

    def on_pre_optimizer_step(self, args, state, control, model, **others):
        gradient = model.weights.grad
        self.rows = gradient.nonzero().flatten().tolist()
        self.is_mean = torch.allclose(gradient[self.rows], torch.tensor(1 / len(self.rows)))

    def on_step_end(self, args, state, control, **others):
        self.steps.append([state.global_step, state.epoch, self.rows, self.is_mean])


def labelled(ds):
    return ds.map(lambda row: {"id": row["id"], "label": row["id"], "unused": "text"})


def trainer(folder, data=None, kind=Trainer, callbacks=(), named=None, model=None, **options):
    defaults = {
        "per_device_train_batch_size": 6 // RANKS,
        "per_device_eval_batch_size": 4,
        "gradient_accumulation_steps": 2,
        "num_train_epochs": 3,
        "save_strategy": "no",
        "max_grad_norm": 0,
        "logging_strategy": "no",
    }
    args = transformers.TrainingArguments(
        folder, use_cpu=True, disable_tqdm=True, report_to="none", **defaults | options
    )
    recorder = Recorder()
    callbacks = [*callbacks] if model else [recorder, *callbacks]
    made = kind(model or Model(), args, train_dataset=data, callbacks=callbacks, **named or {})
    made.steps = recorder.steps
    return made


def train(folder, plan, resume=None):
    folder = folder / f"trainer-{plan}"
    saving = {} if resume else {"save_strategy": "steps", "save_steps": 1}
    made = trainer(folder, labelled(PLANS[plan][0]()), **saving)
    if resume == "boundary":
        resume = len(PLANS[plan][1]) // -12 * -2
    made.train(resume and str(folder / f"checkpoint-{resume}"))
    made.accelerator.wait_for_everyone()
    rate = made.lr_scheduler.get_last_lr()[0]
    return {"steps": made.steps, "rate": rate, "weights": made.model.weights.tolist()}


def without_replay(folder):
    """An endless dataset, of which a resumed run has to read nothing from before."""
    read = []

    def run(max_steps, resume):
        ds = fr.range(90, override_num_blocks=90).map(lambda row: read.append(row["id"]) or row)
        made = trainer(
            folder / "endless", labelled(ds).repeat(), max_steps=max_steps, save_strategy="steps"
        )
        made.train(resume)
        made.accelerator.wait_for_everyone()
        return made.steps

    before = run(3, None)
    read.clear()
    after = run(5, True)
    return {"steps": before + after, "read": read[:3]}


class Interrupter(transformers.TrainerCallback):
    """Saves as a signal makes the Trainer do: once the step's batches have been fetched."""

    def on_pre_optimizer_step(self, args, state, control, **others):
        if state.global_step == 5:
            self.trainer._save_checkpoint(self.trainer.model, None)


def saved_within_a_step(folder):
    interrupter = Interrupter()
    first = trainer(folder / "within", labelled(shuffled(65)), callbacks=[interrupter])
    interrupter.trainer = first
    first.train()
    first.accelerator.wait_for_everyone()
    second = trainer(folder / "within", labelled(shuffled(65)))
    second.train(True)
    return [first.steps, second.steps]


def other_runs(folder):
    def steps(data, resume=None, **options):
        made = trainer(folder / "other", data, **options)
        made.train(resume)
        return made.steps

    def resized(accumulate):
        made = trainer(folder / "other", ds, gradient_accumulation_steps=accumulate)
        made.train(str(folder / "trainer-unsharded/checkpoint-7"))
        return made.steps, made.lr_scheduler.get_last_lr()[0]

    checkpoint = folder / f"stock-{os.environ['RANK']}"
    shutil.copytree(folder / "trainer-unsharded/checkpoint-2", checkpoint)
    (checkpoint / "feedrail_loader.json").unlink()
    ds = labelled(shuffled(65))
    loader = ds.rename_columns({"label": "labels"}).iter_torch_batches(batch_size=3)
    sampled = labelled(shuffled(90).filter(lambda row: fr.rng().random() < 0.6))
    return {
        "loader": steps(loader),
        "arrays": steps(
            ds.drop_columns("unused").cast({"label": "int32"}).iter_batches(batch_size=3)
        ),
        "unused collator": refusal(lambda: steps(loader, named={"data_collator": print})),
        "larger": resized(5),
        "smaller": resized(1),
        "collator": steps(ds, named={"data_collator": transformers.DefaultDataCollator()}),
        "max_steps": steps(ds, max_steps=8),
        "half": steps(ds, num_train_epochs=1.5),
        "varying": steps(sampled, num_train_epochs=5, gradient_accumulation_steps=1),
        "sampled": [
            [each for batch in shard.iter_batches(epoch=epoch) for each in batch["id"].tolist()]
            for shard in [sampled.shard(remainder="keep")]
            for epoch in range(5)
        ],
        "finished": steps(ds, str(folder / "trainer-unsharded/checkpoint-18")),
        "no state": refusal(lambda: steps(ds, str(checkpoint))),
        "ignored": steps(ds, str(checkpoint), ignore_data_skip=True),
        "endless": refusal(lambda: steps(ds.repeat())),
        "list": steps([{"id": each, "label": each} for each in range(12)]),
    }


class OwnStep(Trainer):
    def training_step(self, model, inputs, num_items_in_batch=None):
        assert torch.equal(inputs["id"], inputs["labels"])
        loss, _ = self.compute_loss(model, inputs, True, num_items_in_batch)
        self.accelerator.backward(loss)
        return loss.detach()


def repeats(folder):
    """The second rank's last batch is a copy of the first one's."""
    found = {}
    for name, options in {
        "own step": {"kind": OwnStep},
        "own tokens": {"average_tokens_across_devices": False},
    }.items():
        ds = labelled(fr.range(7))
        made = trainer(folder, ds, num_train_epochs=1, gradient_accumulation_steps=1, **options)
        made.train()
        found[name] = made.steps
    return found


def empty_share(folder):
    def steps(resume):
        ds = labelled(fr.range(90).filter(lambda row: row["id"] >= 45)).repeat()
        made = trainer(folder / "empty", ds, max_steps=3, save_strategy="steps", save_steps=1)
        made.train(resume)
        made.accelerator.wait_for_everyone()
        return made.steps

    return [steps(None), steps(str(folder / "empty/checkpoint-1"))]


def own_collator(folder):
    running, most = [], []

    def collate(rows):
        running.append(rows)
        time.sleep(0.002)
        most.append(len(running))
        running.pop()
        return {"id": torch.stack([row["id"] for row in rows])}

    ds = fr.range(48).map(lambda row: {"id": torch.tensor(row["id"])}).with_options(threads=4)
    made = trainer(folder, ds, named={"data_collator": collate}, num_train_epochs=1)
    made.train()
    return [made.steps, max(most)]


def generation(folder):
    class Generating(Trainer, transformers.Seq2SeqTrainer):
        pass

    sizes = {"d_model": 4, "d_kv": 4, "d_ff": 4, "num_layers": 1, "num_heads": 1}
    config = transformers.T5Config(vocab_size=20, decoder_start_token_id=0, **sizes)
    args = transformers.Seq2SeqTrainingArguments(
        folder, use_cpu=True, report_to="none", predict_with_generate=True, generation_max_length=3
    )
    rows = [{"input_ids": [n] * 3, "labels": [n] * 2} for n in range(2, 19)]
    made = Generating(transformers.T5ForConditionalGeneration(config), args)
    output = made.predict(fr.from_items(rows))
    return [len(output.predictions), output.label_ids[:, 0].tolist()]


def evaluate(folder):
    datasets = {
        "plain": fr.range(33),
        "sharded": fr.range(33).shard(),
        "padded": fr.range(33).shard(remainder="pad"),
        "skewed": PLANS["skewed"][0](),
        "limited": PLANS["limited"][0](),
        "union": fr.range(20).union(fr.range(13)),
        "shuffled": shuffled(33),
        "one": fr.range(1),
    }
    found = {}
    for name, ds in datasets.items():
        seen = []

        def compute_metrics(results, seen=seen):
            seen.append([results.predictions.tolist(), results.label_ids.tolist()])
            return {}

        made = trainer(folder, named={"compute_metrics": compute_metrics})
        found[name] = {
            "loss": made.evaluate(labelled(ds))["eval_loss"],
            "seen": seen[0],
            "predicted": made.predict(labelled(ds)).predictions.tolist(),
        }
    as_objects = trainer(folder, eval_use_gather_object=True)
    found["objects"] = as_objects.evaluate(labelled(fr.range(33)))["eval_loss"]
    found["order"] = [row["id"] for row in shuffled(33).take_all()]

    both = {"a": labelled(fr.range(33)), "b": labelled(fr.range(7))}
    made = trainer(
        folder,
        labelled(shuffled(65)),
        named={"eval_dataset": both},
        eval_strategy="steps",
        eval_steps=4,
    )
    made.train()
    found["during"] = [
        made.steps,
        [e["eval_a_loss"] for e in made.state.log_history if "eval_a_loss" in e],
    ]
    return found


def stock(folder):
    def steps(**named):
        ds = labelled(shuffled(72)).select_columns(["id"]).shard().to_torch(batch_size=3)
        made = trainer(
            folder,
            ds,
            transformers.Trainer,
            named=named,
            per_device_train_batch_size=1,
            num_train_epochs=1,
        )
        made.train()
        return made.steps

    return {"default": refusal(steps), "unwrapped": steps(data_collator=lambda batches: batches[0])}


def default_collation(folder):
    rows = [
        {"id": [1, 2], "label": 0.5, "labels": None, "text": "a", "image": np.ones((2, 2, 3), "u1")}
    ] * 6
    ds = fr.from_items(rows).drop_columns("labels").cast({"label": "float64"})
    (batch,) = trainer(folder, ds, remove_unused_columns=False).get_train_dataloader()
    expected = transformers.default_data_collator(ds.take(6 // RANKS))
    ragged = trainer(folder, fr.from_items([{"id": [1] * (n % 2)} for n in range(12)]))
    try:
        list(ragged.get_train_dataloader())
    except fr.Error as error:
        message = str(error)
    return [
        *({k: [str(v.dtype), v.tolist()] for k, v in b.items()} for b in (batch, expected)),
        message,
    ]


def masks(folder):
    """What a real model is given, in a whole run and in a resumed one."""
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=word_tokenizer(), pad_token="?", mask_token="b"
    )
    masking = transformers.DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.5)
    ds = fr.from_items([{"input_ids": [1] * (9 + n % 5)} for n in range(24)]).shuffle(seed=1)
    sizes = {"hidden_size": 12, "num_hidden_layers": 1, "intermediate_size": 12}

    def run(collator, resume):
        transformers.set_seed(0)
        model, given = (
            transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=3, **sizes)),
            [],
        )
        model.register_forward_pre_hook(
            lambda _, args, inputs: given.append(inputs["labels"].tolist()), with_kwargs=True
        )
        options = {"save_strategy": "steps", "save_steps": 3, "num_train_epochs": 2}
        made = trainer(
            folder / "masks", ds, model=model, named={"data_collator": collator}, **options
        )
        made.train(resume)
        made.accelerator.wait_for_everyone()
        return given, sum(each.sum().item() for each in model.parameters())

    return [
        [run(collator, resume) for resume in (None, str(folder / "masks/checkpoint-3"))]
        for collator in (masking, lambda rows: masking(rows))
    ]


def scenarios(folder, ranks):
    yield "evaluation", partial(evaluate, folder)
    for plan in PLANS:
        if ranks == 2:
            yield f"trainer-{plan}", partial(train, folder, plan)
        for step in (2, 7, "boundary"):
            yield f"trainer-{plan}-{step}", partial(train, folder, plan, step)
    if ranks == 2:
        yield "endless", partial(without_replay, folder)
        yield "within", partial(saved_within_a_step, folder)
        yield "other", partial(other_runs, folder)
        yield "repeats", partial(repeats, folder)
        yield "empty share", partial(empty_share, folder)
        yield "own collator", partial(own_collator, folder)
        yield "generation", partial(generation, folder)
        yield "masks", partial(masks, folder)
        yield "stock", partial(stock, folder)
        yield "collation", partial(default_collation, folder)
