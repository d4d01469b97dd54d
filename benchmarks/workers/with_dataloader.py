"""A row function in PyTorch's DataLoader, whose two workers persist and inherit the rows."""

from torch.utils.data import DataLoader, Dataset

from benchmarks.workers.work import BATCH_SIZE, featurise, records, total


class Features(Dataset):
    def __init__(self):
        self._records = records()

    def __len__(self):
        return len(self._records)

    def __getitem__(self, index):
        return featurise(self._records[index])


_loader = DataLoader(
    Features(), batch_size=BATCH_SIZE, num_workers=2, persistent_workers=True, prefetch_factor=4
)


def epoch():
    return total(_loader)
