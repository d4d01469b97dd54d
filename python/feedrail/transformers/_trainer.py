"""`transformers.Trainer`, through the methods that it offers subclasses."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import transformers
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint

from .._errors import UsageError
from .._loader import Loader
from ..accelerate._prepared import PreparedLoader
from ..accelerate._sharding import loader_in, lockstep_of
from ._batches import as_a_model_takes, is_ours, loader_for, without_labels
from ._evaluation import EvaluationLoader, reordered
from ._progress import Progress, TrainingLoader


@contextlib.contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    was_own, before = name in vars(owner), getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if was_own:
            setattr(owner, name, before)
        else:
            delattr(owner, name)


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """Takes a `Dataset` or a `Loader` wherever `transformers.Trainer` takes a dataset.

    It shards once, evaluates each row once, and resumes at the first batch that was not trained
    on, on any number of devices. With other datasets it is the stock Trainer.
    """

    __module__ = "feedrail.transformers"

    def __init__(
        self,
        model: Any = None,
        args: Any = None,
        data_collator: Any = None,
        train_dataset: Any = None,
        *others: Any,
        **named: Any,
    ) -> None:
        self._checkpoint: str | None = None
        self._progress: Progress | None = None
        self._has_own_collator = data_collator is not None
        # The stock Trainer would demand max_steps of whatever has no length.
        shown = None if is_ours(train_dataset) else train_dataset
        super().__init__(model, args, data_collator, shown, *others, **named)
        if shown is None:
            self.train_dataset = train_dataset

    def _loader(self, data: Any, batch_size: int, *, drop_last: bool) -> Loader:
        if self.get_sp_size() > 1:
            raise UsageError(
                "DeepSpeed's sequence parallelism (sp_size) needs a DataLoader of its own. Use "
                "context parallelism (cp_size) with this Trainer."
            )
        return loader_for(self, data, batch_size, drop_last=drop_last)

    def get_train_dataloader(self) -> Any:
        if not is_ours(self.train_dataset):
            return super().get_train_dataloader()
        loader = self._loader(
            self.train_dataset, self._train_batch_size, drop_last=self.args.dataloader_drop_last
        )
        lockstep = lockstep_of(self.accelerator, loader)
        return TrainingLoader(self.accelerator, lockstep, self._finisher(self.train_dataset))

    def _finisher(self, data: Any) -> Any:
        """What is left to do to a batch. A model may well have an argument named `label`."""
        is_raw = (loader := loader_in(data)) is not None and loader._delivery.collate is None
        return as_a_model_takes if is_raw and "label" not in self.label_names else None

    def train(self, resume_from_checkpoint: Any = None, *others: Any, **named: Any) -> Any:
        given = resume_from_checkpoint
        self._checkpoint = get_last_checkpoint(self.args.output_dir) if given is True else given
        # Around a subclass's own step too, which need not call this class's.
        step = functools.partial(self._weighed_step, self.training_step)
        try:
            with _replaced(self, "training_step", step):
                return super().train(given, *others, **named)
        finally:
            self._follow(None)

    def _follow(self, progress: Progress | None) -> None:
        callbacks = self.callback_handler.callbacks
        callbacks[:] = [each for each in callbacks if each is not self._progress]
        self._progress = progress
        if progress is not None:
            callbacks.insert(0, progress)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        if not isinstance(dataloader, TrainingLoader):
            return super().set_initial_training_values(args, dataloader)
        checkpoint, global_step = self._checkpoint or None, 0
        if checkpoint is not None:
            state_file = os.path.join(checkpoint, "trainer_state.json")
            global_step = transformers.TrainerState.load_from_json(state_file).global_step
        progress = Progress(dataloader, args, checkpoint)
        self._follow(progress)
        max_steps = progress.max_steps(global_step)
        rows_per_step = progress.rows_per_step
        return (
            sys.maxsize if global_step < max_steps else 0,  # epochs
            sys.maxsize,  # optimizer steps in each
            rows_per_step * (progress.steps_per_epoch or max_steps),
            rows_per_step * max_steps,
            rows_per_step,
            sys.maxsize,  # batches in each
            max_steps,
        )

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, TrainingLoader):
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def get_batch_samples(self, epoch_iterator: Any, *others: Any, **named: Any) -> Any:
        if self._progress is None:
            return super().get_batch_samples(epoch_iterator, *others, **named)
        self._progress.before_fetch()
        loader = self._progress.loader
        counted = (without_labels(each) if loader.is_repeat else each for each in epoch_iterator)
        batches, items = super().get_batch_samples(counted, *others, **named)
        if not batches:
            self.control.should_epoch_stop = True
        elif loader.is_repeat:
            batches[-1] = loader.repeat
            if items is not None:  # The rank may count only its own, and divides its loss by them.
                items = items + (items == 0)
        return batches, items

    def _weighed_step(
        self, step: Callable[..., Any], model: Any, inputs: Any, *others: Any, **named: Any
    ) -> Any:
        if self._progress is None or inputs is not self._progress.loader.repeat:
            return step(model, inputs, *others, **named)
        # The rank has to join the others' reduction of gradients, and adds nothing to it.
        backward = self.accelerator.backward
        with _replaced(self.accelerator, "backward", lambda loss, **k: backward(loss * 0, **k)):
            return step(model, inputs, *others, **named) * 0

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """The first thing that every process does for a checkpoint."""
        folder = output_dir if _internal_call and output_dir else ""
        is_checkpoint = os.path.basename(folder).startswith(f"{PREFIX_CHECKPOINT_DIR}-")
        if self._progress and is_checkpoint and not self.args.save_only_model:
            saved = self._progress.saved()
            if self.args.should_save:
                saved.write(folder)
        super().save_model(output_dir, _internal_call)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        data = self.eval_dataset[data] if isinstance(data, str) else data
        if not is_ours(data):
            return super().get_eval_dataloader(eval_dataset)
        return self._evaluation_loader(data, in_order=self.compute_metrics is not None)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not is_ours(test_dataset):
            return super().get_test_dataloader(test_dataset)
        return self._evaluation_loader(test_dataset, in_order=True)

    def _evaluation_loader(self, data: Any, *, in_order: bool) -> EvaluationLoader:
        args = self.args
        loader = self._loader(data, args.eval_batch_size, drop_last=False)
        plan = loader._dataset._plan
        if plan.is_endless:
            raise UsageError("the dataset to evaluate is endless. Add limit(), or drop repeat().")
        lockstep = lockstep_of(
            self.accelerator,
            loader,
            keeps_remainder=True,
            has_one_reader=not plan.shards_follow_each_other or (in_order and not self._can_sort),
        )
        return EvaluationLoader(
            self.accelerator, lockstep, self._finisher(data), args.eval_batch_size
        )

    @property
    def _can_sort(self) -> bool:
        """Whether an evaluation's results come as whole arrays."""
        return bool(self.args.eval_do_concat_batches and not self.args.batch_eval_metrics)

    def num_examples(self, dataloader: Any) -> int:
        if not isinstance(dataloader, PreparedLoader):
            return int(super().num_examples(dataloader))
        batch_size = dataloader._lockstep.loader._batching.batch_size or 1
        return len(dataloader) * batch_size * dataloader._lockstep.peers.world_size

    def evaluation_loop(self, dataloader: Any, *others: Any, **named: Any) -> Any:
        if not isinstance(dataloader, EvaluationLoader):
            return super().evaluation_loop(dataloader, *others, **named)
        order = functools.cache(dataloader.order)
        compute_metrics = self.compute_metrics

        def compute_in_order(results: Any) -> Any:
            parts = (results.predictions, results.label_ids, results.inputs, results.losses)
            return compute_metrics(transformers.EvalPrediction(*reordered(parts, order())))

        gather = functools.partial(
            dataloader._gather, use_gather_object=self.args.eval_use_gather_object
        )
        with contextlib.ExitStack() as changes:
            changes.enter_context(_replaced(self, "gather_function", gather))
            if compute_metrics is not None and self._can_sort:
                changes.enter_context(_replaced(self, "compute_metrics", compute_in_order))
            if not dataloader._lockstep.peers.has_replicas:
                # Each batch's loss is then its own, and can be weighed by its rows.
                changes.enter_context(_replaced(self.args, "average_tokens_across_devices", False))
            output = super().evaluation_loop(dataloader, *others, **named)
        if self._can_sort:
            predictions, label_ids = reordered((output.predictions, output.label_ids), order())
            output = output._replace(predictions=predictions, label_ids=label_ids)
        return output._replace(num_samples=len(order()))

    def prediction_step(self, *arguments: Any, **named: Any) -> Any:
        loss, *others = super().prediction_step(*arguments, **named)
        active = self.accelerator.gradient_state.active_dataloader
        if loss is not None and isinstance(active, EvaluationLoader):
            peers = active._lockstep.peers
            if peers.has_replicas:  # Under context parallelism, each has a part of the loss.
                loss = loss.new_tensor(peers.of_replicas(loss.item())).mean()
        return (loss, *others)
