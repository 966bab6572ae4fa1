"""What the console's pages share: the node's parts, and the readings kept between visits."""

from collections.abc import Mapping
from functools import partial

from machinery.console.activity import Activity
from machinery.console.memo import Memo
from machinery.console.repairs import Repairs
from machinery.console.summary import group_incidents, summarise
from machinery.engine.automaton import Automaton
from machinery.jobstream.dispatcher import Dispatcher


class Site:
    def __init__(
        self, automata: Mapping[str, Automaton], default_namespace: str, dispatcher: Dispatcher
    ) -> None:
        self.automata = automata
        self.default_namespace = default_namespace
        self.dispatcher = dispatcher
        # The namespace whose machines are jobs.
        self.jobs = next(name for name, it in automata.items() if it.engine is dispatcher.engine)
        self.activity = Activity(automata, dispatcher)
        self.repairs = Repairs(self.changed)
        self.incidents = {name: Memo(partial(group_incidents, it)) for name, it in automata.items()}
        self.summaries = {
            name: Memo(partial(summarise, it, dispatcher)) for name, it in automata.items()
        }

    def changed(self, namespace: str) -> None:
        """An operator has changed something, and expects to see it."""
        self.incidents[namespace].expire()
        self.summaries[namespace].expire()

    async def close(self) -> None:
        await self.repairs.close()
        for name in self.automata:
            await self.incidents[name].close()
            await self.summaries[name].close()
