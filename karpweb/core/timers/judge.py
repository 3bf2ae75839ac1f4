"""Decides in which way a node could go, starting from what was found before."""

from karpweb.core.catalog import Catalog
from karpweb.core.policy import MINUTE
from karpweb.core.snapshot import Snapshot
from karpweb.core.timers.candidate import NO_QUOTE, Candidate, Way
from karpweb.core.timers.mirror import Mirror
from karpweb.core.timers.placement import Placement
from karpweb.core.timers.replacement import Box, Shop, is_within
from karpweb.core.timers.rooms import Rooms, room_on

# What a pool could launch changes slowly, and finding out takes milliseconds.
SHOP_LIFE_SECONDS = 60 * MINUTE
# A quote also rests on the pool's other nodes, whose changes do not renew it.
QUOTE_LIFE_SECONDS = 15 * MINUTE


class Judge:
    def __init__(self, mirror: Mirror, snapshot: Snapshot, catalog: Catalog) -> None:
        self.mirror = mirror
        self.snapshot = snapshot
        self.catalog = catalog
        self._shops: dict[str, tuple[Shop, float]] = {}
        self._quoted_at = mirror.now
        # Both hold until the next change.
        self._by_pool: dict[str, list[Candidate]] = {}
        self._rooms: dict[float, Rooms] = {}

    def begin(self, snapshot: Snapshot, catalog: Catalog) -> None:
        if catalog is not self.catalog or snapshot.nodepools != self.snapshot.nodepools:
            self._shops.clear()
            self._doubt_quotes()
        self.snapshot, self.catalog = snapshot, catalog

    def recheck(self, *, distant: bool = True) -> None:
        """Stops the timers that the latest changes broke. It starts only those of empty nodes."""
        self._by_pool, self._rooms = {}, {}
        for candidate in self.mirror.take_touched(distant=distant):
            if self._is_eligible(candidate) and candidate.since:
                self._judge(
                    candidate, is_deleted=candidate.way == Way.DELETED and self._mend(candidate)
                )

    def search(self, candidates: list[Candidate]) -> None:
        """Looks for a better way for each to go."""
        if self.mirror.now >= self._quoted_at + QUOTE_LIFE_SECONDS:
            self._doubt_quotes()
        for candidate in candidates:
            if candidate.way < Way.DELETED and self._is_eligible(candidate):
                is_deleted = self._may_fit(candidate) and self.place(candidate)
                if not is_deleted and candidate.way < Way.REPLACED and candidate.has_changed:
                    self._ask(candidate)
                self._judge(candidate, is_deleted=is_deleted)

    def place(self, candidate: Candidate, earlier: Placement | None = None) -> bool:
        """Make a placement afresh, from that of an earlier model if there is one."""
        placement = Placement(candidate.host, candidate.pods, candidate.headroom)
        candidate.placement, candidate.splits = placement, False
        placement.is_doubted = True
        for key, spot in earlier.spots.items() if earlier else ():
            host = self.mirror.fit.hosts.get(spot.name)
            if key in candidate.pods and host is not None and host in self.mirror.receivers:
                placement.place(key, (room_on(host, candidate.headroom),))
        return self._complete(candidate, placement)

    def _doubt_quotes(self) -> None:
        self._quoted_at = self.mirror.now
        for candidate in self.mirror.candidates.values():
            candidate.has_changed = True

    def _is_eligible(self, candidate: Candidate) -> bool:
        """Keeps the empty timer, and stops the others where no placement could matter."""
        is_watched = bool(candidate.nodepool) and candidate.is_settled
        if not is_watched or candidate.pods:
            candidate.empty_since = None
        elif candidate.empty_since is None:
            candidate.empty_since = self.mirror.now
        if is_watched and candidate.pods and not candidate.is_over_threshold:
            return True
        candidate.placement, candidate.splits = None, False
        candidate.since.clear()
        return False

    def _rooms_for(self, candidate: Candidate) -> Rooms:
        headroom = candidate.headroom
        if headroom not in self._rooms:
            self._rooms[headroom] = Rooms(self.mirror.receivers, headroom)
        return self._rooms[headroom]

    def _mend(self, candidate: Candidate) -> bool:
        placement = candidate.placement
        if placement is None:
            return False
        if len(placement.spots) == len(candidate.pods) and not placement.is_doubted:
            return True
        if self._complete(candidate, placement):
            return True
        return self._may_fit(candidate) and self.place(candidate)

    def _may_fit(self, candidate: Candidate) -> bool:
        return self._rooms_for(candidate).may_hold(candidate.pods.values())

    def _complete(self, candidate: Candidate, placement: Placement) -> bool:
        if not placement.complete(self.mirror.fit, self._rooms_for(candidate)):
            candidate.placement = None
            return False
        self.mirror.rely_on(candidate)
        return True

    def _judge(self, candidate: Candidate, *, is_deleted: bool) -> None:
        way = Way.DELETED if is_deleted else self._quoted_way(candidate)
        if way < candidate.way and candidate.has_changed:
            self._ask(candidate)
            way = self._quoted_way(candidate)
        candidate.can_go(way, self.mirror.now)

    def _quoted_way(self, candidate: Candidate) -> Way:
        if is_within(candidate.demand, candidate.quote.alone):
            return Way.REPLACED
        quote = candidate.quote
        if is_within(candidate.demand, quote.together) or (
            quote.by_kind and not candidate.has_changed
        ):
            return Way.TOGETHER
        return (
            Way.TOGETHER if quote.together and self._split(candidate, quote.together) else Way.NONE
        )

    def _split(self, candidate: Candidate, box: Box) -> bool:
        """Whether the pods would cost less once some have moved to free room."""
        placement = candidate.placement
        if placement is None or not candidate.splits:
            placement = Placement(candidate.host, candidate.pods, candidate.headroom)
        candidate.splits = placement.lodge_until(candidate.demand, box, self._rooms_for(candidate))
        candidate.placement = placement if candidate.splits else None
        if candidate.splits:
            self.mirror.rely_on(candidate)
        return candidate.splits

    def _ask(self, candidate: Candidate) -> None:
        saving = self.catalog.saving_of(candidate.host.node)
        shop = self._shop(candidate) if saving else None
        if not saving or shop is None:
            candidate.accept(NO_QUOTE)
            return
        extremes = self._extremes(candidate.nodepool)
        partners = [each.demand for each in extremes if each is not candidate]
        limit_usd = saving * (1 - candidate.policy.min_savings_percent / 100)
        candidate.accept(shop.quote(candidate.pods.values(), limit_usd, partners))

    def _extremes(self, nodepool: str) -> list[Candidate]:
        """The pool's nodes with the least and the most memory for each CPU: the best partners."""
        if nodepool not in self._by_pool:
            members = self.mirror.candidates.values()
            busy = [each for each in members if each.pods and each.nodepool == nodepool]
            busy.sort(key=lambda each: each.demand[1] / (each.demand[0] + 1))
            self._by_pool[nodepool] = busy[:1] + busy[1:][-1:]
        return self._by_pool[nodepool]

    def _shop(self, candidate: Candidate) -> Shop | None:
        name, now = candidate.nodepool, self.mirror.now
        if (pool := self.snapshot.nodepools.get(name)) is None:
            return None
        if name not in self._shops or now >= self._shops[name][1] + SHOP_LIFE_SECONDS:
            shop = Shop(pool, self.snapshot, self.catalog, candidate.policy, now)
            self._shops[name] = shop, now
        return self._shops[name][0]
