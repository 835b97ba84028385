"""A poll function that plays a script."""

from dataclasses import dataclass

import wellhead
from support.journal import Journal


@dataclass
class Listings:
    """Gives an input's `n`th listing at its `n`th poll, and completes with the last."""

    journal: Journal
    listings: dict
    result_class: type = wellhead.PollResult

    def __call__(self, name):
        polls = self.journal.values("poll").count(name)
        self.journal.write("poll", name)
        if polls + 1 < len(self.listings[name]):
            return self.result_class.incomplete(self.listings[name][polls])
        return self.result_class.complete(self.listings[name][polls])


@dataclass
class Noted:
    """Notes each poll, and always lists the same outputs."""

    journal: Journal
    outputs: tuple = ()

    def __call__(self, name):
        self.journal.write("poll", name)
        return wellhead.PollResult.incomplete(self.outputs)
