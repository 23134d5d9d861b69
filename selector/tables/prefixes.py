"""Which deployment was sent which prefix, and so what each is expected to hold of a prompt."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

from selector.model.bounded import BoundedDict
from selector.model.events import Completion, Status
from selector.tables.retention import Retention

# Hashes are kept in two generations of this size. A full one replaces the older, which costs less than an LRU list.
MAX_GENERATION = 100_000
MAX_CONVERSATIONS = 10_000  # of one deployment
MAX_OPEN_CALLS = 10_000
_SCOPE_COST = 4  # an empty table takes the memory of about this many hashes
# Of a longer list only these positions, and the last, are remembered.
_MAX_WHOLE_LIST = 64
_KEPT_POSITIONS = (*range(16), *(int(16 * 1.125**n) for n in range(48)))
# A match that is a smaller share of the prompt cannot be told from the error in the token counts.
_LEAST_TELLING_SHARE = 0.15
_REUSE_STEP = 0.01
_MAY_HAVE_LOST_CACHE = ("server_error", "timeout", "disconnected")
_END = itemgetter(0)

Hash = str | int
# The tenant, the deployment's label and the LoRA. No lookup crosses them.
_Scope = tuple[str | None, str, str | None]


@dataclass(slots=True, eq=False)
class _Use:
    """One call's prompt in one cache. All of its hashes point to it, until a later call has them too."""

    at_s: float
    written_tokens: float  # the cache's count at that time
    length: int
    is_done: bool = False
    has_failed: bool = False
    # A call that failed took over the hashes of an earlier one, whose prefix the cache still holds.
    stands_for: "_Use | None" = None
    stands_for_length: int = 0


@dataclass(slots=True, eq=False)
class PrefixCache:
    """What is known of one deployment's cache."""

    retention: Retention = field(default_factory=Retention)
    written_tokens: float = 0.0  # of prompts that missed and of replies, since the start
    # The last turn of each recent conversation, oldest first.
    conversations: OrderedDict[_Use, float] = field(default_factory=OrderedDict)
    reports_writes: bool = False

    def count_conversations(self, since_s: float) -> int:
        """It forgets older ones, which changes no later count, as the clock never goes back."""
        while self.conversations and next(iter(self.conversations.values())) <= since_s:
            self.conversations.popitem(last=False)
        return len(self.conversations)


class Match(NamedTuple):
    """What one deployment is expected to hold of one prompt."""

    tokens: int = 0
    # The call whose whole prompt this one begins with, and whether it adds a turn to it.
    earlier: _Use | None = None
    continues: bool = False
    # What the completion can confirm: between these shares of the prompt, after so many tokens and seconds.
    test: tuple[float, float, float, float] | None = None
    # The call that shares the most with this one, and how much.
    nearest: _Use | None = None
    shared_length: int = 0


NO_MATCH = Match()


class Prompt:
    """A request's hashes, shortest prefix first. It caches its matches, so it serves one decision."""

    __slots__ = ("ends", "hashes", "length", "matches", "tenant", "tokens")

    def __init__(
        self, given: Sequence[tuple[int, Hash]] | Sequence[Hash], tenant: str | None, tokens: int
    ) -> None:
        self.ends: Sequence[int]
        self.hashes: Sequence[Hash]
        if isinstance(given[0], tuple):
            self.ends, self.hashes = zip(*given, strict=True)
        else:
            self.ends, self.hashes = range(1, len(given) + 1), given  # type: ignore[assignment]
        self.length, self.tenant, self.tokens = max(self.ends), tenant, tokens
        self.matches: dict[tuple[str, str | None], Match] = {}
        ends = self.ends
        # After equal blocks comes a partial one, which no server caches and the next turn will not repeat.
        if len(ends) > 2 and ends[-2] == (len(ends) - 1) * ends[0] and ends[-1] - ends[-2] < ends[0]:
            self.ends, self.hashes = ends[:-1], self.hashes[:-1]

    def remembered(self) -> Sequence[Hash]:
        hashes = self.hashes
        if len(hashes) <= _MAX_WHOLE_LIST:
            return hashes
        return [*(hashes[n] for n in _KEPT_POSITIONS if n < len(hashes)), hashes[-1]]


class _Call(NamedTuple):
    label: str
    use: _Use
    match: Match
    prompt: Prompt


class PrefixTable:
    """Owns the hashes of recent prompts by deployment, and each deployment's cache. It is not checkpointed."""

    def __init__(self) -> None:
        self.caches: dict[str, PrefixCache] = {}
        self.reuse = 1.0  # the recent share of requests that continued a conversation
        self._newer: dict[_Scope, dict[Hash, _Use]] = {}
        self._older: dict[_Scope, dict[Hash, _Use]] = {}
        self._size = 0
        self.calls: BoundedDict[str, _Call] = BoundedDict(MAX_OPEN_CALLS)  # by request id

    def keep(self, labels: set[str]) -> None:
        """A deployment that returns under an old name has a new cache."""
        if gone := self.caches.keys() - labels:
            self.caches = {label: cache for label, cache in self.caches.items() if label not in gone}
            self._newer, self._older = (
                {scope: uses for scope, uses in generation.items() if scope[1] not in gone}
                for generation in (self._newer, self._older)
            )

    def match(self, prompt: Prompt, label: str, lora: str | None, now_s: float) -> Match:
        if (match := prompt.matches.get((label, lora))) is None:
            match = prompt.matches[label, lora] = self._match(prompt, label, lora, now_s)
        return match

    def _match(self, prompt: Prompt, label: str, lora: str | None, now_s: float) -> Match:
        scope, hashes = (prompt.tenant, label, lora), prompt.hashes
        newer, older = self._newer.get(scope), self._older.get(scope)
        if newer and older:
            uses = map(newer.get, hashes, map(older.get, hashes))
        elif only := newer or older:
            uses = map(only.get, hashes)
        else:
            return NO_MATCH
        # For each earlier call, how far it matches. `strict` would cost a keyword, and the lengths are equal.
        longest = dict(zip(uses, prompt.ends))  # noqa: B905
        found = []
        for use, end in longest.items():
            while use and use.has_failed:
                end, use = min(end, use.stands_for_length), use.stands_for
            if use:
                found.append((end, use))
        if not found:
            return NO_MATCH
        if len(found) > 1:
            found.sort(key=_END)
        cache, length = self.caches[label], prompt.length
        scale, expected, chance, test = prompt.tokens / length, 0.0, 0.0, None
        best_end, best = found[-1]
        while found:
            end, use = found.pop()
            start = found[-1][0] if found else 0
            since, age_s = cache.written_tokens - use.written_tokens, now_s - use.at_s
            if since < 0:
                since = 0.0
            # A cache that holds a prefix holds all shorter ones.
            if (own_chance := cache.retention.chance(end * scale, since, age_s)) > chance:
                chance = own_chance
            expected += chance * (end - start)
            if test is None and use.is_done and end - start >= _LEAST_TELLING_SHARE * length:
                test = start / length, end / length, since, age_s
        is_whole = best_end == best.length
        continues = is_whole and best_end < prompt.ends[-1]
        return Match._make(
            (int(expected * scale), best if is_whole else None, continues, test, best, best_end)
        )

    def sent(self, request_id: str, prompt: Prompt, label: str, lora: str | None, now_s: float) -> Match:
        """The prefix counts as cached from now on, so that a burst which shares it can follow it."""
        match = self.match(prompt, label, lora, now_s)
        continues = False
        for (other, _), each in prompt.matches.items():
            if each.earlier and (holder := self.caches.get(other)):
                holder.conversations.pop(each.earlier, None)
                continues |= each.continues
        prompt.matches.clear()
        self.reuse += _REUSE_STEP * (continues - self.reuse)
        cache = self.caches.get(label) or self.caches.setdefault(label, PrefixCache())
        cache.written_tokens += prompt.tokens - match.tokens
        use = _Use(now_s, cache.written_tokens, prompt.ends[-1])
        cache.conversations[use] = now_s
        if len(cache.conversations) > MAX_CONVERSATIONS:
            cache.conversations.popitem(last=False)
        prompt.hashes = prompt.remembered()
        self._remember((prompt.tenant, label, lora), prompt.hashes, use)
        prompt.ends = prompt.ends[-1:]  # an open call holds no long list
        self.calls.put(request_id, _Call(label, use, match, prompt))
        return match

    def _remember(self, scope: _Scope, hashes: Sequence[Hash], use: _Use) -> None:
        if self._size >= MAX_GENERATION:
            self._older, self._newer, self._size = self._newer, {}, 0
        if (uses := self._newer.get(scope)) is None:
            uses = self._newer[scope] = {}
            self._size += _SCOPE_COST
        before = len(uses)
        uses.update(dict.fromkeys(hashes, use))
        self._size += len(uses) - before

    def ended(self, event: Completion, status: Status, label: str, lora: str | None, at_s: float) -> None:
        """A call that failed stays open here, so that its fallback's deployment gets the prefix."""
        if (call := self.calls.get(event.request_id)) is None:
            return
        use, prompt, match = call.use, call.prompt, call.match
        was_read = status == "ok" or (status == "cancelled" and event.input_tokens != 0)
        if not use.has_failed and (not was_read or label != call.label):
            use.has_failed = True
            if status not in _MAY_HAVE_LOST_CACHE:
                use.stands_for, use.stands_for_length = match.nearest, match.shared_length
            if first := self.caches.get(call.label):
                first.conversations.pop(use, None)
                first.written_tokens -= prompt.tokens - match.tokens
        if not was_read:
            return
        del self.calls[event.request_id]
        cache = self.caches.get(label) or self.caches.setdefault(label, PrefixCache())
        if use.has_failed:
            use, match = _Use(at_s, 0.0, use.length), NO_MATCH
            cache.written_tokens += prompt.tokens
            self._remember((prompt.tenant, label, lora), prompt.hashes, use)
        cache.reports_writes |= bool(event.cache_write_tokens)
        if event.cached_tokens is not None and (tokens := event.input_tokens or prompt.tokens):
            share = min(1.0, event.cached_tokens / tokens)
            cache.written_tokens += match.tokens - share * prompt.tokens
            if match.test:
                start, end, since, age_s = match.test
                cache.retention.learn(int(end * tokens), since, age_s, share > (start + end) / 2)
        cache.written_tokens += event.output_tokens or 0
        # A server holds a call's blocks until it ends, so they begin to age only now.
        use.at_s, use.written_tokens, use.is_done = at_s, cache.written_tokens, True
